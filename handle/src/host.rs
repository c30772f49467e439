//! Buffers in host memory.

use std::{alloc, ptr::NonNull};

use crate::{Buffer, Device, Element, Error, Result};

/// A cache line, which is also the widest vector.
const ALIGNMENT: usize = 64;

/// Fails unless `copies` of so many `f64` could be allocated now. For plain code, whose own vectors would abort.
#[doc(hidden)]
pub fn check_room(elements: usize, copies: usize) -> Result<()> {
    let (len, mut room) = (elements.saturating_mul(copies), Vec::<f64>::new());
    room.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len.saturating_mul(size_of::<f64>())))?;
    // The compiler may take an allocation that nothing uses to succeed.
    std::hint::black_box(room);
    Ok(())
}

/// Zeroed bytes that start on a cache line.
pub(crate) struct Zeroed {
    allocation: NonNull<u8>,
    layout: alloc::Layout,
}

// SAFETY: it owns its allocation, as a `Vec` does.
unsafe impl Send for Zeroed {}
// SAFETY: `&self` gives out only the address.
unsafe impl Sync for Zeroed {}

impl Zeroed {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        let refused = || Error::out_of_memory(bytes);
        // Aligned by hand: an allocator asked for a large alignment fills fresh pages, which are zero already.
        let layout =
            alloc::Layout::from_size_align(bytes.saturating_add(ALIGNMENT), 1).map_err(|_| refused())?;
        // SAFETY: the size is not zero.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refused)?;
        let buffer = Self { allocation, layout };
        buffer.prefer_huge_pages();
        Ok(buffer)
    }

    /// One fault for 2 MiB in place of 512 makes the first write to a large output several times as fast.
    fn prefer_huge_pages(&self) {
        #[cfg(all(target_os = "linux", not(miri)))]
        {
            const HUGE_PAGE: usize = 2 << 20;
            let skipped = self.address().addr().wrapping_neg() % HUGE_PAGE;
            let bytes = self.size_in_bytes().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
            if bytes > 0 {
                // SAFETY: the range is inside the allocation, and the advice changes no contents. It may be refused.
                unsafe { libc::madvise(self.address().add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
            }
        }
    }
}

impl Drop for Zeroed {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

// SAFETY: the allocation is zeroed, private, and has `ALIGNMENT` bytes to spare.
unsafe impl Buffer for Zeroed {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn size_in_bytes(&self) -> usize {
        self.layout.size() - ALIGNMENT
    }

    fn address(&self) -> *mut u8 {
        let start = self.allocation.as_ptr();
        start.wrapping_add(start.addr().wrapping_neg() % ALIGNMENT)
    }
}

/// The memory of a caller's `Vec`.
pub(crate) struct Adopted<T> {
    values: Vec<T>,
    start: crate::Memory,
}

impl<T> Adopted<T> {
    pub(crate) fn new(mut values: Vec<T>) -> Self {
        Self { start: crate::Memory::at(values.as_mut_ptr().cast()), values }
    }
}

// SAFETY: the `Vec` is private and never grows, and any bytes are a valid `Element`.
unsafe impl<T: Element> Buffer for Adopted<T> {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn size_in_bytes(&self) -> usize {
        self.values.len() * size_of::<T>()
    }

    fn address(&self) -> *mut u8 {
        self.start.address()
    }
}
