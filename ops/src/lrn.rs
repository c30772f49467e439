//! Local response normalization, across channels or within them, and its gradient.

use polyop_handle::{Layout, Result, ensure};

use self::declared::*;
use crate::{Around, Core, Op, Operand, Schema};

pub(crate) const SCHEMAS: &[fn() -> &'static Schema] = &[Lrn::schema, LrnBackward::schema];

pub(crate) mod declared {
    macro_rules! windowed {
        ($(#[doc = $doc:literal])+ $Op:ident in $module:ident { $($tensors:tt)* } -> $results:tt) => {
            crate::built_in! {
                $(#[doc = $doc])+
                pub struct $Op: Core in $module {
                    $($tensors)*
                    /// N × C × up to 3 spatial dimensions, or any number of them across channels. Floats.
                    input: Input,
                    /// The window runs from `size/2` before to `(size − 1)/2` after.
                    size: i64,
                    /// The weight of the mean square.
                    alpha: Scalar = 1e-4,
                    /// The exponent.
                    beta: Scalar = 0.75,
                    /// What is added to the weighted mean square.
                    k: Scalar = 1.0,
                    /// Whether the window is over every spatial dimension, and not over the channels.
                    within_channel: bool = false,
                } -> $results
            }
        };
    }

    windowed! {
        /// `x·(k + alpha/n·Σx²)^−beta`, where the sum is over a window of `n` places, with zeros outside the input.
        Lrn in lrn {} -> {
            /// The input's shape and dtype.
            out: Output,
        }
    }

    windowed! {
        /// The gradient of `lrn`: `dy·b^−beta − 2·alpha·beta/n·x·Σ dy·x·b^(−beta − 1)`, where `b = k + alpha/n·Σx²` and the sum
        /// is over the windows that hold `x`.
        LrnBackward in lrn_backward {
            /// The gradient of `out`.
            grad_output: Input,
        } -> {
            /// The input's shape and dtype.
            grad_input: Output,
        }
    }
}

/// The windows of a dense tensor.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// The dimensions that they span, the outermost first. Those that are not needed have length 1.
    pub axes: [Around; 3],
    /// How far a window reaches before its center, and after it.
    pub reach: [usize; 2],
    /// The places of a whole window.
    pub count: f64,
}

impl Windows {
    fn of(layout: &Layout, size: i64, within_channel: bool) -> Self {
        let dims = if within_channel { 2..layout.rank() } else { 1..2 };
        let (mut axes, count) =
            ([Around { outer: 1, length: 1, inner: layout.len() }; 3], (size as f64).powi(dims.len() as i32));
        axes.iter_mut().zip(dims).for_each(|(axis, dim)| *axis = Around::of(layout, dim));
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.inner));
        let longest = axes.iter().map(|axis| axis.length).max().unwrap_or(1);
        Self { axes, reach: [size / 2, (size - 1) / 2].map(|reach| (reach as usize).min(longest - 1)), count }
    }

    /// Requires one dense layout for all tensors, and gives the windows in that.
    pub fn arrange(size: i64, within_channel: bool, tensors: &mut [&mut Operand]) -> Self {
        Self::of(&Operand::require_one_layout(tensors), size, within_channel)
    }

    /// The offsets of the window around `center`.
    fn around(&self, center: usize) -> Vec<usize> {
        self.axes.iter().fold(vec![center], |offsets, axis| {
            let own = center / axis.inner % axis.length;
            let places = own.saturating_sub(self.reach[0])..axis.length.min(own + self.reach[1] + 1);
            places
                .flat_map(|place| {
                    offsets.iter().map(move |offset| offset + place * axis.inner - own * axis.inner)
                })
                .collect()
        })
    }

    /// `k + alpha/n·Σx²` for each element.
    fn bases(&self, x: &[f64], alpha: f64, k: f64) -> Vec<f64> {
        (0..x.len())
            .map(|center| {
                k + alpha / self.count * self.around(center).iter().map(|&at| x[at] * x[at]).sum::<f64>()
            })
            .collect()
    }
}

fn check(input: &Operand, size: i64, within_channel: bool) -> Result<()> {
    input.check_float()?;
    let (shape, ranks) = (input.shape(), if within_channel { 3..=5 } else { 2..=usize::MAX });
    let wanted = if within_channel { "1 to 3 spatial sizes" } else { "any further sizes" };
    ensure!(ranks.contains(&shape.len()), input.name(), "has shape {shape:?}, but must be N × C × {wanted}");
    ensure!(size > 0, "size", "is {size}, but must be positive");
    Ok(())
}

fn check_beta(beta: f64) -> Result<()> {
    ensure!(!beta.is_nan(), "beta", "is NaN");
    Ok(())
}

impl Core for Lrn {
    fn check(it: &mut Self::Problem) -> Result<()> {
        check(&it.input, it.size, it.within_channel)?;
        it.out.expect_like(&it.input)
    }

    fn check_scalars(it: &Self::Operands<'_>) -> Result<()> {
        check_beta(it.beta)
    }

    fn reference(_: &Self::Problem, mut it: Self::Operands<'_>) -> Result<()> {
        let (x, windows) =
            (it.input.to_f64_vec()?, Windows::of(&it.input.to_contiguous(), it.size, it.within_channel));
        let bases = windows.bases(&x, it.alpha, it.k);
        it.out.assign_f64(&x.iter().zip(bases).map(|(x, base)| x * base.powf(-it.beta)).collect::<Vec<_>>())
    }
}

impl Core for LrnBackward {
    fn check(it: &mut Self::Problem) -> Result<()> {
        check(&it.input, it.size, it.within_channel)?;
        it.grad_output.check_like(&it.input)?;
        it.grad_input.expect_like(&it.input)
    }

    fn check_scalars(it: &Self::Operands<'_>) -> Result<()> {
        check_beta(it.beta)
    }

    fn reference(_: &Self::Problem, mut it: Self::Operands<'_>) -> Result<()> {
        let (x, dy) = (it.input.to_f64_vec()?, it.grad_output.to_f64_vec()?);
        let (windows, mut dx) =
            (Windows::of(&it.input.to_contiguous(), it.size, it.within_channel), vec![0.0; x.len()]);
        for (center, base) in windows.bases(&x, it.alpha, it.k).into_iter().enumerate() {
            dx[center] += dy[center] * base.powf(-it.beta);
            // Each element of the window also moves the result through the sum.
            let through_sum =
                -it.beta * dy[center] * x[center] * base.powf(-it.beta - 1.0) * it.alpha / windows.count;
            windows.around(center).into_iter().for_each(|at| dx[at] += through_sum * 2.0 * x[at]);
        }
        it.grad_input.assign_f64(&dx)
    }
}
