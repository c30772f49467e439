//! Describes a tensor to C, as a `DLTensor` without data.

use dlpark::ffi::DLTensor;
use polyop::TensorSpec;
use polyop_foreign::dlpack;

/// A spec, with its shape and strides as the arrays that a `DLTensor` points to.
pub(crate) struct Descriptor {
    spec: TensorSpec,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

impl Descriptor {
    pub(crate) fn new(spec: TensorSpec) -> Self {
        let shape = spec.shape().iter().map(|&size| size as i64).collect();
        Self { spec, shape, strides: spec.strides().iter().map(|&stride| stride as i64).collect() }
    }

    /// It points into this descriptor.
    pub(crate) fn to_dl_tensor(&self) -> DLTensor {
        DLTensor {
            data: std::ptr::null_mut(),
            device: dlpack::to_dl_device(self.spec.device()),
            ndim: self.spec.rank() as i32,
            dtype: dlpack::to_dl_dtype(self.spec.dtype()),
            shape: self.shape.as_ptr().cast_mut(),
            strides: self.strides.as_ptr().cast_mut(),
            byte_offset: 0,
        }
    }
}
