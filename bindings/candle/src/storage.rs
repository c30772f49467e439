//! candle's memory as polyop's views, without a copy.

use candle_core::{
    CpuStorage, DType, Device, Error, Layout, Result, Shape, Storage, Tensor, backend::BackendDevice,
    cpu_backend::CpuDevice, op::BackpropOp,
};
use polyop::{TensorSpec, View, ViewMut};

#[cfg(feature = "cuda")]
use crate::cuda;

const FLOATS: [(DType, polyop::DType); 4] = [
    (DType::F32, polyop::DType::F32),
    (DType::F16, polyop::DType::F16),
    (DType::BF16, polyop::DType::BF16),
    (DType::F64, polyop::DType::F64),
];

/// `$body` with the elements of a `CpuStorage` or a `CudaStorageSlice`, whose variants have the same names.
macro_rules! with_floats {
    ($Storage:ident, $storage:expr, $elements:ident => $body:expr) => {
        match $storage {
            $Storage::F32($elements) => $body,
            $Storage::F16($elements) => $body,
            $Storage::BF16($elements) => $body,
            $Storage::F64($elements) => $body,
            _ => unreachable!("only floats get this far"),
        }
        .map_err(candle_core::Error::wrap)
    };
}
#[cfg(feature = "cuda")]
pub(crate) use with_floats;

fn unsupported_device() -> Error {
    Error::msg("polyop-candle needs all tensors on the CPU, or with its feature `cuda` all on CUDA")
}

/// The dtype and the layout of a tensor, in polyop's terms.
fn spec_of(dtype: DType, layout: &Layout) -> Result<TensorSpec> {
    let found = FLOATS.into_iter().find(|&(theirs, _)| theirs == dtype);
    let (_, dtype) = found.ok_or(Error::UnsupportedDTypeForOp(dtype, "polyop-candle"))?;
    let strides = Vec::from_iter(layout.stride().iter().map(|&stride| stride as isize));
    Ok(TensorSpec::new(dtype, polyop::Layout::new(layout.dims(), &strides).map_err(Error::wrap)?))
}

/// A tensor that polyop may read.
enum Borrowed<'a> {
    Host(View<'a>),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Input<'a>),
}

impl<'a> Borrowed<'a> {
    fn new(
        storage: &'a Storage,
        layout: &Layout,
        #[cfg(feature = "cuda")] stream: Option<&'a cuda::SharedStream>,
    ) -> Result<Self> {
        let spec = spec_of(storage.dtype(), layout)?;
        // An empty tensor may start beyond its storage.
        let first = if spec.is_empty() { 0 } else { layout.start_offset() };
        match storage {
            Storage::Cpu(storage) => {
                with_floats!(CpuStorage, storage, all => View::with_layout(&all[first..], *spec.layout()))
                    .map(Self::Host)
            }
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => {
                cuda::Input::new(storage, stream.ok_or_else(unsupported_device)?, first, spec).map(Self::Cuda)
            }
            _ => Err(unsupported_device()),
        }
    }

    fn view(&self) -> Result<View<'_>> {
        match self {
            Self::Host(view) => Ok(*view),
            #[cfg(feature = "cuda")]
            Self::Cuda(input) => input.view(),
        }
    }
}

/// Lends `call` views of some tensors, of which some may be absent. candle's locks keep all writers away meanwhile.
pub(crate) fn lend<const N: usize, const M: usize, R>(
    required: [&Tensor; N],
    optional: [Option<&Tensor>; M],
    call: impl FnOnce([View<'_>; N], [Option<View<'_>>; M]) -> Result<R>,
) -> Result<R> {
    #[cfg(feature = "cuda")]
    let stream = cuda::stream_of(required[0].device());
    let tensors = required.into_iter().chain(optional.into_iter().flatten());
    let locked = Vec::from_iter(tensors.map(Tensor::storage_and_layout));
    let borrowed = locked
        .iter()
        .map(|(storage, layout)| {
            Borrowed::new(
                storage,
                layout,
                #[cfg(feature = "cuda")]
                stream.as_ref(),
            )
        })
        .collect::<Result<Vec<_>>>()?;
    let mut views = borrowed.iter().map(Borrowed::view).collect::<Result<Vec<_>>>()?.into_iter();
    let required = required.map(|_| views.next().expect("each tensor has a view"));
    call(required, optional.map(|tensor| tensor.and_then(|_| views.next())))
}

/// A contiguous result in candle's own memory.
pub(crate) struct Output {
    pub storage: Storage,
    pub shape: Shape,
    /// The stream that will write it, which a mutable loan borrows.
    #[cfg(feature = "cuda")]
    stream: Option<cuda::SharedStream>,
}

/// An [`Output`] that polyop may write.
pub(crate) enum BorrowedMut<'a> {
    Host(ViewMut<'a>),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Target<'a>),
}

impl Output {
    /// With the dtype and the shape of `spec`.
    pub(crate) fn new(spec: &TensorSpec, device: &Device) -> Result<Self> {
        let (dtype, _) =
            FLOATS.into_iter().find(|&(_, ours)| ours == spec.dtype()).expect("floats give floats");
        let shape = Shape::from_dims(spec.shape());
        let storage = match device {
            Device::Cpu => Storage::Cpu(CpuDevice.zeros_impl(&shape, dtype)?),
            // SAFETY: the host never reads it, and the call writes all of it.
            Device::Cuda(device) => Storage::Cuda(unsafe { device.alloc_uninit(&shape, dtype)? }),
            Device::Metal(_) => return Err(unsupported_device()),
        };
        Ok(Self {
            storage,
            shape,
            #[cfg(feature = "cuda")]
            stream: cuda::stream_of(device),
        })
    }

    pub(crate) fn borrow_mut(&mut self) -> Result<BorrowedMut<'_>> {
        let spec = spec_of(self.storage.dtype(), &Layout::contiguous(&self.shape))?;
        match self {
            Self { storage: Storage::Cpu(storage), .. } => {
                with_floats!(CpuStorage, storage, all => ViewMut::new(all, spec.shape()))
                    .map(BorrowedMut::Host)
            }
            #[cfg(feature = "cuda")]
            Self { storage: Storage::Cuda(storage), stream: Some(stream), .. } => {
                cuda::Target::new(storage, stream, spec).map(BorrowedMut::Cuda)
            }
            _ => Err(unsupported_device()),
        }
    }

    /// A tensor that autograd knows nothing of.
    pub(crate) fn into_tensor(self) -> Tensor {
        Tensor::from_storage(self.storage, self.shape, BackpropOp::none(), false)
    }
}

impl BorrowedMut<'_> {
    pub(crate) fn view_mut(&mut self) -> Result<ViewMut<'_>> {
        match self {
            Self::Host(view) => Ok(view.view_mut()),
            #[cfg(feature = "cuda")]
            Self::Cuda(target) => target.view_mut(),
        }
    }
}
