//! A gather along one axis, with a thread for each element of the result, or for each vector where whole rows are gathered.

use polyop_handle::{Config, Result};
use polyop_ops::{Context, Operator, indexing::GatherAlong};

use crate::{
    Gpu, Kernel, Launch, Machine, Variant, kernel,
    kernel::THREADS,
    launch::LAUNCH_HEAP_BYTES,
    parameters,
    patterns::{
        dims::Dims,
        numbers::{OPAQUE, opaque},
        per_element::single_lanes,
    },
};

parameters! {
    /// The tensors of `dims` are the source at index 0, the index and the result. The source's axis has `size` and `stride`.
    /// The innermost dimension counts vectors.
    struct GatherParams {
        dims: Dims,
        size: usize,
        stride: isize,
    }
}

kernel! {
    /// It moves elements of one size, whatever they hold.
    mod gather_along in indexing {
        params: GatherParams,
        tensors { source: In<Vectors>, indices: In<Indices>, out: Out<Vectors>, }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    machine
        .vectorizations(&OPAQUE)
        .into_iter()
        .map(|vectorization| gather_along::Kernel { vectorization }.variant())
        .collect()
}

pub(super) struct Plan<G: Gpu>(Launch<G, gather_along::Kernel>);

impl<G: Gpu> Operator<GatherAlong> for Plan<G> {
    fn make(problem: &mut polyop_ops::indexing::gather_along::Problem, _: &Config) -> Result<Self> {
        let (source, out, dim) = (&problem.source, &problem.out, problem.dim as usize);
        let (size, stride, mut space) =
            (source.shape()[dim], source.strides()[dim], GatherAlong::space(problem));
        let (machine, scalar) = single_lanes::<G>(&[out, source, &problem.index], opaque(out.dtype()), size)?;
        let (inner, outer) = (space.inner(), &space.dims[1..]);
        let has_vectors = |lanes: usize| {
            let mut strides = outer.iter().flat_map(|dim| [dim.strides[0], dim.strides[2]]).chain([stride]);
            let is_row = inner.strides == [1, 0, 1] && inner.size.is_multiple_of(lanes);
            !scalar.wide_indices && is_row && strides.all(|stride| stride % lanes as isize == 0)
        };
        let vectorization =
            machine.vectors(scalar.dtype, 0).find(|it| has_vectors(it.lanes)).unwrap_or(scalar);
        space.count_vectors(vectorization.lanes);
        let params = GatherParams { dims: (&space).into(), size, stride };
        Launch::new(
            out.device(),
            gather_along::Kernel { vectorization },
            space.items().div_ceil(THREADS),
            &params,
        )
        .map(Self)
    }

    fn heap_size_in_bytes(&self) -> usize {
        LAUNCH_HEAP_BYTES
    }

    fn call(
        &self,
        operands: polyop_ops::indexing::gather_along::Operands<'_>,
        context: Context<'_>,
    ) -> Result<()> {
        self.0.run(
            context.stream,
            &gather_along::Arguments {
                source: operands.source,
                indices: operands.index,
                out: operands.out.view(),
            },
        )
    }
}
