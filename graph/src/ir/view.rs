//! Views, as operations on shapes. They hold no strides, so the layout of the tensor under them can be chosen later.

use std::ops::Range;

use polyop_handle::{Layout, Result};
use polyop_ops::Space;

/// One rearrangement of a tensor's elements, with the meaning of the method of `Tensor` that has its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the methods of `Tensor` describe them")]
pub enum ViewOp {
    Permute(Vec<usize>),
    Reshape(Vec<usize>),
    Slice { dim: usize, range: Range<usize>, step: usize },
    Flip(usize),
    Broadcast(Vec<usize>),
}

impl ViewOp {
    /// The layout of the view, and the offset of its first element. Gives `None` for a reshape that no strides can express.
    pub(crate) fn apply(&self, layout: &Layout) -> Result<Option<(Layout, isize)>> {
        Ok(match self {
            Self::Permute(order) => Some((layout.permuted(order)?, 0)),
            Self::Reshape(shape) => reshaped(layout, shape)?.map(|layout| (layout, 0)),
            Self::Slice { dim, range, step } => Some(layout.sliced(*dim, range.clone(), *step)?),
            Self::Flip(dim) => Some(layout.flipped(*dim)?),
            Self::Broadcast(shape) => Some((layout.broadcasted(shape)?, 0)),
        })
    }

    /// The contiguous layout of the view's shape.
    pub(crate) fn shape_after(&self, before: &Layout) -> Result<Layout> {
        let (layout, _) = self.apply(&before.to_contiguous())?.expect("a contiguous tensor takes any shape");
        Ok(layout.to_contiguous())
    }

    /// The indices `range` along `dim`.
    pub(crate) fn narrow(dim: usize, range: Range<usize>) -> Self {
        Self::Slice { dim, range, step: 1 }
    }
}

/// As PyTorch's `view`: each run of dimensions that coalesce may be split in a new way, but no new dimension may span two runs.
fn reshaped(layout: &Layout, shape: &[usize]) -> Result<Option<Layout>> {
    let contiguous = layout.to_contiguous().reshaped(shape)?;
    if layout.is_contiguous() {
        return Ok(Some(contiguous));
    }
    let mut runs = Space::new(layout.shape(), (0..layout.rank()).rev(), [layout.strides()]).dims.into_iter();
    let (mut strides, mut left_in_run, mut stride) = (vec![0; shape.len()], 1, 1);
    for (dim, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
        if left_in_run == 1 {
            let run = runs.next().expect("both shapes have as many elements");
            (left_in_run, stride) = (run.size, run.strides[0]);
        }
        if !left_in_run.is_multiple_of(size) {
            return Ok(None);
        }
        strides[dim] = stride;
        (left_in_run, stride) = (left_in_run / size, stride * size as isize);
    }
    Layout::new(shape, &strides).map(Some)
}

/// Applies valid views in order. If one of them is a reshape that needs a copy, the error is its index.
pub(crate) fn apply_all(views: &[ViewOp], layout: &Layout) -> Result<(Layout, isize), usize> {
    views.iter().enumerate().try_fold((*layout, 0), |(layout, offset), (index, view)| {
        let (layout, moved) = view.apply(&layout).expect("it was checked when it was added").ok_or(index)?;
        Ok((layout, offset + moved))
    })
}

/// The contiguous layouts of a tensor before each of its views, and after the last.
pub(crate) fn shapes(views: &[ViewOp], whole: &Layout) -> Result<Vec<Layout>> {
    let mut all = vec![whole.to_contiguous()];
    for view in views {
        all.push(view.shape_after(&all[all.len() - 1])?);
    }
    Ok(all)
}

