//! Dequantization, with a thread for each 4 values of the result. The format is a parameter, so all share one variant.

use std::ops::Range;

use polyop_handle::{Config, DType, Result};
use polyop_ops::{
    Context, Operand, Operator,
    quantized::{DequantizeRows, QuantFormat},
};

use crate::{
    Gpu, Kernel, Launch, Machine, Variant, kernel,
    kernel::{Divisor, THREADS},
    launch::LAUNCH_HEAP_BYTES,
    parameters,
    patterns::{per_element::single_lanes, table_parts::table_parts},
};

parameters! {
    /// The bound part of the weight has `rows` rows, from `first_row` on. The result has `words` times 4 values.
    struct DequantizeParams {
        format: QuantFormat,
        words: usize,
        words_per_row: Divisor,
        first_row: usize,
        rows: usize,
        row_stride: isize,
    }
}

kernel! {
    /// The launch that has row 0 writes zeros for all indices outside its rows. The other launches skip those.
    mod dequantize_rows in quantized {
        params: DequantizeParams,
        tensors { weight: In<Bytes>, indices: Option<In<Indices>>, out: Out<Elements>, }
    }
}

/// f64 is staged.
const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    machine
        .single_lanes(&DTYPES)
        .map(|vectorization| dequantize_rows::Kernel { vectorization }.variant())
        .collect()
}

/// Each launch, with the rows that it binds.
pub(super) struct Plan<G: Gpu>(Vec<(Range<usize>, Launch<G, dequantize_rows::Kernel>)>);

impl<G: Gpu> Operator<DequantizeRows> for Plan<G> {
    fn make(problem: &mut polyop_ops::quantized::dequantize_rows::Problem, _: &Config) -> Result<Self> {
        let (weight, out) = (&mut problem.weight, &mut problem.out);
        let dtype = if DTYPES.contains(&out.dtype()) { out.dtype() } else { DType::F32 };
        out.require(dtype, out.to_contiguous());
        problem.indices.iter_mut().for_each(Operand::require_indices);
        let spec = weight.require_rows(DType::U8);
        let launch = |bound: Range<usize>| {
            let reach = spec.sliced(0, bound.clone(), 1)?.0.extent().len();
            let (_, vectorization) = single_lanes::<G>(&[out], dtype, reach.max(spec.shape()[0]))?;
            let params = DequantizeParams {
                format: problem.format,
                words: out.len() / 4,
                words_per_row: Divisor(out.shape()[1] / 4),
                first_row: bound.start,
                rows: bound.len(),
                row_stride: spec.strides()[0],
            };
            let kernel = dequantize_rows::Kernel { vectorization };
            Ok((bound, Launch::new(out.device(), kernel, params.words.div_ceil(THREADS), &params)?))
        };
        table_parts::<G>(weight)?.map(launch).collect::<Result<_>>().map(Self)
    }

    fn heap_size_in_bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.len() * LAUNCH_HEAP_BYTES
    }

    fn call(
        &self,
        operands: polyop_ops::quantized::dequantize_rows::Operands<'_>,
        context: Context<'_>,
    ) -> Result<()> {
        let (indices, out) = (operands.indices, operands.out.view());
        self.0.iter().try_for_each(|(rows, launch)| {
            let weight = operands.weight.slice(0, rows.clone(), 1)?;
            launch.run(context.stream, &dequantize_rows::Arguments { weight, indices, out })
        })
    }
}
