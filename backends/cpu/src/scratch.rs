//! Buffers that each thread keeps, for what a task holds in cache.
//!
//! They are not part of the workspace, whose size must not depend on the number of threads.

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable};

use crate::span::SpanMut;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    /// `None` while it is taken. The first free one is always taken, so each use finds the buffer that it has grown.
    static BUFFERS: RefCell<Vec<Option<Vec<CacheLine>>>> = const { RefCell::new(Vec::new()) };
}

/// One of this thread's buffers, with whatever it last held. It grows to what is asked of it.
pub(crate) struct Scratch {
    lines: Vec<CacheLine>,
    slot: usize,
}

impl Scratch {
    pub(crate) fn take() -> Self {
        let take = |buffers: &RefCell<Vec<Option<_>>>| {
            let mut buffers = buffers.borrow_mut();
            let slot = buffers.iter().position(Option::is_some).unwrap_or_else(|| {
                buffers.push(None);
                buffers.len() - 1
            });
            Self { lines: buffers[slot].take().unwrap_or_default(), slot }
        };
        BUFFERS.try_with(take).unwrap_or_else(|_| Self { lines: Vec::new(), slot: 0 })
    }

    /// `N` arrays of `len` elements, each starting on a cache line.
    pub(crate) fn arrays<T: Pod, const N: usize>(&mut self, len: usize) -> [&mut [T]; N] {
        // An odd number of lines keeps equal indices of different arrays out of each other's cache sets.
        let lines = (len * size_of::<T>()).div_ceil(size_of::<CacheLine>()) | 1;
        if self.lines.len() < N * lines {
            self.lines = vec![CacheLine::zeroed(); N * lines];
        }
        let mut arrays =
            self.lines.chunks_mut(lines).map(|lines| &mut bytemuck::cast_slice_mut(lines)[..len]);
        std::array::from_fn(|_| arrays.next().expect("there are lines for N arrays"))
    }

    /// Spans of these lengths, each starting on a cache line.
    pub(crate) fn cut<T: Pod, const N: usize>(&mut self, lens: [usize; N]) -> [SpanMut<'_, T>; N] {
        let whole = |len: &usize| len.next_multiple_of(size_of::<CacheLine>() / size_of::<T>());
        let ([all], mut end) = (self.arrays(lens.iter().map(whole).sum()).map(SpanMut::new), 0);
        lens.map(|len| {
            end += whole(&len);
            all.slice(end - whole(&len), len)
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // If the thread is ending, the buffer is just freed.
        let _ = BUFFERS
            .try_with(|buffers| buffers.borrow_mut()[self.slot] = Some(std::mem::take(&mut self.lines)));
    }
}

/// The elements of `size` bytes that fill a first-level cache.
pub(crate) const fn capacity(size: usize) -> usize {
    (32 << 10) / size
}
