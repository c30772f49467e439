//! Memory that Python objects share: a tensor, and whatever keeps its elements alive.

use std::{
    ops::{Deref, Range},
    sync::Arc,
};

use polyop::{
    DType, Device, Error, Layout, TensorSpec, Transfer, View,
    cuda::Stream,
    memory::{Memory, RawTensor},
};
use pyo3::{intern, prelude::*};

use crate::{
    buffer,
    cuda::with_handle,
    dlpack,
    error::{Failure, Outcome},
    tensor::Tensor,
};

/// Python's objects alias freely, so unlike a view this gives no exclusive access. A call checks its own tensors for
/// overlap; as with NumPy, what other threads do to them meanwhile is the program's affair.
#[derive(Clone)]
pub(crate) struct Held {
    /// Shared, since a call moves its arguments about several times.
    elements: Arc<Elements<dyn Send + Sync>>,
    pub writable: bool,
}

pub(crate) struct Elements<Keeper: ?Sized> {
    pub raw: RawTensor,
    /// The addresses between which they lie.
    bounds: Range<usize>,
    _keeper: Keeper,
}

impl Deref for Held {
    type Target = Elements<dyn Send + Sync>;

    fn deref(&self) -> &Self::Target {
        &self.elements
    }
}

impl Held {
    fn new(raw: RawTensor, writable: bool, keeper: impl Send + Sync + 'static) -> Self {
        let (address, extent) = (raw.memory.address().addr(), raw.spec.extent_in_bytes());
        let bounds = address.wrapping_add_signed(extent.start)..address.wrapping_add_signed(extent.end);
        Self { elements: Arc::new(Elements { raw, bounds, _keeper: keeper }), writable }
    }

    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        self.bounds.start < other.bounds.end
            && other.bounds.start < self.bounds.end
            && self.raw.may_overlap(&other.raw)
    }

    /// # Safety
    /// `keeper` must keep the elements that `layout` has from `first` on readable, and writable if so marked. With a
    /// `stream`, they are on its device, as [`Stream::adopt`] asks.
    pub(crate) unsafe fn foreign(
        name: &str,
        (first, stream): (*mut u8, Option<&Stream>),
        (dtype, layout): (DType, polyop::Result<Layout>),
        writable: bool,
        keeper: impl Send + Sync + 'static,
    ) -> polyop::Result<Self> {
        let layout =
            layout.map_err(|error| Error::unsupported(name, format_args!("can't be a tensor: {error}")))?;
        polyop::extend::ensure!(!first.is_null() || layout.is_empty(), name, "has no memory");
        let (spec, writable) =
            (TensorSpec::new(dtype, layout), writable && (layout.is_dense() || !layout.may_overlap_itself()));
        let Some(stream) = stream else {
            return Ok(Self::new(RawTensor::new(Memory::at(first), spec), writable, keeper));
        };
        let extent = spec.extent_in_bytes();
        // SAFETY: the caller's promise.
        let bytes =
            unsafe { stream.adopt(first.wrapping_offset(extent.start).cast(), extent.len(), keeper) }?;
        let raw = *bytes.view().reinterpret(dtype, layout)?.as_raw();
        Ok(Self::new(raw, writable, bytes))
    }

    pub(crate) fn owning(tensor: polyop::Tensor) -> Self {
        Self::new(*tensor.as_raw(), true, tensor)
    }

    pub(crate) fn constant(tensor: polyop::Constant) -> Self {
        Self::new(*tensor.as_raw(), false, tensor)
    }

    pub(crate) fn view(&self) -> View<'_> {
        // SAFETY: the keeper holds the elements.
        unsafe { View::from_raw(self.raw) }
    }

    /// A dense copy on `device` that keeps the order of the strides.
    pub(crate) fn copy_to(&self, py: Python<'_>, device: Device) -> Outcome<polyop::Tensor> {
        let (view, spec) = (self.view(), self.raw.spec);
        with_handle(py, if device == Device::Cpu { spec.device() } else { device }, |handle| {
            let dense = spec.with_layout(spec.to_dense()).with_device(device);
            let mut copy = polyop::registry().allocate_for_writing(handle, &dense)?;
            py.detach(|| view.copy_to_with(handle, &mut copy)).map(|()| copy)
        })
    }
}

/// The argument `name`, without a copy if its strides are whole elements.
pub(crate) struct Imported {
    pub held: Held,
    /// Where `held` was copied from, if it had to be.
    pub original: Option<buffer::Exported>,
}

impl Imported {
    pub(crate) fn new(name: &str, object: &Bound<'_, PyAny>) -> Outcome<Self> {
        let py = object.py();
        let whole = |held| Self { held, original: None };
        if let Ok(tensor) = object.cast::<Tensor>() {
            return Ok(whole(tensor.get().0.clone()));
        }
        if dlpack::is_capsule(object) {
            return dlpack::consume(name, object).map(whole);
        }
        // The buffer protocol is the faster, and takes more of NumPy's arrays.
        let has_dlpack = || object.hasattr(intern!(py, "__dlpack__"));
        match buffer::Exported::of(object) {
            Some(Ok(exported)) => return exported.import(py, name),
            Some(Err(cause)) if !has_dlpack()? => {
                return Err(Failure::blaming(py, name, "withholds its buffer", cause));
            }
            None if !has_dlpack()? => {
                let complaint =
                    format!("is {}, but must have __dlpack__ or the buffer protocol", describe(object));
                return Err(Error::invalid(name, complaint).into());
            }
            _ => {}
        }

        // Two states of PyTorch's that DLPack can't tell.
        let flag = |attribute| object.getattr_opt(attribute);
        if flag(intern!(py, "is_neg"))?.map_or(Ok(false), |is_neg| is_neg.call0()?.is_truthy())? {
            return Err(Error::unsupported(name, "is a lazily negated tensor: pass its resolve_neg()").into());
        }
        if flag(intern!(py, "requires_grad"))?.map_or(Ok(false), |requires| requires.is_truthy())? {
            // Its values can be read. Writing them would go unseen by autograd.
            let held = dlpack::import(name, &object.call_method0(intern!(py, "detach"))?)?;
            return Ok(whole(Held { writable: false, ..held }));
        }
        dlpack::import(name, object).map(whole)
    }
}

/// `None`, or `of type list`.
pub(crate) fn describe(object: &Bound<'_, PyAny>) -> String {
    let name = object.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    if object.is_none() { "None".into() } else { format!("of type {name}") }
}
