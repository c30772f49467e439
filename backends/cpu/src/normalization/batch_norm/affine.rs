//! The affine pass over one tile: `out = (x − center)·slope + shift`, plus `dy·dy_scale` in a gradient, with
//! coefficients by channel.
//!
//! The center is subtracted first, since `x·slope + shift` cancels badly when the mean dwarfs the spread.
//!
//! ```text
//! NCHW:  for each row, for each channel: broadcast its coefficients, and map its plane
//! NHWC:  expand the coefficients to one for each column of a run
//!        for each 4 runs, for each vector of columns: load its coefficients once, and map the 4 vectors
//! ```

use polyop_handle::Element;

use crate::{
    activation::{Clamp, Epilogue},
    normalization::{
        plan::{MAX_COLUMNS, Plan, Tile, Vectorization},
        runs::{Runs, expand},
    },
    scratch::Scratch,
    simd::{At, Prefetch, Store, Vector, fence, fill, for_each_vector},
    span::{Span, SpanMut, prefetch},
};

/// `C` is a slice with a value for each channel of a block or each column of a run, or a vector.
#[derive(Clone, Copy)]
pub(super) struct Coefficients<C> {
    pub center: C,
    pub slope: C,
    pub shift: C,
    /// It is used only in the mode [`PLUS_DY`].
    pub dy_scale: C,
}

/// The modes of the pass. Here the epilogue is at most a clamp, which is fused into the loop.
pub(super) const CLAMP: u8 = 0;
/// Any activation, or with a `dy` its gradient, through the epilogue's chunks.
pub(super) const ACTIVATION: u8 = 1;
/// No activation, and `dy·dy_scale` is added. This gives `grad_input`.
pub(super) const PLUS_DY: u8 = 2;

/// The runs that share one load of their coefficients. One run at a time would load three coefficients for each
/// element.
const RUNS_AT_ONCE: usize = 4;

/// The tensors of the pass. `out` may be `x` or `dy`.
#[derive(Clone, Copy)]
pub(super) struct Affine<'a, T, const MODE: u8> {
    pub x: Span<'a, T>,
    pub dy: Option<Span<'a, T>>,
    pub out: SpanMut<'a, T>,
    pub epilogue: Epilogue,
    /// In elements of `x`.
    pub prefetch_distance: usize,
}

