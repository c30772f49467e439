//! The epilogue of the 8-bit kernels: from an i32 sum to a saturated byte.

use polyop_handle::{DType, Result};
use polyop_ops::quantized::integer_conv;

use super::weights::Packing;
use crate::{
    any_tensor::AnyTensor,
    partition::input_slice,
    simd::{Arithmetic, IntVector, MAX_LANES, Vector},
    span::{Span, SpanMut},
};

/// What each filter needs, in tables that are padded to whole panels.
pub(super) struct Requantizer<'a> {
    /// `bias − za·Σ w + K·za·zw`, from which a sum starts.
    starts: &'a [i32],
    /// `zw`, for the signed weights that were packed.
    weight_zeros: &'a [i32],
    multipliers: &'a [f32],
    /// Whether any `zw` is not 0, so that the sums of the input are needed.
    pub has_weight_zeros: bool,
    out_zero: i32,
    /// The lowest result, less the zero point.
    lowest: f32,
}

/// The constants of one panel.
#[derive(Clone, Copy)]
pub(super) struct PanelEpilogue<I: IntVector> {
    pub start: I,
    pub weight_zeros: I,
    multipliers: I::Floats,
    bounds: [I::Floats; 2],
    out_zero: I,
}

impl<'a> Requantizer<'a> {
    /// The words that [`Self::new`] needs for its `tables`.
    pub(super) fn table_len(packing: &Packing) -> usize {
        (packing.matrices * packing.panels()).saturating_mul(3 * packing.lanes).next_multiple_of(MAX_LANES)
    }

    #[inline(always)]
    pub(super) fn new<I: IntVector>(
        operands: &integer_conv::Operands<'_>,
        input_zero: i32,
        (packing, weights): (&Packing, &[i32]),
        tables: &'a mut [i32],
    ) -> Result<Self> {
        let (&Packing { matrices, columns, .. }, lanes) = (packing, I::LANES);
        let padded = packing.panels() * lanes;
        tables.fill(0);
        let (starts, tables) = tables.split_at_mut(matrices * padded);
        let (weight_zeros, multipliers) = tables.split_at_mut(matrices * padded);
        let multipliers: &mut [f32] = bytemuck::cast_slice_mut(multipliers);

        let (zeros, strides) =
            (AnyTensor::of(operands.weight_zero_point), operands.weight_zero_point.strides());
        let flip = if zeros.dtype == DType::U8 { 0x80 } else { 0 };
        let column_stride = strides[usize::from(packing.k_per_lane != 1)];
        let (given, bias) = (operands.multipliers.as_slice::<f32>()?, input_slice::<i32>(&operands.bias)?);
        for matrix in 0..matrices {
            let (theirs, ours) =
                (matrix * columns..(matrix + 1) * columns, matrix * padded..matrix * padded + columns);
            multipliers[ours.clone()].copy_from_slice(&given[theirs.clone()]);
            bias.iter().for_each(|bias| starts[ours.clone()].copy_from_slice(&bias[theirs.clone()]));
            let (bytes, first) = (zeros.span::<u8>(), zeros.index(matrix as isize * strides[0]));
            let signed = |byte: u8| i32::from((byte ^ flip).cast_signed());
            let to = SpanMut::new(&mut weight_zeros[ours]);
            match column_stride {
                0 => to.fill(signed(bytes.get(first))),
                1 => to.update_from(bytes.slice(first, columns), |_, byte| signed(byte)),
                _ => (0..columns).for_each(|at| {
                    to.set(at, signed(bytes.get(first.wrapping_add_signed(at as isize * column_stride))))
                }),
            }
        }
        for ((starts, zeros), panel) in starts
            .chunks_exact_mut(lanes)
            .zip(weight_zeros.chunks_exact(lanes))
            .zip(weights.chunks(packing.panel_len()))
        {
            for ((start, zero), sum) in starts.iter_mut().zip(zeros).zip(&panel[..lanes]) {
                let centered_sum = sum.wrapping_sub(zero.wrapping_mul(packing.k as i32));
                *start = start.wrapping_sub(input_zero.wrapping_mul(centered_sum));
            }
        }

        let out_zero = AnyTensor::of(operands.out_zero_point).get::<i32>(0);
        let lowest = if operands.out.dtype() == DType::U8 { 0 } else { -128 };
        let has_weight_zeros = weight_zeros.iter().fold(0, |bits, zero| bits | zero) != 0;
        Ok(Self {
            starts,
            weight_zeros,
            multipliers,
            has_weight_zeros,
            out_zero,
            lowest: (lowest - out_zero) as f32,
        })
    }

    /// Panels are counted through all matrices.
    #[inline(always)]
    pub(super) fn epilogue<I: IntVector>(&self, panel: usize) -> PanelEpilogue<I> {
        let [starts, zeros] = [self.starts, self.weight_zeros]
            .map(|table| Span::new(table).pointer(panel * I::LANES, I::LANES));
        // SAFETY: both tables have a vector there.
        let (start, weight_zeros) = unsafe { (I::read(starts), I::read(zeros)) };
        PanelEpilogue {
            start,
            weight_zeros,
            multipliers: I::Floats::load(Span::new(self.multipliers), panel * I::LANES),
            bounds: [I::Floats::splat(self.lowest), I::Floats::splat(self.lowest + 255.0)],
            out_zero: I::splat(self.out_zero),
        }
    }
}

impl<I: IntVector> PanelEpilogue<I> {
    /// Writes the results of the first `count` lanes of `sums`.
    ///
    /// # Safety
    /// So many bytes must be writable, or one for each lane if that is fewer.
    #[inline(always)]
    pub(super) unsafe fn store(self, sums: I, to: *mut u8, count: usize) {
        let ([lowest, highest], scaled) = (self.bounds, sums.to_floats() * self.multipliers);
        let results = I::round(scaled.clamp_min(lowest).clamp_max(highest)).add(self.out_zero);
        // SAFETY: the caller's promise.
        unsafe {
            if count >= I::LANES { results.write_bytes(to) } else { results.write_first_bytes(to, count) }
        }
    }
}
