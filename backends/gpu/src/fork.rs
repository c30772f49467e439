//! Keeps a forked child away from a GPU driver that its parent has started.
//!
//! The child has a copy of the driver's memory, but none of its threads, and it shares the parent's connection to the GPU.
//! A call there may wait for ever, and freeing something may free the parent's.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use polyop_handle::{Error, ErrorKind, Result};

/// No process of a user's has this id.
const NOT_STARTED: u32 = 0;

/// Remembers which process started a driver. It takes no lock, since a fork could leave one held.
pub struct ForkGuard {
    driver: &'static str,
    process: AtomicU32,
}

impl ForkGuard {
    /// The guard of a driver that has not been started. `driver` is its name in errors.
    pub const fn new(driver: &'static str) -> Self {
        Self { driver, process: AtomicU32::new(NOT_STARTED) }
    }

    /// Comes before any use of the driver, or of a lock around it. The first use makes the driver this process's.
    pub fn check(&self) -> Result<()> {
        // Only Unix forks, and a browser has no process ids.
        if cfg!(unix) && self.process.load(Relaxed) == NOT_STARTED {
            self.process.store(std::process::id(), Relaxed);
        }
        if self.is_inherited() {
            let complaint = "was started before this process was forked, and works only in the parent: \
                             spawn the process, or fork before any use or listing of GPUs";
            return Err(Error::new(ErrorKind::Device, self.driver, complaint));
        }
        Ok(())
    }

    /// Whether another process started the driver. Its objects must then be leaked, and not dropped.
    pub fn is_inherited(&self) -> bool {
        let starter = self.process.load(Relaxed);
        starter != NOT_STARTED && starter != std::process::id()
    }
}
