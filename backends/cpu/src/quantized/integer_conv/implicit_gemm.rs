//! The 8-bit implicit GEMM: M runs over the result's pixels, K over taps and channels, and N over filters.
//!
//! ```text
//! in parallel, for each group × MC pixels × NC filters
//!     A: the input in place if there is one tap, and otherwise its im2col copy
//!     for each NR filters, and each strip of MR pixels
//!         sums stay in registers over all of K:  sums[m][n] += broadcast(a[m][k..k + 4]) · b[k..k + 4][n]
//!         requantize and store
//! ```
//!
//! MR × NR is 6 × 4 vectors with 32 registers, and 6 × 2 with 16. AVX2's dot product of bytes saturates, so without VNNI both operands
//! are widened to i16.

use std::sync::atomic::{Ordering, compiler_fence};

use super::{
    call::ConvCall,
    im2col::{Row, prepare_rows},
    requantize::PanelEpilogue,
};
use crate::{
    blocking::{balanced_size, blocks_of, nth_block},
    caches::l2_bytes,
    scratch::Scratch,
    simd::{ByteDot, IntVector, unroll},
    span::{Span, SpanMut, opaque},
};

const MR: usize = 6;

/// The fewest and the most pixels of a tile.
const MIN_MC: usize = 8 * MR;
const MAX_MC: usize = 64 * MR;

const TASKS_PER_THREAD: usize = 2;

pub(super) fn run<I: IntVector>(call: &ConvCall<'_>) {
    let (shape, packing) = (&call.shape, &call.packing);
    let (pixels, panels, nr_panels) =
        (shape.batch * shape.pixels(), packing.panels(), if I::HAS_32_REGISTERS { 4 } else { 2 });
    // A tile of A takes a quarter of the L2. The threads share the pixels if each then still gets enough for the weights that it reads.
    let wanted_tasks = (TASKS_PER_THREAD * call.team.size()).div_ceil(shape.groups);
    let fitting = (l2_bytes() / 4 / (4 * packing.steps()).max(1)).clamp(MIN_MC, MAX_MC);
    let mc = balanced_size(
        pixels,
        fitting.min(pixels.div_ceil(wanted_tasks).max(packing.columns).max(MIN_MC)),
        MR,
    );
    let row_tiles = pixels.div_ceil(mc);
    let nc_panels = panels.div_ceil(wanted_tasks.div_ceil(row_tiles)).next_multiple_of(nr_panels);
    let column_tiles = panels.div_ceil(nc_panels);

    call.team.for_each(shape.groups * column_tiles * row_tiles, &|task| {
        let (group, own_pixels) = (task / row_tiles / column_tiles, nth_block(pixels, mc, task % row_tiles));
        let (mut table, mut copy) = (Scratch::take(), Scratch::take());
        let [rows] = table.arrays::<usize, 1>(3 * own_pixels.len()).map(bytemuck::cast_slice_mut::<_, Row>);
        let a = I::vectorize(
            #[inline(always)]
            || prepare_rows::<I>(call, (group, own_pixels.start), rows, &mut copy),
        );
        // SAFETY: each task has filters of its own for its pixels.
        let out = unsafe { call.out.claim() }.span_mut::<u8>();
        for own in blocks_of(nth_block(panels, nc_panels, task / row_tiles % column_tiles), nr_panels) {
            let (panel, first_column) = (group * panels + own.start, own.start * I::LANES);
            let columns = packing.columns.min(own.end * I::LANES) - first_column;
            let tile = Tile { call, a, out, panel, first_column, columns, steps: packing.steps() };
            match own.len() {
                1 => tile.multiply::<I, 1>(rows),
                3 if const { I::HAS_32_REGISTERS } => tile.multiply::<I, 3>(rows),
                4 if const { I::HAS_32_REGISTERS } => tile.multiply::<I, 4>(rows),
                _ => tile.multiply::<I, 2>(rows),
            }
        }
    });
}

