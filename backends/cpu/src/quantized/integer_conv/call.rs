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
    /// `len` neighbouring bytes of the input, from `offset` on.
    #[inline(always)]
    pub(super) fn input_run(&self, offset: isize, len: usize) -> Span<'_, u8> {
        self.input.span().slice(self.input.index(offset), len)
    }

    /// Fills `to` with neighbouring bytes of the input, as the kernel takes them.
    #[inline(always)]
    pub(super) fn copy_input(&self, offset: isize, to: SpanMut<'_, u8>) {
        let (from, flip) = (self.input_run(offset, to.len()), self.flip);
        if flip == 0 { to.copy_from(from) } else { to.update_from(from, |_, byte| byte ^ flip) }
    }
}

/// The strides of an N × G × C × D × H × W tensor along N, D, H and W.
pub(super) fn pixel_strides(layout: &Layout) -> [isize; 4] {
    [0, 3, 4, 5].map(|dim| layout.strides()[dim])
}
