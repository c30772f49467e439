//! Maxima of 16-bit floats, taken on their bits. That needs no widening and no rounding, and a register holds twice as many.

use polyop_handle::{DType, Element};

use super::Taps;
use crate::span::{Span, SpanMut};

/// The elements that are taken at once.
pub(crate) const HALVES: usize = 32;

/// Sets each element of `out`, of which there are at least [`HALVES`], to the maximum of those that lie there from every tap.
#[inline(always)]
pub(crate) fn max_of_halves<T: Element>(source: Span<'_, T>, taps: &Taps, out: SpanMut<'_, T>) {
    assert!(size_of::<T>() == 2 && out.len() >= HALVES);
    let minus_infinity: u16 = if T::DTYPE == DType::F16 { 0xfc00 } else { 0xff80 };
    let first = source.pointer(taps.first, taps.end() - taps.first + out.len());
    for index in (0..out.len().div_ceil(HALVES)).map(|step| (step * HALVES).min(out.len() - HALVES)) {
        // As signed integers, positive floats are in order with their NaNs on top, and negative ones in reverse.
        let (mut greatest, mut least, mut unsigned) = ([i16::MIN; HALVES], [i16::MAX; HALVES], [0; HALVES]);
        taps.for_each(
            #[inline(always)]
            |offset| {
                // SAFETY: the run was checked at every tap, and these elements lie in it.
                let bits = unsafe { first.add(index + offset).cast::<[i16; HALVES]>().read() };
                for lane in 0..HALVES {
                    (greatest[lane], least[lane]) =
                        (greatest[lane].max(bits[lane]), least[lane].min(bits[lane]));
                    unsigned[lane] = bits[lane].cast_unsigned().max(unsigned[lane]);
                }
            },
        );
        for lane in 0..HALVES {
            let number = if greatest[lane] >= 0 { greatest[lane] } else { least[lane] };
            greatest[lane] =
                if unsigned[lane] > minus_infinity { unsigned[lane].cast_signed() } else { number };
        }
        // SAFETY: the span has these elements, which are 16 bits each.
        unsafe { out.pointer_mut(index, HALVES).cast::<[i16; HALVES]>().write(greatest) };
    }
}
