//! Windows that slide along contiguous rows, as in NCHW convolution and pooling.
//!
//! A thread computes one vector of adjacent results. It loads the aligned vectors of the input that lie under them, and one more
//! on each side as the halo. Each tap is then a shift within its registers.

use std::ops::RangeInclusive;

use crate::parameters;

/// Where a tap may lie, relative to the input's pixel that is `stride` times the result's. The kernels have the same bounds.
const TAP_OFFSETS: RangeInclusive<isize> = -3..=3;

parameters! {
    /// The `taps` of a window are adjacent, and the first has the offset `first`. A row of the input has `width` pixels.
    #[derive(Default)]
    struct RowWindow {
        first: isize,
        taps: usize,
        width: usize,
    }
}

impl RowWindow {
    /// Whether the kernels take `results` such windows that are `stride` apart, in vectors of `lanes`.
    pub(crate) fn fits(&self, stride: usize, results: usize, lanes: usize) -> bool {
        let last = self.first + self.taps as isize - 1;
        let is_near = self.taps > 0 && TAP_OFFSETS.contains(&self.first) && TAP_OFFSETS.contains(&last);
        is_near
            && (1..=2).contains(&stride)
            && self.width.is_multiple_of(lanes)
            && results.is_multiple_of(lanes)
    }
}
