//! Transforms the weights into 36 packed matrices of channels × filters for each group, and looks at their signs.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::transforms::{GEMMS, TAPS, Transformed, transform_weights};
use crate::{
    blocking::{blocks_of, nth_block},
    gemm::operand::{TensorMatrix, gather, gather_capacity},
    matrix::{MatrixMut, Shape},
    products::{call::ProductCall, prepack::WinogradFormat},
    scratch::Scratch,
    simd::{Lane, MAX_LANES, Vector},
    span::{SharedMut, SpanMut},
};

/// The channels that are gathered and transformed at a time.
pub(super) const CHANNEL_BLOCK: usize = 32;

/// The weights of one panel of filters.
pub(super) struct Panel<'a, 'b, S> {
    pub call: &'a ProductCall<'b, S>,
    /// Filters × the 9 taps of each channel.
    pub weights: &'a TensorMatrix,
    pub group: usize,
    pub filters: Range<usize>,
}

impl<S: Lane> Panel<'_, '_, S> {
    /// Calls `visit` with a row of filters for each tap of these channels.
    fn with_taps<V: Vector<Scalar = S>>(&self, channels: Range<usize>, visit: impl FnOnce(MatrixMut<'_, S>)) {
        let (mut scratch, shape) = (Scratch::take(), Shape::new(TAPS * channels.len(), self.filters.len()));
        let [taps, spare] = scratch.spans([shape.capacity(), gather_capacity(shape.rows)]);
        let taps = MatrixMut::new(taps, shape.columns);
        let source = self.weights.submatrix(
            self.group,
            self.filters.clone(),
            TAPS * channels.start..TAPS * channels.end,
        );
        gather::<V>(&self.call.tensors, source.transposed(), taps, spare);
        visit(taps);
    }

    pub(super) fn transform<V: Vector<Scalar = S>>(&self, channels: Range<usize>, to: Transformed<'_, S>) {
        let shape = Shape::new(channels.len(), self.filters.len());
        self.with_taps::<V>(channels, |taps| transform_weights::<V>(taps.as_ref(), to, shape));
    }

    /// Whether some filter has weights of one sign only. It reads no further once every filter has shown both signs.
    fn has_filter_of_one_sign<V: Vector<Scalar = S>>(&self) -> bool {
        let (mut scratch, filters) = (Scratch::take(), self.filters.len());
        let [min, max] = scratch.spans([filters.next_multiple_of(V::LANES); 2]);
        min.fill_zeros();
        max.fill_zeros();
        let has_sign = |extremes: SpanMut<'_, S>, filter| extremes.get(filter).to_f64() != 0.0;
        for channels in blocks_of(0..self.weights.columns.len() / TAPS, 4) {
            self.with_taps::<V>(channels.clone(), |taps| {
                update_extremes::<V>(taps, TAPS * channels.len(), min, max)
            });
            if (0..filters).all(|filter| has_sign(min, filter) && has_sign(max, filter)) {
                return false;
            }
        }
        (0..filters).any(|filter| has_sign(min, filter) != has_sign(max, filter))
    }
}

/// Where the transformed weights lie: groups × 36 × panels × channels × the filters of a panel.
#[derive(Clone, Copy, Debug)]
pub(super) struct WeightLayout {
    pub groups: usize,
    pub channels: usize,
    pub filters: usize,
    pub format: WinogradFormat,
}

impl WeightLayout {
    /// The distance between the matrices. The extra cache line keeps their 36 streams out of each other's cache sets.
    pub(super) fn matrix_stride(&self) -> usize {
        self.channels * self.filters.next_multiple_of(self.format.panel_width) + MAX_LANES
    }

    /// The packed elements. If the tasks transform the weights, that is one unused element: an empty packed form would mean that
    /// [`Self::pack`] has refused the weights.
    pub(super) fn len(&self) -> usize {
        if self.format.is_transformed {
            (self.groups * GEMMS).saturating_mul(self.matrix_stride())
        } else {
            1
        }
    }

    /// Where the panel that starts at `filter` lies in the first matrix.
    pub(super) fn offset(&self, group: usize, filter: usize) -> usize {
        group * GEMMS * self.matrix_stride() + filter * self.channels
    }

    /// Transforms `weights` if the format asks for that, and gives whether they suit Winograd's convolution.
    ///
    /// They don't if a filter has weights of one sign only, as a blur has. On data of one sign its results have one sign too, and
    /// programs take their root or logarithm. The transforms subtract, so they would turn exact zeros into small values of either sign.
    pub(super) fn pack<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        weights: &TensorMatrix,
        packed: &mut [V::Scalar],
    ) -> bool {
        let (WinogradFormat { panel_width, is_transformed }, packed) = (self.format, SharedMut::new(packed));
        let panels = self.filters.div_ceil(panel_width);
        let blocks = if is_transformed { self.channels.div_ceil(CHANNEL_BLOCK) } else { 1 };
        let has_one_sign = AtomicBool::new(false);
        call.team.for_each(self.groups * panels * blocks, &|task| {
            let filters = nth_block(self.filters, panel_width, task / blocks % panels);
            let panel = Panel { call, weights, group: task / blocks / panels, filters };
            let channels = nth_block(self.channels, CHANNEL_BLOCK, task % blocks);
            if channels.start == 0 && panel.has_filter_of_one_sign::<V>() {
                has_one_sign.store(true, Relaxed);
            } else if is_transformed {
                // SAFETY: each task has its own channels of one panel, in every matrix.
                let all = MatrixMut { data: unsafe { packed.claim() }, pitch: panel_width };
                let first = all.at(channels.start, self.offset(panel.group, panel.filters.start));
                panel.transform::<V>(channels, Transformed { first, matrix_stride: self.matrix_stride() });
            }
        });
        !has_one_sign.into_inner()
    }
}

/// Takes the first `rows` rows of `taps` into the minimum and the maximum of each filter.
#[inline(never)]
fn update_extremes<V: Vector>(
    taps: MatrixMut<'_, V::Scalar>,
    rows: usize,
    min: SpanMut<'_, V::Scalar>,
    max: SpanMut<'_, V::Scalar>,
) {
    V::vectorize(
        #[inline(always)]
        move || {
            for filter in (0..min.len()).step_by(V::LANES) {
                let (mut low, mut high) = (V::load(*min, filter), V::load(*max, filter));
                for row in 0..rows {
                    let weights = V::load(*taps.row(row), filter);
                    (low, high) = (low.clamp_max(weights), high.clamp_min(weights));
                }
                low.store(min, filter);
                high.store(max, filter);
            }
        },
    );
}
