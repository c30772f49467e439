//! A table whose rows are gathered, and which may span more than the device can bind. It then takes a launch for each range of its rows.

use std::ops::Range;

use polyop_handle::Result;
use polyop_ops::Operand;

use crate::{
    Gpu,
    pieces::{can_be_cut, max_span},
};

/// The ranges of rows that are bound together. There is at least one. `table` is rows × features, as the kernel will get it.
pub(crate) fn table_parts<G: Gpu>(table: &Operand) -> Result<impl Iterator<Item = Range<usize>> + use<G>> {
    let (spec, max_bytes) = (table.as_required(), max_span(G::machine(table.device())?.max_tensor_bytes));
    let (rows, row_len) = (spec.shape()[0], spec.strides()[0].unsigned_abs().max(spec.shape()[1]));
    let is_whole =
        spec.extent_in_bytes().len() <= max_bytes || spec.strides()[1] != 1 || !can_be_cut(table, max_bytes);
    let per_part = if is_whole { rows } else { max_bytes / (row_len * spec.dtype().size_in_bytes()) }.max(1);
    Ok((0..rows.max(1)).step_by(per_part).map(move |first| first..rows.min(first + per_part)))
}