impl<T: Element, const MODE: u8> Affine<'_, T, MODE> {
    #[inline(always)]
    pub(super) fn apply<V: Vector>(
        self,
        plan: &Plan,
        tile: &Tile,
        coefficients: &Coefficients<&[V::Scalar]>,
    ) {
        match plan.vectorization {
            Vectorization::AlongPlanes => self.along_planes::<V>(plan, tile, coefficients),
            Vectorization::AcrossChannels => self.across_channels::<V>(plan, tile, coefficients),
        }
        fence(self.epilogue.store);
    }

    #[inline(always)]
    fn along_planes<V: Vector>(self, plan: &Plan, tile: &Tile, coefficients: &Coefficients<&[V::Scalar]>) {
        let Coefficients { center, slope, shift, dy_scale } = *coefficients;
        for row in tile.rows.clone() {
            let mut first = plan.offset(row, tile.channels.start, tile.inner.start);
            for (((&center, &slope), &shift), &dy_scale) in center.iter().zip(slope).zip(shift).zip(dy_scale)
            {
                let broadcast = Coefficients {
                    center: V::splat(center),
                    slope: V::splat(slope),
                    shift: V::splat(shift),
                    dy_scale: V::splat(dy_scale),
                };
                self.map_run(
                    first,
                    tile.inner.len(),
                    #[inline(always)]
                    |_| broadcast,
                );
                first += plan.inner;
            }
        }
    }

    #[inline(always)]
    fn across_channels<V: Vector>(self, plan: &Plan, tile: &Tile, coefficients: &Coefficients<&[V::Scalar]>) {
        let runs = Runs::of(plan, tile, MAX_COLUMNS / 2);
        let mut scratch = Scratch::take();
        let [center, slope, shift, dy_scale] = scratch.arrays(runs.len);
        let mut columns = *coefficients;
        if runs.len > tile.channels.len() {
            expand(coefficients.center, plan.inner, center);
            expand(coefficients.slope, plan.inner, slope);
            expand(coefficients.shift, plan.inner, shift);
            if MODE == PLUS_DY {
                expand(coefficients.dy_scale, plan.inner, dy_scale);
            }
            columns = Coefficients { center, slope, shift, dy_scale };
        }
        let is_batched = const { V::NATIVE && MODE != ACTIVATION } && self.epilogue.store == Store::Cached;
        let batches = if is_batched { runs.count / RUNS_AT_ONCE } else { 0 };
        for batch in 0..batches {
            let (first, _) = runs.get(batch * RUNS_AT_ONCE);
            self.map_runs::<V>(first, runs.stride, columns.spans(runs.len), plan.exceeds_l2);
        }
        for run in batches * RUNS_AT_ONCE..runs.total() {
            let (first, len) = runs.get(run);
            let columns = columns.spans(len);
            self.map_run(
                first,
                len,
                #[inline(always)]
                |at| Self::load::<V>(columns, at),
            );
        }
    }

    #[inline(always)]
    fn load<V: Vector>(columns: Coefficients<Span<'_, V::Scalar>>, at: At) -> Coefficients<V> {
        Coefficients {
            center: V::load(columns.center, at),
            slope: V::load(columns.slope, at),
            shift: V::load(columns.shift, at),
            dy_scale: if MODE == PLUS_DY { V::load(columns.dy_scale, at) } else { V::zero() },
        }
    }

    /// Maps [`RUNS_AT_ONCE`] runs that are `stride` apart.
    #[inline(always)]
    fn map_runs<V: Vector>(
        self,
        first: usize,
        stride: usize,
        columns: Coefficients<Span<'_, V::Scalar>>,
        prefetches: bool,
    ) {
        let len = columns.center.len();
        let clamp = self.epilogue.clamp.unwrap_or(Clamp::NONE).splat::<V>();
        let reach = (RUNS_AT_ONCE - 1) * stride + len;
        let x = self.x.pointer(first, reach);
        let dy = self.dy.unwrap_or(self.x).pointer(first, reach);
        let out = self.out.pointer_mut(first, reach);
        for_each_vector::<V>(
            len,
            #[inline(always)]
            |at| {
                let Coefficients { center, slope, shift, dy_scale } = Self::load::<V>(columns, at);
                let count = at.available.min(V::LANES);
                for index in (0..RUNS_AT_ONCE).map(|run| run * stride + at.index) {
                    // Several runs lie in one page, where the hardware prefetcher follows only one stream.
                    if prefetches {
                        let next = index + RUNS_AT_ONCE * stride;
                        prefetch(x.wrapping_add(next));
                        prefetch(out.wrapping_add(next));
                        if MODE == PLUS_DY {
                            prefetch(dy.wrapping_add(next));
                        }
                    }
                    // SAFETY: all three tensors were checked for every run.
                    unsafe {
                        let affine = (V::read(x.add(index), count) - center).mul_add(slope, shift);
                        let value = match MODE {
                            PLUS_DY => V::read(dy.add(index), count).mul_add(dy_scale, affine),
                            _ => clamp.apply(affine),
                        };
                        value.write(out.add(index), count);
                    }
                }
            },
        );
    }

    /// Maps `len` contiguous elements. `coefficients` gives those of each vector.
    #[inline(always)]
    fn map_run<V: Vector>(self, first: usize, len: usize, coefficients: impl Fn(At) -> Coefficients<V>) {
        let x = self.x.slice(first, len);
        let dy = self.dy.map(|dy| dy.slice(first, len));
        let out = self.out.slice(first, len);
        let affine = {
            #[inline(always)]
            |at| {
                let Coefficients { center, slope, shift, .. } = coefficients(at);
                (V::load(x, at) - center).mul_add(slope, shift)
            }
        };
        if MODE == CLAMP {
            let prefetch = Prefetch { span: x, distance: self.prefetch_distance };
            self.epilogue.write::<V, T, true>(out, Some(prefetch), affine);
        } else if MODE == ACTIVATION {
            self.epilogue.write_in_chunks(out, dy, affine);
        } else if let Some(dy) = dy {
            fill(
                out,
                self.epilogue.store,
                #[inline(always)]
                |at| V::load(dy, at).mul_add(coefficients(at).dy_scale, affine(at)),
            );
        }
    }
}

impl<'a, A: Copy> Coefficients<&'a [A]> {
    /// The first `len` values of each.
    #[inline(always)]
    fn spans(self, len: usize) -> Coefficients<Span<'a, A>> {
        Coefficients {
            center: Span::new(&self.center[..len]),
            slope: Span::new(&self.slope[..len]),
            shift: Span::new(&self.shift[..len]),
            dy_scale: Span::new(&self.dy_scale[..len]),
        }
    }
}
