//! candle's CUDA memory and its stream, lent to polyop. Both use cudarc, and the kernels of the two follow each other on that stream.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use candle_core::{
    CudaDevice, CudaStorage, Device, Error, Result,
    cuda::{CudaStorageSlice, DeviceId, cudarc::driver::CudaStream},
};
use polyop::{
    DType, Handle, Layout, TensorSpec, View, ViewMut,
    cuda::{Lent, LentMut, Stream},
};

use crate::storage::with_floats;

pub(crate) type SharedStream = Arc<CudaStream>;

/// The stream on which polyop's kernels run, if `device` is CUDA's.
///
/// That is the device's own, unless it is the per-thread stream, whose name means another stream on each thread. Then it is the legacy
/// default stream, which CUDA orders with every per-thread one.
pub(crate) fn stream_of(device: &Device) -> Option<SharedStream> {
    let own = device.as_cuda_device().ok()?.cuda_stream();
    let is_per_thread = own.cu_stream() == own.context().per_thread_stream().cu_stream();
    Some(if is_per_thread { own.context().default_stream() } else { own })
}

/// The handle of this thread's calls on `device`, which keeps their workspace.
pub(crate) fn handle(device: &CudaDevice) -> Result<Handle> {
    thread_local!(static HANDLES: RefCell<HashMap<DeviceId, Handle>> = RefCell::default());
    if let Some(handle) = HANDLES.with_borrow(|handles| handles.get(&device.id()).cloned()) {
        return Ok(handle);
    }
    let mut handle = Handle::new();
    let stream = stream_of(&Device::Cuda(device.clone())).expect("it is on CUDA");
    handle.set_stream(Stream::from_cudarc(stream).map_err(Error::wrap)?);
    HANDLES.with_borrow_mut(|handles| handles.insert(device.id(), handle.clone()));
    Ok(handle)
}

/// A tensor that polyop may read.
pub(crate) struct Input<'a> {
    storage: Lent<'a>,
    /// From the tensor's first element to the end of the storage.
    bytes: std::ops::Range<usize>,
    spec: TensorSpec,
}

impl<'a> Input<'a> {
    /// The tensor that starts at the element `first` of `storage`.
    pub(crate) fn new(
        storage: &'a CudaStorage,
        stream: &'a SharedStream,
        first: usize,
        spec: TensorSpec,
    ) -> Result<Self> {
        let start = first * spec.dtype().size_in_bytes();
        with_floats!(CudaStorageSlice, &storage.slice, all => {
            Lent::new(all, stream).map(|storage| Self { storage, bytes: start..all.num_bytes(), spec })
        })
    }

    pub(crate) fn view(&self) -> Result<View<'_>> {
        let view = || {
            let all = self.storage.view(DType::U8, Layout::contiguous(&[self.bytes.end])?)?;
            all.slice(0, self.bytes.clone(), 1)?.reinterpret(self.spec.dtype(), *self.spec.layout())
        };
        view().map_err(Error::wrap)
    }
}

/// A whole storage that polyop may write.
pub(crate) struct Target<'a> {
    storage: LentMut<'a>,
    spec: TensorSpec,
}

impl<'a> Target<'a> {
    pub(crate) fn new(
        storage: &'a mut CudaStorage,
        stream: &'a SharedStream,
        spec: TensorSpec,
    ) -> Result<Self> {
        with_floats!(CudaStorageSlice, &mut storage.slice, all => LentMut::new(all, stream))
            .map(|storage| Self { storage, spec })
    }

    pub(crate) fn view_mut(&mut self) -> Result<ViewMut<'_>> {
        self.storage.view_mut(self.spec.dtype(), *self.spec.layout()).map_err(Error::wrap)
    }
}
