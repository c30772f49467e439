//! Tensors that can never change, and the packed forms that kernels keep with them.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{Constant, Frozen, RawTensor, Tensor};
use crate::{Buffer, Device, Error, Memory, Result, TensorSpec};

struct Form {
    /// The view that it was made from, and what its maker calls it.
    spec: TensorSpec,
    key: Box<dyn Any + Send>,
    tensor: Arc<Tensor>,
}

/// The memory of a [`Constant`], which every view of it leads back to.
pub(super) struct Kept {
    pub elements: Arc<dyn Buffer>,
    /// By where in this buffer their view starts.
    forms: Mutex<BTreeMap<usize, Vec<Form>>>,
}

// SAFETY: it is the buffer that it holds.
unsafe impl Buffer for Kept {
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

impl Kept {
    fn forms(&self) -> MutexGuard<'_, BTreeMap<usize, Vec<Form>>> {
        self.forms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tensor {
    /// Gives up the right to write, for good. Operators then pack it as a weight only once, and the packed form dies with it.
    pub fn into_constant(self) -> Constant {
        let kept = Arc::new(Kept { elements: self.holder.0, forms: Mutex::default() });
        let memory = Memory { address: self.raw.memory.address, ..Memory::start_of(&*kept) };
        Tensor { raw: RawTensor { memory, spec: self.raw.spec.with_constant(true) }, holder: Frozen(kept) }
    }
}

impl<S> Tensor<S> {
    pub(super) fn kept(&self) -> Option<&Kept> {
        (self.own_buffer()? as &dyn Any).downcast_ref()
    }

    /// For implementations: the form of this view of a [`Constant`] that `key` names. Only the first call has to `make` it,
    /// though threads that come at once may each do so.
    pub fn packed<K: Any + Clone + PartialEq + Send>(
        &self,
        key: &K,
        make: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Arc<Tensor>> {
        let refused = || Error::invalid("tensor", format_args!("{} is no view of a constant", self.spec()));
        let (kept, start) = (self.kept().ok_or_else(refused)?, self.raw.memory.address.addr());
        let find = |forms: &[Form]| {
            let fits = |form: &&Form| form.spec == *self.spec() && form.key.downcast_ref() == Some(key);
            forms.iter().find(fits).map(|form| Arc::clone(&form.tensor))
        };
        if let Some(found) = kept.forms().get(&start).and_then(|forms| find(forms)) {
            return Ok(found);
        }
        let (tensor, mut all) = (Arc::new(make()?), kept.forms());
        let forms = all.entry(start).or_default();
        Ok(find(forms).unwrap_or_else(|| {
            forms.push(Form { spec: *self.spec(), key: Box::new(key.clone()), tensor: Arc::clone(&tensor) });
            tensor
        }))
    }
}
