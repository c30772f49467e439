//! Shuffles and concatenation, which are copies between views.

use polyop_handle::{Layout, MAX_RANK, Result, ensure};

use self::declared::*;
use crate::{Front, Op, Operand, Planner, Schema, ops::Copy, pooling::Geometry};

pub(crate) const SCHEMAS: &[fn() -> &'static Schema] =
    &[Shuffle::schema, ShuffleBackward::schema, ChannelShuffle::schema, Cat::schema];

pub(crate) mod declared {
    use crate::built_in;

    built_in! {
        /// Sees an axis as groups × the rest, and transposes it: `out[r·groups + g] = input[g·rest + r]`.
        pub struct Shuffle: Front in shuffle {
            /// Any tensor.
            input: Input,
            /// A negative one counts from the end.
            axis: i64,
            /// It must divide the size of the axis.
            groups: i64,
        } -> {
            /// The input's shape and dtype.
            out: Output,
        }
    }

    built_in! {
        /// The gradient of `shuffle`, which undoes it: `grad_input[g·rest + r] = grad_output[r·groups + g]`.
        pub struct ShuffleBackward: Front in shuffle_backward {
            /// The gradient of `out`.
            grad_output: Input,
            /// That of the forward call.
            axis: i64,
            /// Those of the forward call.
            groups: i64,
        } -> {
            /// The same shape and dtype.
            grad_input: Output,
        }
    }

    built_in! {
        /// PyTorch's `channel_shuffle`: channel `g·C/groups + r` becomes channel `r·groups + g`.
        pub struct ChannelShuffle: Front in channel_shuffle {
            /// N × C × at least one more dimension.
            input as "self": Input,
            /// It must divide the channels.
            groups: i64,
        } -> {
            /// The input's shape and dtype.
            out: Output,
        }
    }

    built_in! {
        /// PyTorch's `cat`: tensors one after the other along a dimension.
        pub struct Cat: Front in cat {
            /// Of one dtype, and of one shape but for `dim`. Those of shape `[0]` are passed over.
            tensors: List<Input>,
            /// A negative one counts from the end.
            dim: i64 = 0,
        } -> {
            /// Channels-last if all the tensors are.
            out: Output,
        }
    }
}

fn add_shuffle(
    planner: &mut Planner<'_>,
    input: Operand,
    [axis, groups]: [i64; 2],
    undoes: bool,
    out: &mut Operand,
) -> Result<()> {
    let axis = input.axis("axis", axis)?;
    let size = input.shape().get(axis).copied().unwrap_or(1);
    let divides = usize::try_from(groups).is_ok_and(|groups| groups > 0 && size.is_multiple_of(groups));
    ensure!(divides, "groups", "is {groups}, but must be a positive divisor of {size}");
    out.expect_like(&input)?;
    if size <= 1 || input.is_empty() {
        return planner.copy(input, *out);
    }
    let (groups, rest) = (groups as usize, size / groups as usize);
    add_transposition(planner, [input, *out], axis, if undoes { [rest, groups] } else { [groups, rest] })
}

/// Copies an axis of `groups × rest` to one of `rest × groups`.
fn add_transposition(
    planner: &mut Planner<'_>,
    [input, out]: [Operand; 2],
    axis: usize,
    [groups, rest]: [usize; 2],
) -> Result<()> {
    if input.rank() < MAX_RANK {
        let mut order: Vec<_> = (0..=input.rank()).collect();
        order.swap(axis, axis + 1);
        return planner.copy(input.unflatten(axis, groups)?, out.unflatten(axis, rest)?.permute(&order)?);
    }
    // There is no room for another dimension, so the shortest is taken an index at a time.
    let dim = (0..MAX_RANK)
        .filter(|&dim| dim != axis)
        .min_by_key(|&dim| input.shape()[dim])
        .expect("there are others");
    (0..input.shape()[dim]).try_for_each(|index| {
        add_transposition(
            planner,
            [input.select(dim, index)?, out.select(dim, index)?],
            axis - usize::from(dim < axis),
            [groups, rest],
        )
    })
}

impl Front for Shuffle {
    type Core = Copy;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        add_shuffle(planner, it.input, [it.axis, it.groups], false, &mut it.out)
    }
}

impl Front for ShuffleBackward {
    type Core = Copy;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        add_shuffle(planner, it.grad_output, [it.axis, it.groups], true, &mut it.grad_input)
    }
}

impl Front for ChannelShuffle {
    type Core = Copy;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        ensure!(
            it.input.rank() > 2,
            it.input.name(),
            "has shape {:?}, but needs at least 3 dimensions",
            it.input.shape()
        );
        add_shuffle(planner, it.input, [1, it.groups], false, &mut it.out)
    }
}

impl Front for Cat {
    type Core = Copy;

    fn lower(
        cat::Problem { tensors, dim, out }: &mut Self::Problem,
        planner: &mut Planner<'_>,
    ) -> Result<()> {
        ensure!(!tensors.is_empty(), "tensors", "is empty, but needs at least one tensor");
        tensors.iter().try_for_each(|tensor| tensor.check_dtype(&[tensors[0].dtype()]))?;
        let parts: Vec<_> = tensors.iter().filter(|tensor| tensor.shape() != [0]).collect();
        let Some(first) = parts.first() else { return out.expect_like(&tensors[0]) };
        ensure!(first.rank() > 0, "tensors", "has a scalar, which has no dimension to join along");
        let (dim, mut shape) = (first.axis("dim", *dim)?, first.shape().to_vec());
        for part in &parts[1..] {
            let fits = part.rank() == shape.len()
                && (0..shape.len()).all(|it| it == dim || part.shape()[it] == shape[it]);
            ensure!(
                fits,
                "tensors",
                "has the shapes {:?} and {:?}, which differ outside dimension {dim}",
                first.shape(),
                part.shape()
            );
            shape[dim] = shape[dim].saturating_add(part.shape()[dim]);
        }
        let telling = parts
            .iter()
            .find(|part| !part.is_contiguous())
            .filter(|_| parts.iter().all(|part| part.is_channels_last()));
        let layout = match telling {
            Some(part) if part.rank() > 2 => Geometry::layout_like(part, &shape),
            _ => Layout::contiguous(&shape),
        };
        out.expect(first.dtype(), layout?)?;

        let mut end = 0;
        parts.into_iter().try_for_each(|&part| {
            end += part.shape()[dim];
            planner.copy(part, out.slice(dim, end - part.shape()[dim]..end, 1)?)
        })
    }
}
