//! Cases for attention and for the small operators around it.

mod attention;
mod rows;

pub(crate) use attention::Attention;
use polyop_handle::{DType, TensorSpec};
pub(crate) use rows::Rows;

use crate::draw::Draw;

/// Integers in any layout.
fn indices(draw: &mut Draw, shape: &[usize]) -> TensorSpec {
    let dtype = draw.pick(&[DType::I64, DType::I64, DType::I32]);
    draw.output(dtype, shape, false)
}
