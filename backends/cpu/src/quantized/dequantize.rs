//! Dequantization: in parallel over the rows of the result, one row of the weight is decoded for each.

use polyop_handle::{Config, DType, Result};
use polyop_ops::{
    Context, Operand, Operator,
    indexing::checked_index,
    quantized::{DequantizeRows, dequantize_rows},
};

use crate::{
    partition::input_slice,
    span::{Extent, start_of},
    threads::parallel_chunks,
};

/// The values that are worth a task.
const TASK_ELEMENTS: usize = 16 << 10;

pub(super) struct DequantizeKernel;

impl Operator<DequantizeRows> for DequantizeKernel {
    fn make(problem: &mut dequantize_rows::Problem, _: &Config) -> Result<Self> {
        problem.weight.require_rows(DType::U8);
        problem.indices.iter_mut().for_each(Operand::require_indices);
        problem.out.require(DType::F32, problem.out.to_contiguous());
        Ok(Self)
    }

    fn call(&self, operands: dequantize_rows::Operands<'_>, context: Context<'_>) -> Result<()> {
        let dequantize_rows::Operands { weight, format, indices, mut out, .. } = operands;
        let (indices, table) = (input_slice::<i64>(&indices)?, Extent::<u8>::of(Some(&weight)));
        let (rows, bytes, features) = (weight.shape()[0], weight.shape()[1], out.shape()[1]);
        indices
            .into_iter()
            .flatten()
            .try_for_each(|&index| checked_index("indices", index, rows).map(drop))?;
        let rows_per_task = TASK_ELEMENTS.div_ceil(features);
        parallel_chunks(context.stream, out.as_mut_slice::<f32>()?, rows_per_task * features, |task, out| {
            for (row, values) in (task * rows_per_task..).zip(out.chunks_mut(features)) {
                let row = indices.map_or(row, |indices| indices[row] as usize);
                format.decode(table.run(start_of(&weight, &[row]), bytes), values);
            }
        })
    }
}
