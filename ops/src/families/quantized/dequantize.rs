//! The values of a weight in a block format: all of its rows, or those that some indices name.

use polyop_handle::{DType, Layout, Result, ensure};

use super::format::QuantFormat;
use crate::{
    Core, Front, Operand, Planner, built_in,
    indexing::{check_indices, checked_index, integers},
    operator,
};

crate::listed!(Dequantize, QuantizedEmbedding);

operator! {
    /// Decodes rows of a weight to f32, and converts them to the result's dtype.
    pub struct DequantizeRows: Core in dequantize_rows {
        /// u8, rows × the bytes of a row.
        weight: Input,
        /// The format of the blocks.
        format: QuantFormat,
        /// The row of the weight for each row of the result. Without it, they are all rows in order.
        indices: Option<Input>,
    } -> {
        /// Floats, rows × the values of a row.
        out: Output,
    }
}

impl Core for DequantizeRows {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        let [rows, _] = problem.weight.sizes("rows × bytes")?;
        let rows = problem.indices.map_or(rows, |indices| indices.len());
        problem.indices.iter().try_for_each(|indices| check_indices(indices, &[rows]))?;
        problem.out.check_float()?;
        problem.out.check_shape(&[rows, problem.format.row_len(&problem.weight)?])
    }

    fn reference(_: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let dequantize_rows::Operands { weight, format, indices, mut out } = operands;
        let rows = weight.shape()[0];
        let indices = indices.map_or(Ok(Vec::from_iter(0..rows as i64)), |indices| integers(&indices))?;
        let row =
            |index| Ok(format.values(&weight.select(0, checked_index("indices", index, rows)?)?.to_vec()?));
        out.assign_f64(&indices.into_iter().map(row).collect::<Result<Vec<_>>>()?.concat())
    }
}

built_in! {
    /// The values of a weight in one of GGUF's block formats. They are exact in f32.
    #[example]
    /// // One block: the scale 0.5 as f16, and 32 codes.
    /// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[3; 32]].concat();
    /// let weight = View::new(&block, &[1, 34])?;
    /// assert_eq!(Dequantize::args(&weight, QuantFormat::Q8_0).run()?.out.to_vec::<f32>()?, [1.5; 32]);
    pub struct Dequantize: Front in dequantize {
        /// u8, … × the bytes of a row, as a GGUF file holds them.
        weight: Input,
        /// The format of the blocks.
        format: QuantFormat,
        /// The float dtype of the result.
        dtype: DType = DType::F32,
    } -> {
        /// … × the values of a row.
        out: Output,
    }
}

built_in! {
    /// `embedding` with a table in one of GGUF's block formats: `out[…, f] = dequantize(weight)[indices[…], f]`.
    #[example]
    /// let block = |code| [&f16::ONE.to_le_bytes()[..], &[code; 32]].concat();
    /// let table = [block(3), block(7)].concat();
    /// let (table, indices) = (View::new(&table, &[2, 34])?, View::new(&[1_i64], &[1])?);
    /// let rows = QuantizedEmbedding::args(&table, QuantFormat::Q8_0, &indices).run()?.out;
    /// assert_eq!(rows.to_vec::<f32>()?, [7.0; 32]);
    pub struct QuantizedEmbedding: Front in quantized_embedding {
        /// u8, rows × the bytes of a row, as a GGUF file holds them.
        weight: Input,
        /// The format of the blocks.
        format: QuantFormat,
        /// Integers, in any shape.
        indices: Input,
        /// The float dtype of the result.
        dtype: DType = DType::F32,
    } -> {
        /// The shape of the indices × the values of a row.
        out: Output,
    }
}

/// Says that `out` has a row of `features` for each index of the `leading` sizes.
fn expect_rows(out: &mut Operand, dtype: DType, leading: &[usize], features: usize) -> Result<()> {
    ensure!(dtype.is_float(), "dtype", "is {dtype}, but must be a float");
    out.expect(dtype, Layout::contiguous(&[leading, &[features]].concat())?)
}

impl Front for Dequantize {
    type Core = DequantizeRows;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let dequantize::Problem { weight, format, dtype, .. } = *problem;
        let features = format.row_len(&weight)?;
        expect_rows(&mut problem.out, dtype, &weight.shape()[..weight.rank() - 1], features)?;
        let core = DequantizeRows::problem(planner.as_matrix(weight)?, format);
        planner.through_matrix(problem.out, |planner, out| planner.call::<DequantizeRows>(core.out(out)))
    }
}

impl Front for QuantizedEmbedding {
    type Core = DequantizeRows;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let quantized_embedding::Problem { weight, format, indices, dtype, .. } = *problem;
        check_indices(&indices, indices.shape())?;
        expect_rows(&mut problem.out, dtype, indices.shape(), format.row_len(&weight)?)?;
        let indices = planner.as_contiguous(indices, DType::I64)?.reshape(&[indices.len()])?;
        let core = DequantizeRows::problem(weight, format).indices(indices);
        planner.through_matrix(problem.out, |planner, out| planner.call::<DequantizeRows>(core.out(out)))
    }
}
