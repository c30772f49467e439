//! Batch normalization in three launches: sums over parts of each channel, a small kernel that merges the parts,
//! and an affine pass. Inference needs only the last.

mod backward;
mod forward;
mod sweep;

pub(crate) use backward::Backward;
pub(crate) use forward::Forward;
use polyop_handle::{DType, Layout};
use polyop_ops::Operand;

use crate::{Form, Machine, Slot, Variant};

/// The dense layout that a kernel takes `input` and `result` in, chosen to stage as little as it can.
fn common_layout(input: &Operand, result: Option<&Operand>) -> Layout {
    result.filter(|result| result.is_dense() && !input.is_dense()).unwrap_or(input).to_dense()
}

/// Kernels take per-channel tensors contiguous, and in the accumulator's dtype.
fn require_per_channel<'a>(dtype: DType, tensors: impl IntoIterator<Item = &'a mut Operand>) {
    tensors.into_iter().for_each(|tensor| tensor.require(dtype.accumulator(), tensor.to_contiguous()));
}

/// A kernel with `laned` tensors of the form's dtype, and then per-channel ones. Each list is of those that are read,
/// and of those that are written.
fn variant(
    kernel: &'static str,
    form: Form,
    laned: [&[&'static str]; 2],
    per_channel: [&[&'static str]; 2],
) -> Variant {
    let slots = |[read, written]: [&[&'static str]; 2], dtype| {
        let read = read.iter().map(|name| Slot::read(name, dtype));
        read.chain(written.iter().map(|name| Slot::written(name, dtype))).collect::<Vec<_>>()
    };
    let laned = slots(laned, form.dtype).into_iter().map(Slot::laned);
    let slots: Vec<_> = laned.chain(slots(per_channel, form.dtype.accumulator())).collect();
    Variant::new("batch_norm", kernel, form, &slots)
}

/// The form of the kernels that see only per-channel tensors.
fn per_channel_form(form: Form) -> Form {
    Form { dtype: form.dtype.accumulator(), ..form.scalar() }
}

pub(crate) fn variants(machine: &Machine) -> Vec<Variant> {
    let mut all = Vec::new();
    for form in machine.forms(DType::FLOATS) {
        let sweeping =
            [forward::moments, forward::normalize, backward::gradient_sums, backward::input_gradient];
        all.extend(
            sweeping
                .iter()
                .flat_map(|kernel| [false, true].map(|across| kernel(form).flag("ACROSS", across))),
        );
        all.extend([forward::statistics(form), backward::parameter_gradients(form)]);
    }
    all
}
