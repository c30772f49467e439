//! The dot products of rounded inputs with block weights. Vectors lie along N, and 4 codes of the input are broadcast at a time.
//!
//! ```text
//! for each group of 32 along K
//!     dots[m][n] = −zero·Σ input codes
//!     for each of its 8 words: dots[m][n] += weight codes[n] · broadcast(input codes[m])
//!     sums[m][n] += dots[m][n] · input scale[m] · weight scale[n]         in f32, with the offset's term if there is one
//! ```
//!
//! [`gemv`] decodes the weights in registers, for one row. [`microkernel`] reads them decoded from the L1, for MR rows × 2 vectors.

use std::sync::atomic::{Ordering, compiler_fence};

use polyop_ops::{
    Choice,
    quantized::{GROUP, QuantFormat},
};

use super::{
    activations::InputGroup,
    panels::{Coding, Terms, WeightGroup, decode, packed_block_bytes},
};
use crate::{
    caches::LINE_BYTES,
    matrix::MatrixMut,
    simd::{Arithmetic, IntVector, Vector},
    span::{SpanMut, prefetch},
};

/// The panels, and so the vectors, across a register tile.
pub(super) const NR_PANELS: usize = 2;

/// How far ahead of itself a GEMV prefetches.
const PREFETCH_BYTES: usize = 2048;

const TERMS: [Terms; 4] = [Terms::Scale, Terms::Offset, Terms::TwoScales, Terms::Signed];

/// Adds the products of one group to `sums`.
#[inline(always)]
fn add_group<I: IntVector, const M: usize, const N: usize>(
    terms: Terms,
    sums: &mut [[I::Floats; N]; M],
    inputs: [&InputGroup; M],
    weights: &[WeightGroup<I>; N],
) {
    let parts = if terms == Terms::TwoScales { 2 } else { 1 };
    for part in 0..parts {
        let mut dots = [[I::splat(0); N]; M];
        for m in 0..M {
            dots[m] = [I::splat(if part == 0 { inputs[m].start } else { inputs[m].second }); N];
        }
        for word in part * GROUP / 4 / parts..(part + 1) * GROUP / 4 / parts {
            for m in 0..M {
                let x = I::splat(inputs[m].codes[word]);
                for n in 0..N {
                    let w = weights[n].codes[word];
                    dots[m][n] = match terms {
                        // The weight's sign moves to the input. These products are large, so each pair is widened at once.
                        Terms::Signed => dots[m][n]
                            .add(I::splat(0).dot_bytes(w.with_signs_of(w), x.with_signs_of(w)).total()),
                        _ => dots[m][n].dot_bytes(w, x),
                    };
                }
            }
            if M > 1 {
                // Without this, the compiler loads the operands of several words ahead and spills them.
                compiler_fence(Ordering::SeqCst);
            }
        }
        for m in 0..M {
            for n in 0..N {
                let dots = if terms == Terms::Signed { dots[m][n] } else { dots[m][n].total() };
                let scale = I::Floats::splat(inputs[m].scale)
                    * if part == 0 { weights[n].scale } else { weights[n].second };
                sums[m][n] = dots.to_floats().mul_add(scale, sums[m][n]);
                if terms == Terms::Offset {
                    let input_sum = I::Floats::splat(f32::from_bits(inputs[m].second.cast_unsigned()));
                    sums[m][n] = input_sum.mul_add(weights[n].second, sums[m][n]);
                }
            }
        }
    }
}

