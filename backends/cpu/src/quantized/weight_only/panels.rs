//! Block weights as the kernels read them: panels in which each vector lane is one row of the weight, and so one column of the result.
//!
//! A panel holds its rows' blocks one after the other along K. Packing only transposes a block's fields, so it takes the same bytes as
//! in the file: first a vector for each 16-bit scale, and then a vector for each 32-bit word of the rest. A word has codes of 4
//! neighbouring values, which is what a dot product of bytes needs. Decoding is then shifts and masks, with no shuffle.

use std::ops::Range;

use polyop_handle::{bf16, f16};
use polyop_ops::quantized::{GROUP, QuantFormat};

use crate::simd::{Arithmetic, ByteDot, IntVector, Vector};

/// What a group of weights has besides its codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Terms {
    /// A weight is `scale·(code − zero)`.
    Scale,
    /// It is `scale·(code − zero) + second`.
    Offset,
    /// As `Scale`, but the last 16 weights have `second` as their scale.
    TwoScales,
    /// It is `scale·code` with a signed code, which `Maddubs` can't multiply as it is.
    Signed,
}

/// How decoded weights are to be understood.
#[derive(Clone, Copy)]
pub(super) struct Coding {
    pub terms: Terms,
    /// It is chosen so that 16 products of `code − zero` with an 8-bit input fit an i16, or with two scales 8. `Maddubs` can then sum a
    /// whole group before it widens.
    pub zero: i32,
}

impl Coding {
    pub(super) const fn of(format: QuantFormat, dot: ByteDot) -> Self {
        let (terms, zero) = match (format, dot) {
            (QuantFormat::Q4_0, _) => (Terms::Scale, 8),
            (QuantFormat::Q5_0, _) => (Terms::Scale, 16),
            (QuantFormat::Mxfp4, _) => (Terms::Scale, 12),
            (QuantFormat::Q4_1 | QuantFormat::Q4_K, _) => (Terms::Offset, 0),
            (QuantFormat::Q5_1 | QuantFormat::Q5_K, _) => (Terms::Offset, 16),
            (QuantFormat::Q6_K, _) => (Terms::TwoScales, 32),
            (_, ByteDot::Vnni) => (Terms::Scale, 128),
            (_, ByteDot::Sdot) => (Terms::Scale, 0),
            (_, ByteDot::Maddubs) => (Terms::Signed, 0),
        };
        Self { terms, zero }
    }
}

/// Where a block has its 16-bit scales, and the bytes that are packed as words.
const fn fields(format: QuantFormat) -> (&'static [usize], Range<usize>) {
    let bytes = format.block_size_in_bytes();
    match format {
        QuantFormat::Q4_0 | QuantFormat::Q5_0 | QuantFormat::Q8_0 => (&[0], 2..bytes),
        QuantFormat::Q6_K => (&[208], 0..208),
        QuantFormat::Mxfp4 => (&[0], 1..bytes),
        _ => (&[0, 2], 4..bytes),
    }
}

/// The packed bytes of one row's block. Only `mxfp4` grows, since its exponent becomes a bf16.
pub(super) const fn packed_block_bytes(format: QuantFormat) -> usize {
    format.block_size_in_bytes().next_multiple_of(2)
}

/// Moves bit `4·word + byte` of the fifth bits of `q5_0` and `q5_1` to bit `word` of that byte, where `q5_k` has them.
fn transposed_fifth_bits(bits: u32) -> u32 {
    // The multiplication spreads a nibble's bits 7 apart, on top of the 1 that they were apart already.
    (0..8).fold(0, |moved, word| moved | (((bits >> (4 * word) & 15) * 0x0020_4081) & 0x0101_0101) << word)
}

/// Packs a row of the weight into one `lane` of a `panel` that has `lanes`.
pub(super) fn pack_row(format: QuantFormat, row: &[u8], lane: usize, lanes: usize, panel: &mut [u8]) {
    let (halves, words) = fields(format);
    let packed_blocks = panel.chunks_exact_mut(lanes * packed_block_bytes(format));
    for (block, packed) in row.chunks_exact(format.block_size_in_bytes()).zip(packed_blocks) {
        let (packed_halves, packed_words) = packed.split_at_mut(2 * lanes * halves.len());
        let (packed_halves, packed_words) = (packed_halves.as_chunks_mut().0, packed_words.as_chunks_mut().0);
        for (index, &at) in halves.iter().enumerate() {
            packed_halves[index * lanes + lane] = match format {
                QuantFormat::Mxfp4 => {
                    ((QuantFormat::mxfp4_scale(block[0]).to_bits() >> 16) as u16).to_le_bytes()
                }
                _ => [block[at], block[at + 1]],
            };
        }
        for (packed, &word) in
            packed_words[lane..].iter_mut().step_by(lanes).zip(block[words.clone()].as_chunks().0)
        {
            *packed = word;
        }
        if matches!(format, QuantFormat::Q5_0 | QuantFormat::Q5_1) {
            packed_words[lane] = transposed_fifth_bits(u32::from_le_bytes(packed_words[lane])).to_le_bytes();
        }
    }
}

/// One group of 32 weights in each lane, decoded as [`Coding::of`] says.
#[derive(Clone, Copy)]
pub(super) struct WeightGroup<I: IntVector> {
    pub codes: [I; GROUP / 4],
    pub scale: I::Floats,
    pub second: I::Floats,
}

