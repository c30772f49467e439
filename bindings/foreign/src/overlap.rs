//! The aliasing rule that the borrow checker enforces in Rust, checked at run time: a tensor that a call writes shares no
//! memory with any other argument.

use polyop::{Result, dynamic::Problem, extend::ensure};

use crate::{
    arguments::{Arguments, TensorArgument},
    tensor::SharedTensor,
};

/// With more written tensors than this, sorting by address is quicker than comparing every pair.
const MAX_WRITTEN_FOR_ALL_PAIRS: usize = 8;

impl<Source> Arguments<Source> {
    /// Refuses the call if a tensor that `problem` writes shares memory with another argument.
    pub fn check_overlap(&self, problem: &Problem) -> Result<()> {
        // In reverse, so that the error names a result rather than an input that is updated.
        let mut written = self
            .distinct_tensors()
            .rev()
            .filter(|argument| argument.is_mutable && problem.writes(argument.position));
        if written.clone().count() > MAX_WRITTEN_FOR_ALL_PAIRS {
            return self.check_overlap_by_sweep(problem);
        }
        written.try_for_each(|written| {
            self.distinct_tensors().try_for_each(|other| self.check_pair(written, other))
        })
    }

    fn check_overlap_by_sweep(&self, problem: &Problem) -> Result<()> {
        let is_written: Vec<_> =
            (0..self.attributes.len()).map(|position| problem.writes(position)).collect();
        let tensors = self
            .distinct_tensors()
            .map(|argument| (&argument.tensor, is_written[argument.position], argument));
        first_overlap(tensors).map_or(Ok(()), |(written, other)| self.check_pair(written, other))
    }

    /// All tensors but the results that are computed in place, for which their inputs stand.
    fn distinct_tensors(&self) -> impl DoubleEndedIterator<Item = &TensorArgument<Source>> + Clone {
        self.tensors.iter().filter(|argument| !argument.is_in_place)
    }

    #[inline]
    fn check_pair(&self, written: &TensorArgument<Source>, other: &TensorArgument<Source>) -> Result<()> {
        let name = |argument: &TensorArgument<Source>| self.schema.parameters()[argument.position].name();
        let is_allowed = std::ptr::eq(written, other) || !written.tensor.may_overlap(&other.tensor);
        ensure!(is_allowed, name(written), "is written, but overlaps {}", name(other));
        Ok(())
    }
}

/// The labels of a written tensor and of another that shares memory with it, if there is such a pair. Each item is a tensor, whether it
/// is written, and its label.
///
/// It sorts the tensors by their lowest address, and compares each only with those that start before it ends.
pub(crate) fn first_overlap<'a, L: Copy>(
    tensors: impl Iterator<Item = (&'a SharedTensor, bool, L)>,
) -> Option<(L, L)> {
    let mut sorted: Vec<_> = tensors.map(|item| (item.0.address_space(), item)).collect();
    sorted.sort_unstable_by_key(|(space, (tensor, ..))| (*space, tensor.addresses().start));
    sorted.iter().enumerate().find_map(|(index, &(space, (lower, is_lower_written, lower_label)))| {
        let later = sorted[index + 1..].iter();
        let mut reached = later.take_while(|(own, (higher, ..))| {
            *own == space && higher.addresses().start < lower.addresses().end
        });
        let &(_, (_, is_written, label)) = reached.find(|(_, (higher, is_written, _))| {
            (*is_written || is_lower_written) && higher.may_overlap(lower)
        })?;
        Some(if is_written { (label, lower_label) } else { (lower_label, label) })
    })
}
