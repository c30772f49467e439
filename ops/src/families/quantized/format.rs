//! GGUF's block formats: their sizes, and the definition of their values.
//!
//! A row of a weight is a sequence of blocks. A block holds small integers, called codes, and the scales that they share:
//!
//! | format | values | bytes, in order | value |
//! |---|---|---|---|
//! | `q4_0` | 32 | d, 16 of nibbles | `d·(q − 8)` |
//! | `q4_1` | 32 | d, m, 16 of nibbles | `d·q + m` |
//! | `q5_0` | 32 | d, 4 of fifth bits, 16 of nibbles | `d·(q − 16)` |
//! | `q5_1` | 32 | d, m, 4 of fifth bits, 16 of nibbles | `d·q + m` |
//! | `q8_0` | 32 | d, 32 of signed codes | `d·q` |
//! | `q4_k` | 256 | d, dmin, 12 of scales and minima, 128 of nibbles | `d·scale·q − dmin·minimum` |
//! | `q5_k` | 256 | d, dmin, 12 of scales and minima, 32 of fifth bits, 128 of nibbles | likewise |
//! | `q6_k` | 256 | 128 of nibbles, 64 of upper bit pairs, 16 signed scales, d | `d·scale·(q − 32)` |
//! | `mxfp4` | 32 | an exponent e, 16 of nibbles | `2^(e − 127)` times the nibble as an E2M1 float |
//!
//! d, m and dmin are f16. In the formats of 32 values, the low nibbles are the first 16 codes, and the high nibbles the rest.

use polyop_handle::{DType, Result, ensure, f16};

use crate::{Choice, Operand};

/// The neighbouring values that are decoded together. Every block has a whole number of such groups.
pub const GROUP: usize = 32;

crate::choice! {
    /// How a row of quantized weights is stored, by the name that GGUF gives the type.
    #[allow(non_camel_case_types, reason = "these are GGUF's names")]
    pub enum QuantFormat {
        /// 32 values of 4 bits with a scale, in 18 bytes.
        Q4_0 = "q4_0",
        /// 32 values of 4 bits with a scale and an offset, in 20 bytes.
        Q4_1 = "q4_1",
        /// 32 values of 5 bits with a scale, in 22 bytes.
        Q5_0 = "q5_0",
        /// 32 values of 5 bits with a scale and an offset, in 24 bytes.
        Q5_1 = "q5_1",
        /// 32 values of 8 bits with a scale, in 34 bytes.
        Q8_0 = "q8_0",
        /// 256 values of 4 bits with a scale and an offset for every 32, in 144 bytes.
        Q4_K = "q4_k",
        /// 256 values of 5 bits with a scale and an offset for every 32, in 176 bytes.
        Q5_K = "q5_k",
        /// 256 values of 6 bits with a scale for every 16, in 210 bytes.
        Q6_K = "q6_k",
        /// 32 floats of 4 bits with a power of two as their scale, in 17 bytes.
        Mxfp4 = "mxfp4",
    }
}

fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// The 32 nibbles of 16 bytes: first the low ones, and then the high ones.
fn nibbles(bytes: &[u8]) -> [u8; GROUP] {
    let bytes = &bytes[..16];
    std::array::from_fn(|at| bytes[at % 16] >> (at / 16 * 4) & 15)
}

/// Likewise, after 4 bytes that hold the fifth bit of each code.
fn five_bit_codes(bytes: &[u8]) -> [u8; GROUP] {
    let low = nibbles(&bytes[4..]);
    std::array::from_fn(|at| low[at] | (bytes[at / 8] >> (at % 8) & 1) << 4)
}

/// The 6-bit scale and minimum of one of the 8 groups of a `q4_k` or `q5_k` block. Those of the last four groups are
/// a nibble each, with their upper two bits in the bytes of the first four.
fn scale_and_minimum(packed: &[u8], group: usize) -> [u8; 2] {
    match group {
        0..4 => [packed[group] & 63, packed[group + 4] & 63],
        _ => [
            packed[group + 4] & 15 | packed[group - 4] >> 6 << 4,
            packed[group + 4] >> 4 | packed[group] >> 6 << 4,
        ],
    }
}

impl QuantFormat {
    /// Twice the values of E2M1, which makes them integers.
    #[doc(hidden)]
    pub const DOUBLED_E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

    /// How many values a block holds.
    pub const fn block_len(self) -> usize {
        if matches!(self, Self::Q4_K | Self::Q5_K | Self::Q6_K) { 256 } else { 32 }
    }

