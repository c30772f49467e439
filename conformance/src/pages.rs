//! Host memory next to a guard page, which can be neither read nor written.

use polyop_handle::{Buffer, DType, Device, Error, Layout, Result, Tensor};
use region::{Allocation, Protection};

use crate::guarded::Side;

struct Pages {
    allocation: Allocation,
    start: usize,
    len: usize,
}

// SAFETY: it owns its allocation, as a `Vec` does.
unsafe impl Send for Pages {}
// SAFETY: `&self` gives out only the address.
unsafe impl Sync for Pages {}

// SAFETY: the bytes are in the private pages that `bytes` opened, which the system has zeroed.
unsafe impl Buffer for Pages {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn size_in_bytes(&self) -> usize {
        self.len
    }

    fn address(&self) -> *mut u8 {
        self.allocation.as_ptr::<u8>().cast_mut().wrapping_add(self.start)
    }
}

pub(crate) fn bytes(len: usize, side: Side) -> Result<Tensor> {
    let page = region::page::size();
    let refused = |_| Error::out_of_memory(len);
    let open = len.max(1).next_multiple_of(page);
    let allocation = region::alloc(open + 2 * page, Protection::NONE).map_err(refused)?;
    // SAFETY: the range is inside the allocation, which nothing has used yet.
    unsafe { region::protect(allocation.as_ptr::<u8>().add(page), open, Protection::READ_WRITE) }
        .map_err(refused)?;
    let start = match side {
        Side::Before => page,
        Side::After => page + open - len,
    };
    Tensor::from_buffer(Pages { allocation, start, len }, DType::U8, Layout::contiguous(&[len])?)
}