/// Some neighbouring panels, and the memory of the pixels that they are multiplied with.
#[derive(Clone, Copy)]
struct Tile<'a> {
    call: &'a ConvCall<'a>,
    a: Span<'a, u8>,
    out: SpanMut<'a, u8>,
    /// The first panel among those of all groups, its first filter within its group, and the filters of all these panels.
    panel: usize,
    first_column: usize,
    columns: usize,
    /// The vectors of a panel along K.
    steps: usize,
}

impl Tile<'_> {
    /// The loop over the strips, for `N` panels.
    #[inline(never)]
    fn multiply<I: IntVector, const N: usize>(self, rows: &[Row]) {
        let ConvCall { packing, requantizer, weights, .. } = self.call;
        let b = Span::new(weights).pointer(self.panel * packing.panel_len(), N * packing.panel_len());
        I::vectorize(
            #[inline(always)]
            move || {
                let mut panels = [Panel { weights: b, epilogue: requantizer.epilogue::<I>(self.panel) }; N];
                for (n, panel) in panels.iter_mut().enumerate() {
                    *panel = Panel {
                        weights: b.wrapping_add(n * packing.panel_len() + I::LANES),
                        epilogue: requantizer.epilogue(self.panel + n),
                    };
                }
                let (strips, rest) = rows.as_chunks::<MR>();
                // A short strip repeats its last row, which writes the same results again.
                let padded = (rest.len() > 2).then(|| std::array::from_fn(|m| rest[m.min(rest.len() - 1)]));
                for strip in strips.iter().chain(&padded) {
                    self.microkernel::<I, MR, N>(strip, &panels);
                }
                for row in rest.iter().filter(|_| padded.is_none()) {
                    self.microkernel::<I, 1, N>(std::array::from_ref(row), &panels);
                }
            },
        );
    }

    #[inline(always)]
    fn microkernel<I: IntVector, const M: usize, const N: usize>(
        self,
        rows: &[Row; M],
        panels: &[Panel<I>; N],
    ) {
        let steps = self.steps;
        let (mut a_rows, mut sums) = ([self.a.as_ptr(); M], [[I::splat(0); N]; M]);
        for m in 0..M {
            a_rows[m] = opaque(self.a.pointer(rows[m].a, 4 * steps));
            for n in 0..N {
                sums[m][n] = panels[n].epilogue.start;
            }
        }
        for step in 0..steps {
            // SAFETY: the rows and the panels were checked to have so many steps.
            unsafe {
                let mut b = [I::splat(0); N];
                for n in 0..N {
                    b[n] = I::read(panels[n].weights.add(step.wrapping_mul(I::LANES)));
                }
                for m in 0..M {
                    let a = I::splat(a_rows[m].cast::<i32>().add(step).read_unaligned());
                    for n in 0..N {
                        sums[m][n] = if I::DOT == ByteDot::Maddubs {
                            sums[m][n].dot_halves(a, b[n])
                        } else {
                            sums[m][n].dot_bytes(a, b[n])
                        };
                    }
                }
            }
            compiler_fence(Ordering::SeqCst);
        }
        if self.call.requantizer.has_weight_zeros {
            for m in 0..M {
                for n in 0..N {
                    sums[m][n] =
                        sums[m][n].sub(I::splat(rows[m].sum as i32).mul(panels[n].epilogue.weight_zeros));
                }
            }
        }
        assert!(self.columns > (N - 1) * I::LANES);
        unroll::<M>(
            #[inline(always)]
            |m| {
                let out = self.out.pointer_mut(rows[m].out + self.first_column, self.columns);
                for n in 0..N {
                    // Only the last panel can be partial.
                    let count = if n + 1 < N { I::LANES } else { self.columns - n * I::LANES };
                    // SAFETY: the row has so many columns.
                    unsafe { panels[n].epilogue.store(sums[m][n], out.add(n * I::LANES), count) };
                }
            },
        );
    }
}

#[derive(Clone, Copy)]
struct Panel<I: IntVector> {
    /// The vector of its first step along K.
    weights: *const i32,
    epilogue: PanelEpilogue<I>,
}
