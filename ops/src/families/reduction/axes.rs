//! The axes that a front reduces, and the shape of its results.

use polyop_handle::{DType, Layout, Result, ensure};

use super::cores::{ReduceAxes, Reducer};
use crate::{Ints, Operand, Planner, Scalar, dense_like};

/// A set of an input's axes.
#[derive(Clone, Copy)]
pub(crate) struct Axes {
    input: Operand,
    /// A bit for each axis.
    reduced: u32,
    keepdim: bool,
}

impl Axes {
    /// Those that the argument `name` lists. No list and an empty one both mean all.
    pub(crate) fn new(input: Operand, name: &str, axes: Option<Ints>, keepdim: bool) -> Result<Self> {
        let mut reduced = 0_u32;
        for &axis in axes.as_deref().unwrap_or_default() {
            let bit = 1 << input.axis(name, axis)?;
            ensure!(reduced & bit == 0, name, "has the axis {axis} twice");
            reduced |= bit;
        }
        Ok(Self { input, reduced: if reduced == 0 { !0 } else { reduced }, keepdim })
    }

    /// Only `axis`.
    pub(crate) fn one(input: Operand, name: &str, axis: i64, keepdim: bool) -> Result<Self> {
        Self::new(input, name, Some(Ints::from_iter([axis])), keepdim)
    }

    /// All axes, with a result that has no dimensions.
    pub(crate) fn all(input: Operand) -> Self {
        Self { input, reduced: !0, keepdim: false }
    }

    /// The same axes of another tensor of the input's shape.
    pub(crate) fn of(self, input: Operand) -> Self {
        Self { input, ..self }
    }

    pub(super) fn input(self) -> Operand {
        self.input
    }

    fn has(self, dim: usize) -> bool {
        self.reduced >> dim & 1 == 1
    }

    fn iter(self) -> impl Iterator<Item = usize> {
        (0..self.input.rank()).filter(move |&dim| self.has(dim))
    }

    /// How many elements go into each result.
    pub(crate) fn count(self) -> usize {
        self.iter().fold(1, |count, dim| count.saturating_mul(self.input.shape()[dim]))
    }

    /// The layout in which a result is allocated.
    pub(crate) fn layout(self) -> Result<Layout> {
        let sizes = self.input.shape().iter().enumerate();
        match self.keepdim {
            true => dense_like(
                &self.input,
                &Vec::from_iter(sizes.map(|(dim, &size)| if self.has(dim) { 1 } else { size })),
            ),
            false => Layout::contiguous(&Vec::from_iter(
                sizes.filter(|&(dim, _)| !self.has(dim)).map(|(_, &size)| size),
            )),
        }
    }

    /// A result with the input's rank.
    fn keeping_dims(self, result: Operand) -> Result<Operand> {
        self.iter().filter(|_| !self.keepdim).try_fold(result, Operand::unsqueeze)
    }
}

impl Planner<'_> {
    /// Reduces into `out`, which has the shape of [`Axes::layout`] and any dtype.
    pub(crate) fn reduce(&mut self, reducer: Reducer, axes: Axes, out: Operand) -> Result<()> {
        self.reduce_with(reducer, axes, 1.0, out, None)
    }

    /// The same with a `divisor` and a `second` result, as [`ReduceAxes`] has them.
    pub(crate) fn reduce_with(
        &mut self,
        reducer: Reducer,
        axes: Axes,
        divisor: f64,
        out: Operand,
        second: Option<Operand>,
    ) -> Result<()> {
        let input = axes.input;
        if axes.count() == 0 {
            let value = reducer.of_nothing().map(|value| value / divisor);
            ensure!(
                value.is_some(),
                input.name(),
                "has shape {:?}, so there is nothing to choose from",
                input.shape()
            );
            self.fill(out, Scalar::fixed(value.unwrap_or_default()))?;
            return second.map_or(Ok(()), |mean| self.fill(mean, Scalar::fixed(f64::NAN)));
        }
        if let Some(indices) = second.filter(|_| axes.count() == 1 && reducer.finds_index()) {
            self.copy(input, axes.keeping_dims(out)?)?;
            return self.fill(indices, Scalar::fixed(0.0));
        }
        let second = second.map(|second| axes.keeping_dims(second)).transpose()?;
        self.call::<ReduceAxes>(
            ReduceAxes::problem(input, reducer, divisor).out(axes.keeping_dims(out)?).second(second),
        )
    }

    /// Reduces into a new temporary of `dtype`.
    pub(crate) fn reduced(&mut self, reducer: Reducer, axes: Axes, dtype: DType) -> Result<Operand> {
        let out = self.temporary(axes.input.name(), dtype, axes.layout()?)?;
        self.reduce(reducer, axes, out).map(|()| out)
    }
}
