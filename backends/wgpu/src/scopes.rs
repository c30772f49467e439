//! Error scopes, which catch what wgpu would otherwise panic with.
//!
//! Native back ends validate on the calling thread, so a scope has its answer as soon as it is popped. A browser validates in another
//! process, and answers later.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use polyop_handle::{Error, ErrorKind, Result};
use wgpu::ErrorFilter;

/// Whether some work succeeded.
pub(crate) struct Outcome(pub Pin<Box<dyn Future<Output = Result<()>> + Send>>);

impl Outcome {
    /// The answer, if it has come. It is given only once.
    pub(crate) fn poll(&mut self) -> Poll<Result<()>> {
        self.0.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

/// Does `work` inside a scope for each kind of error. `doing` names it in the message.
pub(crate) fn scoped<R>(
    device: &wgpu::Device,
    doing: &'static str,
    work: impl FnOnce() -> R,
) -> (R, Outcome) {
    let [internal, validation, memory] =
        [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory]
            .map(|filter| device.push_error_scope(filter));
    let result = work();
    // Running out of memory comes first, since it leaves invalid objects behind.
    let errors = [memory.pop(), validation.pop(), internal.pop()];
    let outcome = async move {
        for error in errors {
            let (kind, cause) = match error.await {
                None => continue,
                Some(wgpu::Error::OutOfMemory { .. }) => {
                    (ErrorKind::OutOfMemory, "the device is out of memory".into())
                }
                Some(error) => (ErrorKind::Device, error.to_string()),
            };
            return Err(Error::new(kind, "wgpu", format_args!("failed to {doing}: {cause}")));
        }
        Ok(())
    };
    (result, Outcome(Box::pin(outcome)))
}
