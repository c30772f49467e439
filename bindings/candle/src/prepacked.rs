//! A layer's fixed weight as a polyop `Constant`, so that it is packed for the microkernel only once.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use candle_core::{Error, Result, Tensor};
use polyop::{Constant, Device, View, memory::Buffer};

/// How many elements are compared before each call.
const SAMPLES: usize = 64;

/// The bytes of a weight in candle's storage.
struct WeightBytes {
    address: usize,
    len: usize,
}

// SAFETY: the constant over these bytes is used only in `Prepacked::with`. That has a view of the same bytes, so they are valid then
// and nothing writes them. Dropping the buffer does not touch them.
unsafe impl Buffer for WeightBytes {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn size_in_bytes(&self) -> usize {
        self.len
    }

    fn address(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

/// Where a weight lies, and some evenly spread elements of it.
///
/// A tensor that was detached from a `Var` looks like a fixed one, but shares the `Var`'s storage. This shows when an optimizer has
/// changed it.
#[derive(PartialEq)]
struct Fingerprint {
    address: usize,
    samples: Vec<u8>,
}

/// The constant of one weight. Clones of a layer share it.
#[derive(Clone, Default)]
pub(crate) struct Prepacked(Arc<Mutex<Option<(Fingerprint, Constant)>>>);

impl Prepacked {
    /// Lends `call` the `view` of `weight`: as a constant if it is fixed, and otherwise as it is. GPUs pack no weights.
    pub(crate) fn with<R>(
        &self,
        weight: &Tensor,
        view: View<'_>,
        call: impl FnOnce(View<'_>) -> Result<R>,
    ) -> Result<R> {
        if weight.track_op() || view.device() != Device::Cpu || !view.is_dense() || view.is_empty() {
            return call(view);
        }
        call(self.constant(view).map_err(Error::wrap)?.view())
    }

    fn constant(&self, view: View<'_>) -> polyop::Result<Constant> {
        let bytes = view.as_bytes()?;
        // An odd step keeps the samples from all falling into one column.
        let samples = bytes.chunks(view.dtype().size_in_bytes()).step_by((view.len() / SAMPLES) | 1);
        let now = Fingerprint {
            address: bytes.as_ptr().expose_provenance(),
            samples: samples.flatten().copied().collect(),
        };
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, constant)) = kept.as_ref().filter(|(before, _)| *before == now) {
            return Ok(constant.clone());
        }
        let buffer = WeightBytes { address: now.address, len: bytes.len() };
        let constant = polyop::Tensor::from_buffer(buffer, view.dtype(), *view.layout())?.into_constant();
        *kept = Some((now, constant.clone()));
        Ok(constant)
    }
}

impl fmt::Debug for Prepacked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prepacked")
    }
}