/// The fields of a packed block.
#[derive(Clone, Copy)]
struct Fields {
    halves: *const u8,
    words: *const u8,
}

impl Fields {
    /// # Safety
    /// The block must have that field, here and in the other methods.
    #[inline(always)]
    unsafe fn half<I: IntVector>(self, index: usize) -> I::Floats {
        // SAFETY: the caller's promise.
        unsafe { I::Floats::read(self.halves.cast::<f16>().add(index * I::LANES), I::LANES) }
    }

    #[inline(always)]
    unsafe fn word<I: IntVector>(self, index: usize) -> I {
        // SAFETY: the caller's promise.
        unsafe { I::read(self.words.add(index * I::BYTES)) }
    }

    /// The 6-bit scale and minimum of a group of `q4_k` or `q5_k`, which are in the first three words.
    #[inline(always)]
    unsafe fn scale_and_minimum<I: IntVector>(self, group: usize) -> [I; 2] {
        // SAFETY: the caller's promise.
        let (scales, minima, nibbles) = unsafe { (self.word::<I>(0), self.word::<I>(1), self.word::<I>(2)) };
        let shift = 8 * (group % 4);
        let bits = {
            #[inline(always)]
            |word: I, shift: usize, mask: i32| word.shift_right(shift).and(I::splat(mask))
        };
        match group {
            0..4 => [bits(scales, shift, 63), bits(minima, shift, 63)],
            _ => [
                bits(nibbles, shift, 15).or(bits(scales, shift + 2, 0x30)),
                bits(nibbles, shift + 4, 15).or(bits(minima, shift + 2, 0x30)),
            ],
        }
    }
}

/// Decodes one `group` of a packed block. `format` should be a constant, so that only its own code remains.
///
/// # Safety
/// `block` must be a whole packed block of that format, which must have that group.
#[inline(always)]
pub(super) unsafe fn decode<I: IntVector>(
    format: QuantFormat,
    block: *const u8,
    group: usize,
) -> WeightGroup<I> {
    use QuantFormat::*;
    // SAFETY: each format reads only the fields that `fields` gives it.
    unsafe {
        let block = Fields { halves: block, words: block.add(2 * I::LANES * fields(format).0.len()) };
        let mut codes = [I::splat(0); GROUP / 4];
        for (at, codes) in codes.iter_mut().enumerate() {
            let nibbles = {
                #[inline(always)]
                |word: usize, is_high: usize| block.word::<I>(word).bits_of_bytes(4 * is_high, 15)
            };
            let upper_bits = {
                #[inline(always)]
                |word: usize, shift: usize, mask: u8| {
                    block.word::<I>(word).bits_of_bytes(shift, mask).shift_left(4)
                }
            };
            *codes = match format {
                Q4_0 | Q4_1 => nibbles(at % 4, at / 4),
                Q5_0 | Q5_1 => nibbles(1 + at % 4, at / 4).or(upper_bits(0, at, 1)),
                Mxfp4 => nibbles(at % 4, at / 4).look_up_bytes(const { shifted_e2m1() }),
                Q4_K => nibbles(3 + group / 2 * 8 + at, group % 2),
                Q5_K => nibbles(11 + group / 2 * 8 + at, group % 2).or(upper_bits(3 + at, group, 1)),
                Q6_K => nibbles(group / 4 * 16 + group % 2 * 8 + at, group % 4 / 2).or(upper_bits(
                    32 + group / 4 * 8 + at,
                    group % 4 * 2,
                    3,
                )),
                _ if I::DOT == ByteDot::Vnni => {
                    block.word::<I>(at).xor(I::splat(0x8080_8080_u32.cast_signed()))
                }
                _ => block.word(at),
            };
        }
        let (scale, mut second) = match format {
            Q4_1 | Q5_1 => (block.half::<I>(0), block.half::<I>(1)),
            Mxfp4 => (I::Floats::read(block.halves.cast::<bf16>(), I::LANES), I::Floats::zero()),
            Q4_K | Q5_K => {
                let [scale, minimum] = block.scale_and_minimum::<I>(group);
                (
                    block.half::<I>(0) * scale.to_floats(),
                    (I::Floats::zero() - block.half::<I>(1)) * minimum.to_floats(),
                )
            }
            Q6_K => {
                let (scales, sign) = (block.word::<I>(48 + group / 2), I::splat(128));
                let (low, high) = (scales.byte(group % 2 * 2), scales.byte(group % 2 * 2 + 1));
                let factor = block.half::<I>(0);
                (factor * low.xor(sign).sub(sign).to_floats(), factor * high.xor(sign).sub(sign).to_floats())
            }
            _ => (block.half::<I>(0), I::Floats::zero()),
        };
        if matches!(format, Q5_1 | Q5_K) {
            second = scale.mul_add(I::Floats::splat(Coding::of(format, I::DOT).zero as f32), second);
        }
        WeightGroup { codes, scale, second }
    }
}

/// The codes of `mxfp4`, which are unsigned with its zero point added.
const fn shifted_e2m1() -> [u8; 16] {
    let (mut table, mut at) = ([0; 16], 0);
    while at < 16 {
        table[at] =
            (QuantFormat::DOUBLED_E2M1[at] as i32 + Coding::of(QuantFormat::Mxfp4, ByteDot::Vnni).zero) as u8;
        at += 1;
    }
    table
}
