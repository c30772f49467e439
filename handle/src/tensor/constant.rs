//! Tensors that can never change, and the packed forms that kernels keep with them.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{Constant, Frozen, RawTensor, Tensor};
use crate::{
    device::Device,
    error::{Error, Result},
    memory::{Buffer, Memory},
    spec::TensorSpec,
};

/// Prepacked weights.
struct PackedForm {
    /// The view that it was packed from.
    spec: TensorSpec,
    /// The kernel's own description of the packing.
    key: Box<dyn Any + Send>,
    tensor: Arc<Tensor>,
}

/// The memory of a [`Constant`] and its packed forms. Every view of the constant points to this buffer.
struct ConstantBuffer {
    elements: Arc<dyn Buffer>,
    /// Lets a borrowed view become a holder again.
    this: Weak<Self>,
    /// No other constant has had it or will have it, which is not true of an address.
    serial_number: u64,
    /// Keyed by the address at which their view starts.
    forms: Mutex<BTreeMap<usize, Vec<PackedForm>>>,
}

// SAFETY: every method forwards to the buffer that it holds.
unsafe impl Buffer for ConstantBuffer {
    fn device(&self) -> Device {
        self.elements.device()
    }

    fn size_in_bytes(&self) -> usize {
        self.elements.size_in_bytes()
    }

    fn address(&self) -> *mut u8 {
        self.elements.address()
    }
}

impl ConstantBuffer {
    fn forms(&self) -> MutexGuard<'_, BTreeMap<usize, Vec<PackedForm>>> {
        self.forms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tensor {
    /// Gives up the right to write, for good. Operators then pack it as a weight only once, and the packed form dies with it.
    pub fn into_constant(self) -> Constant {
        static CONSTANTS: AtomicU64 = AtomicU64::new(0);
        let constant_buffer = Arc::new_cyclic(|this| ConstantBuffer {
            elements: self.holder.0,
            this: this.clone(),
            serial_number: CONSTANTS.fetch_add(1, Ordering::Relaxed),
            forms: Mutex::default(),
        });
        let memory = Memory { address: self.raw.memory.address, ..Memory::start_of(&*constant_buffer) };
        Tensor {
            raw: RawTensor { memory, spec: self.raw.spec.with_constant(true) },
            holder: Frozen(constant_buffer),
        }
    }
}

impl<S> Tensor<S> {
    /// The allocation that holds the elements, unless they are in memory that polyop does not own.
    pub fn buffer(&self) -> Option<&dyn Buffer> {
        self.constant_buffer().map(|constant_buffer| &*constant_buffer.elements).or(self.own_buffer())
    }

    fn own_buffer(&self) -> Option<&dyn Buffer> {
        // SAFETY: the buffer lives as long as its elements, which this tensor keeps alive or borrows.
        self.raw.memory.buffer.map(|buffer| unsafe { buffer.as_ref() })
    }

    fn constant_buffer(&self) -> Option<&ConstantBuffer> {
        (self.own_buffer()? as &dyn Any).downcast_ref()
    }

    /// This view as a [`Constant`] of its own, if it is a view of one.
    #[doc(hidden)]
    pub fn to_constant(&self) -> Option<Constant> {
        Some(Tensor { raw: self.raw, holder: Frozen(self.constant_buffer()?.this.upgrade()?) })
    }

    /// Names the [`Constant`] that this is a view of, if any. The number is never used again in this process.
    #[doc(hidden)]
    pub fn serial_number(&self) -> Option<u64> {
        self.constant_buffer().map(|constant_buffer| constant_buffer.serial_number)
    }

    /// For implementations: the form of this view of a [`Constant`] that `key` names. Only the first call has to `make` it,
    /// though threads that come at once may each do so.
    pub fn packed<K: Any + Clone + PartialEq + Send>(
        &self,
        key: &K,
        make: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Arc<Tensor>> {
        let refused = || Error::invalid("tensor", format_args!("{} is no view of a constant", self.spec()));
        let constant_buffer = self.constant_buffer().ok_or_else(refused)?;
        let start = self.raw.memory.address.addr();
        let find = |forms: &[PackedForm]| {
            let fits = |form: &&PackedForm| form.spec == *self.spec() && form.key.downcast_ref() == Some(key);
            forms.iter().find(fits).map(|form| Arc::clone(&form.tensor))
        };
        if let Some(found) = constant_buffer.forms().get(&start).and_then(|forms| find(forms)) {
            return Ok(found);
        }
        let tensor = Arc::new(make()?);
        let mut all = constant_buffer.forms();
        let forms = all.entry(start).or_default();
        Ok(find(forms).unwrap_or_else(|| {
            forms.push(PackedForm {
                spec: *self.spec(),
                key: Box::new(key.clone()),
                tensor: Arc::clone(&tensor),
            });
            tensor
        }))
    }
}
