//! The call path allocates nothing, as a counting allocator sees it on one thread.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use polyop::{Call, Config, DType, Device, Handle, Result, Tensor, ops::NativeBatchNorm, registry};
use polyop_conformance::Case;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations of the first call and of the second.
fn allocations(mut call: impl FnMut() -> Result<()>) -> Result<[usize; 2]> {
    polyop::set_num_threads(1)?;
    let mut count = || {
        let before = ALLOCATIONS.get();
        call().map(|()| ALLOCATIONS.get() - before)
    };
    Ok([count()?, count()?])
}

#[test]
fn a_typed_call_allocates_only_the_first_time() -> Result<()> {
    let (x, mut y) =
        (Tensor::zeros(DType::F16, &[8, 40, 30, 30])?.flip(2)?, Tensor::zeros(DType::F16, &[8, 40, 30, 30])?);
    let args = || NativeBatchNorm::args(&x, true, 0.1, 1e-5);
    let [first, second] = allocations(|| NativeBatchNorm::call(args().out(&mut y)))?;
    assert!(first > 0 && second == 0, "{first}, {second}");
    let instance = NativeBatchNorm::make(args().out(&mut y))?;
    assert_eq!(allocations(|| instance.call(args().out(&mut y)))?, [0, 0]);
    Ok(())
}

#[test]
fn no_operator_allocates_in_a_cached_call() -> Result<()> {
    let handle = Handle::new();
    for schema in registry().schemas() {
        for seed in 0..40 {
            let case = Case::generate(registry(), schema, Device::Cpu, seed)?;
            let call = |values: &mut [polyop::dynamic::Value<'_>]| {
                allocations(|| registry().call(schema, &handle, &Config::new(), values))
            };
            assert_eq!(case.tensors(registry())?.with_values(registry(), call)?[1], 0, "{case}");
        }
    }
    Ok(())
}
