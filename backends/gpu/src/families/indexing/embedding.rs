//! `embedding`: a gather of rows, with a thread for each vector of the result.
//!
//! A table that spans more than the device can bind takes a launch for each range of its rows.

use std::ops::Range;

use polyop_handle::{Config, DType, Result};
use polyop_ops::{Context, Operator, ops};

use crate::{
    Gpu, Kernel, Launch, Machine, Variant, kernel,
    kernel::{Divisor, THREADS},
    launch::LAUNCH_HEAP_BYTES,
    parameters,
    patterns::{
        per_element::{single_lanes, strides},
        table_parts::table_parts,
    },
};

parameters! {
    /// The bound part of the table has `rows` rows, from `first_row` on. The result has `vectors` vectors.
    struct EmbeddingParams {
        vectors: usize,
        first_row: usize,
        rows: usize,
        vectors_per_row: Divisor,
        row_stride: isize,
        feature_stride: isize,
    }
}

kernel! {
    /// The launch that has row 0 writes zeros for all indices outside its rows. The other launches skip those.
    mod embedding in indexing {
        params: EmbeddingParams,
        tensors { weight: In<Vectors>, indices: In<Indices>, out: Out<Vectors>, }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let all = machine.vectorizations(DType::FLOATS).into_iter();
    all.map(|vectorization| embedding::Kernel { vectorization }.variant()).collect()
}

/// Each launch, with the rows that it binds.
pub(super) struct Embedding<G: Gpu>(Vec<(Range<usize>, Launch<G, embedding::Kernel>)>);

impl<G: Gpu> Operator<ops::Embedding> for Embedding<G> {
    fn make(problem: &mut ops::embedding::Problem, _: &Config) -> Result<Self> {
        let ops::embedding::Problem { weight, indices, out, .. } = problem;
        out.require_contiguous();
        indices.require_indices();
        let ([rows, features], [row_stride, feature_stride]) =
            (weight.sizes("rows × features")?, strides(weight));

        let launch = |bound: Range<usize>| {
            let part = weight.slice(0, bound.clone(), 1)?;
            let (machine, scalar) = single_lanes::<G>(&[out, &part, indices], out.dtype(), rows)?;
            let mut vectorization =
                if scalar.wide_indices { scalar } else { machine.vectorization(out.dtype(), features, 0)? };
            let lanes = vectorization.lanes;
            vectorization.vector_access &= feature_stride == 1 && row_stride % lanes as isize == 0;
            let vectors = out.len() / lanes;
            let vectors_per_row = Divisor(features / lanes);
            let params = EmbeddingParams {
                vectors,
                first_row: bound.start,
                rows: bound.len(),
                vectors_per_row,
                row_stride,
                feature_stride,
            };
            Ok((
                bound,
                Launch::new(
                    out.device(),
                    embedding::Kernel { vectorization },
                    vectors.div_ceil(THREADS),
                    &params,
                )?,
            ))
        };
        table_parts::<G>(weight)?.map(launch).collect::<Result<_>>().map(Self)
    }

    fn heap_size_in_bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.len() * LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: ops::embedding::Operands<'_>, context: Context<'_>) -> Result<()> {
        let ops::embedding::Operands { weight, indices, ref out, .. } = operands;
        self.0.iter().try_for_each(|(rows, launch)| {
            let weight = weight.slice(0, rows.clone(), 1)?;
            launch.run(context.stream, &embedding::Arguments { weight, indices, out: out.view() })
        })
    }
}
