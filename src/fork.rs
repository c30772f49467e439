//! Keeps the cache usable in a forked child, which would otherwise wait for ever for a lock that a lost thread held.

use std::{any::Any, cell::Cell};

thread_local! {
    /// The handlers of one fork all run on the thread that forks.
    static PAUSE: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
}

extern "C" fn before() {
    _ = PAUSE.try_with(|pause| pause.set(Some(Box::new(crate::registry().pause()))));
}

extern "C" fn after() {
    _ = PAUSE.try_with(Cell::take);
}

/// Called once.
pub(crate) fn hold_the_cache_across_forks() {
    // SAFETY: the handlers only take and release a lock that no thread holds for long, or while it forks.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}