/// The kernels that are compiled for each format.
pub(super) struct FormatKernels<I: IntVector> {
    pub gemv: fn(&[InputGroup], &[u8], SpanMut<'_, f32>),
    pub unpack: fn(&[u8], &mut Decoded<I>, usize),
    pub microkernel: Microkernel<I>,
}

/// For each group along K, the weights of the panels of a register tile.
type Decoded<I> = [[WeightGroup<I>; NR_PANELS]];

type Microkernel<I> = fn(&[&[InputGroup]; MAX_MR], &Decoded<I>, MatrixMut<'_, f32>, *const u8);

pub(super) const MAX_MR: usize = 6;

/// The rows of a register tile. Its integer and its float sums take 24 of 32 registers. Of 16, the integer ones take 8.
pub(super) const fn mr<I: IntVector>() -> usize {
    if I::HAS_32_REGISTERS { MAX_MR } else { 4 }
}

impl<I: IntVector> FormatKernels<I> {
    pub(super) fn of(format: QuantFormat) -> Self {
        fn with_terms<I: IntVector, const INDEX: usize>() -> Microkernel<I> {
            if const { mr::<I>() == MAX_MR } {
                microkernel::<I, MAX_MR, INDEX>
            } else {
                microkernel::<I, 4, INDEX>
            }
        }
        let microkernel = match Coding::of(format, I::DOT).terms {
            Terms::Offset => with_terms::<I, 1>(),
            Terms::TwoScales => with_terms::<I, 2>(),
            Terms::Signed if const { matches!(Coding::of(QuantFormat::Q8_0, I::DOT).terms, Terms::Signed) } => {
                with_terms::<I, 3>()
            }
            _ => with_terms::<I, 0>(),
        };
        macro_rules! by_index {
            ($($index:literal)+) => {
                match format as usize {
                    $($index => Self { gemv: gemv::<I, $index>, unpack: unpack::<I, $index>, microkernel },)+
                    _ => unreachable!("every format is listed"),
                }
            };
        }
        by_index!(0 1 2 3 4 5 6 7 8)
    }
}

/// Calls `visit` with the index and the weights of each of the first `groups` groups of `panel`.
#[inline(always)]
fn for_each_group<I: IntVector>(
    format: QuantFormat,
    panel: &[u8],
    groups: usize,
    mut visit: impl FnMut(usize, WeightGroup<I>),
) {
    let (per_block, block_bytes) = (format.block_len() / GROUP, I::LANES * packed_block_bytes(format));
    let group_bytes = block_bytes / per_block;
    for (index, block) in panel.chunks_exact(block_bytes).take(groups / per_block).enumerate() {
        for group in 0..per_block {
            for line in 0..group_bytes.div_ceil(LINE_BYTES) {
                prefetch(
                    block.as_ptr().wrapping_add(PREFETCH_BYTES + group * group_bytes + line * LINE_BYTES),
                );
            }
            // SAFETY: it is a whole block, which has this group.
            visit(index * per_block + group, unsafe { decode(format, block.as_ptr(), group) });
        }
    }
}

/// Adds the product of one row of the input with a whole `panel` to the vector at the start of `sums`.
fn gemv<I: IntVector, const FORMAT: usize>(input: &[InputGroup], panel: &[u8], sums: SpanMut<'_, f32>) {
    I::vectorize(
        #[inline(always)]
        move || {
            let terms = const { Coding::of(QuantFormat::ALL[FORMAT], I::DOT).terms };
            let mut vector = [[I::Floats::load(*sums, 0)]];
            for_each_group::<I>(
                const { QuantFormat::ALL[FORMAT] },
                panel,
                input.len(),
                #[inline(always)]
                |group, weights| add_group::<I, 1, 1>(terms, &mut vector, [&input[group]], &[weights]),
            );
            vector[0][0].store(sums, 0);
        },
    );
}

/// Decodes the start of `panel` into one `side` of each of `groups`.
fn unpack<I: IntVector, const FORMAT: usize>(panel: &[u8], groups: &mut Decoded<I>, side: usize) {
    I::vectorize(
        #[inline(always)]
        move || {
            for_each_group::<I>(
                const { QuantFormat::ALL[FORMAT] },
                panel,
                groups.len(),
                #[inline(always)]
                |group, weights| groups[group][side] = weights,
            );
        },
    );
}

/// Adds the product of `M` rows of the input with the decoded `weights` to `sums`. It prefetches one line from `ahead` on for each group.
fn microkernel<I: IntVector, const M: usize, const TERMS_INDEX: usize>(
    inputs: &[&[InputGroup]; MAX_MR],
    weights: &Decoded<I>,
    sums: MatrixMut<'_, f32>,
    ahead: *const u8,
) {
    I::vectorize(
        #[inline(always)]
        move || {
            let inputs: [_; M] = std::array::from_fn(|m| &inputs[m][..weights.len()]);
            let mut tile = [[I::Floats::zero(); NR_PANELS]; M];
            for (group, weights) in weights.iter().enumerate() {
                prefetch(ahead.wrapping_add(group.wrapping_mul(LINE_BYTES)));
                add_group(
                    const { TERMS[TERMS_INDEX] },
                    &mut tile,
                    std::array::from_fn(|m| &inputs[m][group]),
                    weights,
                );
            }
            for (m, row) in tile.iter().enumerate() {
                for (n, &vector) in row.iter().enumerate() {
                    let at = m * sums.pitch + n * I::LANES;
                    (I::Floats::load(*sums.data, at) + vector).store(sums.data, at);
                }
            }
        },
    );
}