    /// How many bytes a block takes.
    pub const fn block_size_in_bytes(self) -> usize {
        match self {
            Self::Q4_0 => 18,
            Self::Q4_1 => 20,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q8_0 => 34,
            Self::Q4_K => 144,
            Self::Q5_K => 176,
            Self::Q6_K => 210,
            Self::Mxfp4 => 17,
        }
    }

    /// The scale that goes with [`Self::DOUBLED_E2M1`]: `2^(exponent − 128)`.
    #[doc(hidden)]
    pub fn mxfp4_scale(exponent: u8) -> f32 {
        f32::from_bits(if exponent < 2 { 0x0020_0000 << exponent } else { u32::from(exponent - 1) << 23 })
    }

    /// Validates a weight whose last dimension is the bytes of a row, and gives the values of a row.
    pub(super) fn row_len(self, weight: &Operand) -> Result<usize> {
        weight.check_dtype(&[DType::U8])?;
        ensure!(weight.rank() > 0, weight.name(), "is a scalar, but must have rows of bytes");
        let (bytes, block) = (weight.shape()[weight.rank() - 1], self.block_size_in_bytes());
        ensure!(
            bytes.is_multiple_of(block),
            weight.name(),
            "has rows of {bytes} bytes, which are no whole number of {}'s blocks of {block} bytes",
            self.name()
        );
        Ok((bytes / block).saturating_mul(self.block_len()))
    }

    /// Fills `values` from as many whole `blocks`. Every product is exact in f32, so a value is rounded at most once.
    #[doc(hidden)]
    pub fn decode(self, blocks: &[u8], values: &mut [f32]) {
        let blocks = blocks.chunks_exact(self.block_size_in_bytes());
        for (block, values) in blocks.zip(values.chunks_exact_mut(self.block_len())) {
            for (group, values) in values.as_chunks_mut().0.iter_mut().enumerate() {
                *values = self.decode_group(block, group);
            }
        }
    }

    fn decode_group(self, block: &[u8], group: usize) -> [f32; GROUP] {
        let centered = |codes: [u8; GROUP], zero: f32| {
            let scale = half_at(block, 0);
            codes.map(|code| scale * (f32::from(code) - zero))
        };
        let affine =
            |codes: [u8; GROUP], scale: f32, offset: f32| codes.map(|code| scale * f32::from(code) + offset);
        match self {
            Self::Q4_0 => centered(nibbles(&block[2..]), 8.0),
            Self::Q5_0 => centered(five_bit_codes(&block[2..]), 16.0),
            Self::Q8_0 => centered(std::array::from_fn(|at| block[2 + at] ^ 0x80), 128.0),
            Self::Q4_1 => affine(nibbles(&block[4..]), half_at(block, 0), half_at(block, 2)),
            Self::Q5_1 => affine(five_bit_codes(&block[4..]), half_at(block, 0), half_at(block, 2)),
            Self::Mxfp4 => {
                let scale = Self::mxfp4_scale(block[0]);
                nibbles(&block[1..]).map(|code| scale * f32::from(Self::DOUBLED_E2M1[usize::from(code)]))
            }
            // Two groups share 32 bytes of nibbles, and all eight share the 32 bytes of fifth bits.
            Self::Q4_K | Self::Q5_K => {
                let low = &block[block.len() - 128 + group / 2 * GROUP..][..GROUP];
                let fifth = |at: usize| if self == Self::Q5_K { block[16 + at] >> group & 1 } else { 0 };
                let codes = std::array::from_fn(|at| low[at] >> (group % 2 * 4) & 15 | fifth(at) << 4);
                let [scale, minimum] = scale_and_minimum(&block[4..16], group).map(f32::from);
                affine(codes, half_at(block, 0) * scale, -half_at(block, 2) * minimum)
            }
            // Four groups share 64 bytes of nibbles and 32 bytes of bit pairs.
            Self::Q6_K => {
                let low = &block[group / 4 * 64 + group % 2 * GROUP..][..GROUP];
                let high = &block[128 + group / 4 * GROUP..][..GROUP];
                let scale_of = |half: usize| f32::from(block[192 + 2 * group + half].cast_signed());
                let scales = [0, 1].map(|half| half_at(block, 208) * scale_of(half));
                std::array::from_fn(|at| {
                    let code = low[at] >> (group % 4 / 2 * 4) & 15 | (high[at] >> (group % 4 * 2) & 3) << 4;
                    scales[at / 16] * (f32::from(code) - 32.0)
                })
            }
        }
    }

    /// All values of a weight's `bytes`, for the references.
    pub(super) fn values(self, bytes: &[u8]) -> Vec<f64> {
        let mut values = vec![0.0; bytes.len() / self.block_size_in_bytes() * self.block_len()];
        self.decode(bytes, &mut values);
        values.into_iter().map(f64::from).collect()
    }
}