/// The same views with neighbouring reshapes merged, neighbouring permutations composed, and those that change nothing dropped.
pub(crate) fn simplified(views: impl IntoIterator<Item = ViewOp>, whole: &Layout) -> Result<Vec<ViewOp>> {
    // Each view with the shape that it starts from.
    let mut kept: Vec<(ViewOp, Layout)> = Vec::new();
    let mut before = whole.to_contiguous();
    for mut view in views {
        let after = view.shape_after(&before)?;
        let merged = match (kept.last(), &view) {
            (Some((ViewOp::Reshape(_), _)), ViewOp::Reshape(_)) => Some(view.clone()),
            (Some((ViewOp::Permute(first), _)), ViewOp::Permute(second)) => {
                Some(ViewOp::Permute(second.iter().map(|&dim| first[dim]).collect()))
            }
            _ => None,
        };
        if let Some(merged) = merged {
            (view, before) = (merged, kept.pop().expect("it was merged with the last").1);
        }
        if view.apply(&before)? != Some((before, 0)) {
            kept.push((view, before));
        }
        before = after;
    }
    Ok(kept.into_iter().map(|(view, _)| view).collect())
}

/// The views that undo `views`, if those are only permutations and reshapes.
pub(crate) fn inverse(views: &[ViewOp], whole: &Layout) -> Option<Vec<ViewOp>> {
    let undo = |(view, before): (&ViewOp, Layout)| match view {
        ViewOp::Permute(order) => (0..order.len())
            .map(|dim| order.iter().position(|&from| from == dim))
            .collect::<Option<_>>()
            .map(ViewOp::Permute),
        ViewOp::Reshape(_) => Some(ViewOp::Reshape(before.shape().to_vec())),
        _ => None,
    };
    views.iter().zip(shapes(views, whole).ok()?).rev().map(undo).collect()
}

/// Views that give `target` from the contiguous layout `whole`, if it is a reshape, or a permutation with broadcasting.
pub(crate) fn views_between(whole: &Layout, target: &Layout) -> Option<Vec<ViewOp>> {
    if target.is_contiguous() && target.len() == whole.len() {
        return Some(vec![ViewOp::Reshape(target.shape().to_vec())]);
    }
    let dims = |layout: &Layout| {
        Vec::from_iter(layout.shape().iter().copied().zip(layout.strides().iter().copied()))
    };
    let moves = |&(size, stride): &(usize, isize)| size > 1 && stride != 0;
    let sources = Vec::from_iter(dims(whole).into_iter().filter(moves));
    let order =
        dims(target).into_iter().filter(moves).map(|dim| sources.iter().position(|&source| source == dim));
    let order: Vec<_> = order.collect::<Option<_>>()?;
    (order.len() == sources.len()).then(|| {
        vec![
            ViewOp::Reshape(sources.iter().map(|&(size, _)| size).collect()),
            ViewOp::Permute(order),
            ViewOp::Reshape(dims(target).iter().map(|dim| if moves(dim) { dim.0 } else { 1 }).collect()),
            ViewOp::Broadcast(target.shape().to_vec()),
        ]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_is_a_view_exactly_when_it_keeps_the_order_of_the_elements() -> Result<()> {
        let nhwc = Layout::channels_last(&[2, 6, 4, 5])?;
        for shape in [&[2, 6, 20][..], &[2, 2, 3, 1, 10, 2]] {
            let view = reshaped(&nhwc, shape)?.expect("it stays within runs");
            assert!(view.offsets().eq(nhwc.offsets()));
        }
        assert_eq!(reshaped(&nhwc, &[2, 120])?, None);
        assert_eq!(reshaped(&nhwc, &[12, 20])?, None);
        Ok(())
    }

    #[test]
    fn views_and_their_inverse_simplify_to_nothing() -> Result<()> {
        let whole = Layout::contiguous(&[6, 20])?;
        let views = [ViewOp::Reshape(vec![2, 3, 4, 5]), ViewOp::Permute(vec![0, 3, 1, 2])];
        let there_and_back = [views.to_vec(), inverse(&views, &whole).unwrap()].concat();
        assert_eq!(simplified(there_and_back, &whole)?, []);
        Ok(())
    }
}
