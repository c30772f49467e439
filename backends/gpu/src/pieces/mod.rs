//! Calls whose tensors span more than the device can bind.
//!
//! Such a call is halved along a dimension whose results are independent, again and again, until every tensor of a piece fits.
//! A slice along an inner dimension, such as the channels of NCHW, spans nearly as much as the whole tensor does. So it is
//! halved until it is small, and then staged as a dense tensor.

mod cuts;

use cuts::{Cut, cuts, is_bound_in_parts, separate_gradients};
use polyop_handle::{Device, MAX_RANK, Result};
use polyop_ops::{ALIGNMENT, Argument, Division, Operand, Schema};

use crate::Gpu;

/// A staged tensor takes at most a binding divided by this, so that all of a call's fit one buffer together.
const STAGED_PER_BINDING: usize = 4;

/// A tensor of more bindings than this is not cut, which bounds the time of Make. No adapter's largest buffer has as many.
const MAX_BINDINGS: usize = 256;

/// Whether `operand` is small enough to be cut into pieces of `max_bytes`.
pub(crate) fn can_be_cut(operand: &Operand, max_bytes: usize) -> bool {
    operand.extent_in_bytes().len().max(operand.size_in_bytes()) / MAX_BINDINGS <= max_bytes
}

/// The most bytes that a tensor may span wherever it starts. A binding starts at an aligned offset before the tensor.
pub(crate) fn max_span(max_tensor_bytes: usize) -> usize {
    max_tensor_bytes.saturating_sub(ALIGNMENT)
}

/// The distance in bytes from the first index of a dimension to the last.
fn reach(operand: &Operand, dim: usize) -> usize {
    operand.strides()[dim].unsigned_abs() * (operand.shape()[dim] - 1) * operand.dtype().size_in_bytes()
}

/// The cut that helps `operand` most, unless it is better staged.
fn best_cut<'a>(cuts: &'a [Cut], name: &str, operand: &Operand, max_bytes: usize) -> Option<&'a Cut> {
    let reaches = cuts.iter().filter_map(|cut| Some((cut, reach(operand, cut.dim_of(name, operand)?))));
    let (cut, reach) = reaches.max_by_key(|&(_, reach)| reach)?;
    let shortens = reach * (MAX_RANK + 1) >= operand.extent_in_bytes().len();
    (shortens || operand.size_in_bytes() > max_bytes / STAGED_PER_BINDING).then_some(cut)
}

pub(crate) fn divide<G: Gpu>(schema: &Schema, arguments: &[Argument], device: Device) -> Result<Division> {
    let max_bytes = max_span(G::machine(device)?.max_tensor_bytes);
    let named = schema.parameters().iter().zip(arguments).flat_map(|(parameter, argument)| {
        argument.operands().iter().map(|operand| (parameter.name(), operand))
    });
    let is_oversized = |&(name, operand): &(&str, &Operand)| {
        operand.is_present()
            && operand.extent_in_bytes().len() > max_bytes
            && !is_bound_in_parts(schema, name)
    };
    let oversized: Vec<_> = named.filter(is_oversized).collect();
    if oversized.is_empty() || !oversized.iter().all(|(_, operand)| can_be_cut(operand, max_bytes)) {
        return Ok(Division::Whole);
    }
    if let Some(calls) = separate_gradients(schema, arguments) {
        return Ok(Division::Pieces(calls));
    }
    let cuts = cuts(schema, arguments);
    if let Some(cut) = oversized.iter().find_map(|(name, operand)| best_cut(&cuts, name, operand, max_bytes))
    {
        return cut.halves(schema, arguments).map(Division::Pieces);
    }
    // What can be neither cut nor staged is refused by the kernel's plan, with the limit.
    let can_stage = oversized.iter().all(|(_, operand)| operand.size_in_bytes() <= max_bytes);
    Ok(if can_stage { Division::StagedAbove(max_bytes) } else { Division::Whole })
}
