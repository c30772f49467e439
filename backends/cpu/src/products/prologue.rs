//! The prologue of a pointwise convolution: `activation(a·scale + shift)`, applied as a block of A is copied for the microkernel.

use std::ops::Range;

use polyop_handle::{Result, View};
use polyop_ops::Activation;

use crate::{
    activation::{Clamp, apply_in_place},
    matrix::{MatrixMut, MatrixRef},
    simd::{Lane, Vector, for_each_vector},
    span::Span,
};

/// The arguments of a prologue.
pub(super) struct Scaling<'a> {
    /// Contiguous, with a row of channels for each image, or one for all.
    pub scale: View<'a>,
    pub shift: Option<View<'a>>,
    /// Those of all images together.
    pub pixels: usize,
    pub activation: Activation,
}

impl Scaling<'_> {
    pub(super) fn typed<S: Lane>(&self) -> Result<Prologue<'_, S>> {
        Ok(Prologue {
            scale: self.scale.as_slice()?,
            shift: self.shift.as_ref().map(View::as_slice).transpose()?,
            channels: self.scale.shape()[1],
            rows_per_scale: self.pixels / self.scale.shape()[0],
            activation: self.activation,
        })
    }
}

/// A [`Scaling`] in the accumulator's type. The rows of A must go image by image.
#[derive(Clone, Copy)]
pub(super) struct Prologue<'a, S> {
    scale: &'a [S],
    shift: Option<&'a [S]>,
    channels: usize,
    /// The rows of A that share a row of coefficients.
    rows_per_scale: usize,
    activation: Activation,
}

impl<S: Lane> Prologue<'_, S> {
    /// Fills `to` from the block of A with these rows and channels. `from` may be the same matrix.
    #[inline(never)]
    pub(super) fn apply<V: Vector<Scalar = S>>(
        &self,
        from: MatrixRef<'_, S>,
        to: MatrixMut<'_, S>,
        rows: Range<usize>,
        channels: Range<usize>,
    ) {
        let (len, clamp) = (channels.len(), Clamp::of(self.activation));
        V::vectorize(
            #[inline(always)]
            || {
                let bounds = clamp.unwrap_or(Clamp::NONE).splat::<V>();
                let mut image = rows.start / self.rows_per_scale;
                for (index, row) in rows.clone().enumerate() {
                    image += usize::from(row == (image + 1) * self.rows_per_scale);
                    let first = image * self.channels + channels.start;
                    let scale = Span::new(self.scale).slice(first, len);
                    let shift = self.shift.map(|shift| Span::new(shift).slice(first, len));
                    let (from, to) = (from.data.slice(index * from.pitch, len), to.row(index).slice(0, len));
                    for_each_vector::<V>(
                        len,
                        #[inline(always)]
                        |at| {
                            let shift = if let Some(shift) = shift { V::load(shift, at) } else { V::zero() };
                            bounds.apply(V::load(from, at).mul_add(V::load(scale, at), shift)).store(to, at);
                        },
                    );
                }
            },
        );
        if clamp.is_none() {
            apply_in_place::<V>(self.activation, to.data.slice(0, rows.len() * to.pitch));
        }
    }
}
