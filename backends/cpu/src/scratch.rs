//! A small buffer for each thread, for rows that a task keeps in cache.
//!
//! It is not part of the workspace, whose size must not depend on the number of threads.

use std::cell::Cell;

use bytemuck::Pod;

/// Two halves, each of which fits a first-level cache.
pub(crate) const BYTES: usize = 64 << 10;

#[repr(align(64))]
struct Bytes([u8; BYTES]);

thread_local! {
    static IDLE: Cell<Option<Box<Bytes>>> = const { Cell::new(None) };
}

/// This thread's buffer, with whatever it last held.
pub(crate) struct Scratch(Option<Box<Bytes>>);

impl Scratch {
    pub(crate) fn take() -> Self {
        Self(IDLE.try_with(Cell::take).ok().flatten())
    }

    pub(crate) fn halves<T: Pod>(&mut self) -> (&mut [T], &mut [T]) {
        let all = bytemuck::cast_slice_mut(&mut self.0.get_or_insert_with(|| Box::new(Bytes([0; BYTES]))).0);
        all.split_at_mut(all.len() / 2)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // If the thread is ending, the buffer is just freed.
        let _ = IDLE.try_with(|idle| idle.set(self.0.take()));
    }
}

/// The elements of `size` bytes in each of [`Scratch::halves`].
pub(crate) const fn capacity(size: usize) -> usize {
    BYTES / 2 / size
}
