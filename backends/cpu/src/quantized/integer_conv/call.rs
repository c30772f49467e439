//! What the tasks of one 8-bit convolution share.

use polyop_handle::Layout;
use polyop_ops::quantized::IntegerConvShape;

use super::{requantize::Requantizer, weights::Packing};
use crate::{
    any_tensor::AnyTensor,
    span::{Span, SpanMut},
    threads::Team,
};

pub(super) struct ConvCall<'a> {
    pub team: Team,
    pub shape: IntegerConvShape,
    pub input: AnyTensor<'a>,
    pub input_layout: Layout,
    /// What each byte of the input is XORed with, to make it signed or unsigned as the kernel takes it.
    pub flip: u8,
    /// The input's zero point, after that.
    pub padding: u8,
    pub packing: Packing,
    pub weights: &'a [i32],
    pub requantizer: Requantizer<'a>,
    pub out: AnyTensor<'a>,
    pub out_layout: Layout,
}

impl ConvCall<'_> {
    /// Fills `to` with neighbouring bytes of the input from `offset` on, as the kernel takes them.
    #[inline(always)]
    pub(super) fn copy_input(&self, offset: isize, to: SpanMut<'_, u8>) {
        let from = self.input.span().slice(self.input.index(offset), to.len());
        match to.len() {
            64.. => copy_in_chunks::<64>(from, to, self.flip),
            16.. => copy_in_chunks::<16>(from, to, self.flip),
            4.. => copy_in_chunks::<4>(from, to, self.flip),
            _ => copy_in_chunks::<1>(from, to, self.flip),
        }
    }
}

/// Copies at least `N` bytes, with the last chunk overlapping the one before. Most runs are so short that calling `memcpy` costs more.
#[inline(always)]
fn copy_in_chunks<const N: usize>(from: Span<'_, u8>, to: SpanMut<'_, u8>, flip: u8) {
    let Some(last) = to.len().checked_sub(N) else { return };
    let (from, to, mut at) = (from.pointer(0, to.len()), to.pointer_mut(0, to.len()), 0);
    loop {
        // SAFETY: `at` is at most `last`, so both spans have `N` bytes there.
        unsafe {
            let mut chunk = from.add(at).cast::<[u8; N]>().read();
            chunk.iter_mut().for_each(|byte| *byte ^= flip);
            to.add(at).cast::<[u8; N]>().write(chunk);
        }
        if at == last {
            return;
        }
        at = last.min(at.wrapping_add(N));
    }
}

/// The strides of an N × G × C × D × H × W tensor along N, D, H and W.
pub(super) fn pixel_strides(layout: &Layout) -> [isize; 4] {
    [0, 3, 4, 5].map(|dim| layout.strides()[dim])
}
