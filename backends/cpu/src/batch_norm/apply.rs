//! The second pass: `out = (x − center)·slope + shift`, plus `dy·scale` in a gradient, with coefficients by channel.
//!
//! The center is subtracted first, since `x·slope + shift` cancels badly when the mean dwarfs the spread.

use polyop_handle::Element;

use super::plan::{MAX_COLUMNS, Plan, Tile, Walk, expand};
use crate::{
    simd::{At, Lane, Vector, fence, fill},
    span::{Span, SpanMut},
};

/// One value for each channel of a group, or for each column of a run.
pub(super) type PerColumn<A> = [A; MAX_COLUMNS];

#[repr(align(64))]
pub(super) struct Coefficients<A> {
    pub center: PerColumn<A>,
    pub slope: PerColumn<A>,
    pub shift: PerColumn<A>,
    pub scale: PerColumn<A>,
}

impl<A: Lane> Coefficients<A> {
    #[inline(always)]
    pub(super) fn zeros() -> Self {
        let zeros = [A::of(0); MAX_COLUMNS];
        Self { center: zeros, slope: zeros, shift: zeros, scale: zeros }
    }

    #[inline(always)]
    fn all(&self) -> [&PerColumn<A>; 4] {
        [&self.center, &self.slope, &self.shift, &self.scale]
    }
}

/// The tensors of the pass. `out` may be either of the others.
#[derive(Clone, Copy)]
pub(super) struct Affine<'a, T, const WITH_DY: bool> {
    pub x: Span<'a, T>,
    pub dy: Span<'a, T>,
    pub out: SpanMut<'a, T>,
}

impl<T: Element, const WITH_DY: bool> Affine<'_, T, WITH_DY> {
    #[inline(always)]
    pub(super) fn apply<V: Vector>(self, plan: &Plan, tile: &Tile, coefficients: &Coefficients<V::Scalar>) {
        match plan.walk {
            Walk::Planes => self.planes::<V>(plan, tile, coefficients),
            Walk::Columns => self.columns::<V>(plan, tile, coefficients),
        }
        fence(plan.store);
    }

    #[inline(always)]
    fn planes<V: Vector>(self, plan: &Plan, tile: &Tile, coefficients: &Coefficients<V::Scalar>) {
        let all = coefficients.all();
        for row in tile.rows.clone() {
            for c in 0..tile.channels.len() {
                let splats =
                    [V::splat(all[0][c]), V::splat(all[1][c]), V::splat(all[2][c]), V::splat(all[3][c])];
                let plane = (plan.offset(row, tile.channels.start + c, tile.inner.start), tile.inner.len());
                self.run(
                    plan,
                    plane,
                    #[inline(always)]
                    |which, _| splats[which],
                );
            }
        }
    }

    #[inline(always)]
    fn columns<V: Vector>(self, plan: &Plan, tile: &Tile, coefficients: &Coefficients<V::Scalar>) {
        let (runs, mut columns) = (plan.runs(tile, MAX_COLUMNS), Coefficients::zeros());
        let expanded = [&mut columns.center, &mut columns.slope, &mut columns.shift, &mut columns.scale];
        for (per_channel, expanded) in
            coefficients.all().into_iter().zip(expanded).take(3 + usize::from(WITH_DY))
        {
            expand(&per_channel[..tile.channels.len()], plan.inner, &mut expanded[..runs.len]);
        }
        for run in 0..runs.total() {
            let ((first, len), all) = (runs.get(run), columns.all());
            self.run(
                plan,
                (first, len),
                #[inline(always)]
                |which, at| V::load(Span::new(&all[which][..len]), at),
            );
        }
    }

    /// `coefficient(i, at)` is number `i` of [`Coefficients::all`] for the vector `at` a place in the run.
    #[inline(always)]
    fn run<V: Vector>(self, plan: &Plan, (first, len): (usize, usize), coefficient: impl Fn(usize, At) -> V) {
        let (x, dy) = (self.x.slice(first, len), if WITH_DY { self.dy.slice(first, len) } else { self.dy });
        fill(
            self.out.slice(first, len),
            plan.store,
            #[inline(always)]
            |at| {
                let affine =
                    (V::load(x, at) - coefficient(0, at)).mul_add(coefficient(1, at), coefficient(2, at));
                if WITH_DY { V::load(dy, at).mul_add(coefficient(3, at), affine) } else { affine }
            },
        );
    }
}
