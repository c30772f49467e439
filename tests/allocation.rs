//! The call path allocates nothing, and a packed constant little more than its own size, as a counting allocator sees it on one thread.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use polyop::{
    Call, Config, DType, Device, Graph, GraphArgs, Handle, Number, QuantFormat, Result, Tensor,
    extend::Choice,
    ops::{Conv, Gemm, Linear, MaxPool2d, Mul, NativeBatchNorm, QuantizedLinear, Tanh},
    registry,
};
use polyop_conformance::Case;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size());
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

#[test]
fn a_graph_allocates_only_in_its_first_call() -> Result<()> {
    let (x, weight) = (
        Tensor::zeros(DType::F32, &[2, 16, 20, 20])?,
        Tensor::zeros(DType::F32, &[32, 16, 3, 3])?.into_constant(),
    );
    let mut statistics = [Tensor::zeros(DType::F32, &[32])?, Tensor::zeros(DType::F32, &[32])?];
    let graph = Graph::new(Device::Cpu);
    let (mean, variance) = (
        graph.state(DType::F32, *statistics[0].layout())?,
        graph.state(DType::F32, *statistics[1].layout())?,
    );
    let y = graph.add(Conv::args(graph.input(DType::F32, *x.layout()), &weight))?.out;
    let y =
        graph.add(NativeBatchNorm::args(y, true, 0.1, 1e-5).running_mean(mean).running_var(variance))?.out;
    let y = graph.add(Mul::args(graph.add(MaxPool2d::args(y, 2))?.out, graph.scalar(DType::F64)))?.out;
    graph.output_as(graph.add(Tanh::args(y))?.out, y.to_contiguous())?;
    let instance = graph.make()?;

    let mut out = Tensor::zeros(DType::F32, y.shape())?;
    let (inputs, mut states, mut outputs) =
        ([x.view()], statistics.each_mut().map(Tensor::view_mut), [out.view_mut()]);
    let call = || {
        instance.call(
            GraphArgs::new(&inputs).states(&mut states).scalars(&[Number::Float(0.5)]).outputs(&mut outputs),
        )
    };
    let [first, second] = allocations(call)?;
    assert!(first > 0 && second == 0, "{first}, {second}");
    Ok(())
}

/// The bytes that `call` allocates for a new constant weight, over the weight's own. A call on another has made the plan and the scratch.
fn growth(dtype: DType, shape: &[usize], call: impl Fn(&polyop::Constant) -> Result<()>) -> Result<f64> {
    polyop::set_num_threads(1)?;
    call(&Tensor::zeros(dtype, shape)?.into_constant())?;
    let weight = Tensor::zeros(dtype, shape)?.into_constant();
    let before = BYTES.get();
    call(&weight).map(|()| (BYTES.get() - before) as f64 / weight.size_in_bytes() as f64)
}

#[test]
fn a_packed_constant_stays_about_as_narrow_as_it_came() -> Result<()> {
    let (n, k) = (512, 2048);
    for (dtype, weight_dtype) in
        [(DType::F32, DType::BF16), (DType::F16, DType::F16), (DType::BF16, DType::BF16)]
    {
        let x = Tensor::zeros(dtype, &[16, k])?;
        assert!(
            growth(weight_dtype, &[n, k], |weight| Linear::run(Linear::args(&x, weight)).map(drop))? < 1.15
        );
        assert!(growth(weight_dtype, &[k, n], |weight| Gemm::run(Gemm::args(&x, weight)).map(drop))? < 1.15);
    }
    let x = Tensor::zeros(DType::F32, &[k])?;
    for &format in QuantFormat::ALL {
        let shape = [n, k / format.block_len() * format.block_size_in_bytes()];
        let growth = growth(DType::U8, &shape, |weight| {
            QuantizedLinear::run(QuantizedLinear::args(&x, weight, format)).map(drop)
        })?;
        assert!((1.0..1.15).contains(&growth), "{format:?} grows by {growth}");
    }
    Ok(())
}
