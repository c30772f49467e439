//! Tensors in wgpu's buffers, which have no address: a tensor's address is its offset in its buffer.

use std::any::Any;

use polyop_handle::{
    Buffer, Device, Error, ErrorKind, Memory, RawTensor, Result, Tensor, TensorSpec, View, ViewMut,
};
use polyop_ops::Backend;
use wgpu::BufferUsages;

use crate::{
    Wgpu,
    adapters::FORK_GUARD,
    batch::finish,
    context::{Context, lock},
    waiting::IN_BROWSER,
};

pub(crate) struct Allocation {
    pub context: &'static Context,
    pub buffer: wgpu::Buffer,
    /// In a buffer of ours, what lies beyond these is padding.
    pub bytes: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A leaked reference keeps wgpu from freeing the buffer.
        if FORK_GUARD.is_inherited() {
            std::mem::forget(self.buffer.clone());
        }
    }
}

// SAFETY: wgpu initializes a buffer, and keeps it until the work on it has run. The host never reaches it in place, so
// another handle to it can change results, but nothing that Rust relies on.
unsafe impl Buffer for Allocation {
    fn device(&self) -> Device {
        self.context.id
    }

    fn size_in_bytes(&self) -> usize {
        self.bytes
    }

    fn address(&self) -> *mut u8 {
        std::ptr::null_mut()
    }

    unsafe fn download(&self, from: Memory, to: &mut [u8]) -> Result<()> {
        let len = to.len();
        // SAFETY: the caller promises that the bytes lie in this buffer.
        let from = unsafe { View::from_raw(RawTensor::bytes(from, self.device(), len)?) };
        Wgpu.copy_bytes(from, ViewMut::new(to, &[len])?, None)
    }
}

/// A tensor's buffer, and the offset of its first element.
pub(crate) fn locate<S>(tensor: &Tensor<S>) -> Result<(&Allocation, usize)> {
    let allocation = tensor.buffer().and_then(|buffer| (buffer as &dyn Any).downcast_ref());
    let foreign = || {
        Error::invalid("a tensor", format_args!("is on {}, but not in a buffer of wgpu's", tensor.device()))
    };
    Ok((allocation.ok_or_else(foreign)?, tensor.as_raw().memory.address().addr()))
}

impl Context {
    /// A buffer of zeros. One that the host may write is mapped from the start.
    pub(crate) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let (size, most) = (bytes as u64, self.limits.max_buffer_size);
        if size > most {
            let complaint =
                format_args!("for {bytes} bytes can't be had: a buffer of {} holds at most {most}", self.id);
            return Err(Error::new(ErrorKind::OutOfMemory, "memory", complaint));
        }
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let descriptor = wgpu::BufferDescriptor { label: Some("polyop"), size, usage, mapped_at_creation };
        self.caught("allocate memory", || self.device.create_buffer(&descriptor))
    }
}

/// Tries `allocate` again after waiting for the device, since work that has not run yet may be all that holds the memory.
pub(crate) fn with_retry<T>(context: &Context, allocate: impl Fn() -> Result<T>) -> Result<T> {
    match allocate() {
        Err(_) if !IN_BROWSER => pollster::block_on(finish(context)).and_then(|()| allocate()),
        result => result,
    }
}

pub(crate) fn allocate(context: &'static Context, spec: &TensorSpec) -> Result<Tensor> {
    let (bytes, usage) = (
        spec.extent_in_bytes().len(),
        BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
    );
    lock(&context.batch).make_room(context, bytes)?;
    // Bindings and copies are of whole words.
    let buffer = with_retry(context, || context.buffer(bytes.max(1).next_multiple_of(4), usage))?;
    Tensor::from_buffer(Allocation { context, buffer, bytes }, spec.dtype(), *spec.layout())
}
