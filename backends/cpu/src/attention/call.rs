//! What the tasks of one attention call share, and the pieces of the online softmax that both kernels use.

use std::ops::Range;

use polyop_handle::{Element, TensorSpec};
use polyop_ops::attention::{AttentionShape, PageTables};

use crate::{
    any_tensor::AnyTensor,
    matrix::{MatrixMut, Shape, TensorRows},
    simd::{Lane, Store, Vector, math::splat},
    span::{Extent, SharedMut, Span, SpanMut, start_of},
    threads::Team,
};

/// The multiply-adds that are worth a task.
pub(super) const TASK_FMAS: usize = 1 << 16;

/// With more queries to a head than this, the tiled kernel is quicker than the one for decoding.
pub(super) const MAX_DECODED_QUERIES: usize = 4;

/// One head of the query.
#[derive(Clone, Copy)]
pub(super) struct QueryHead {
    pub sequence: usize,
    pub kv_head: usize,
    /// Which of the heads that share that KV head it is.
    pub member: usize,
}

/// `T` is the type of the keys and values, and `S` the accumulator's.
pub(super) struct AttentionCall<'a, T, S> {
    pub team: Team,
    pub shape: &'a AttentionShape,
    pub query: AnyTensor<'a>,
    pub key: Extent<'a, T>,
    pub value: Extent<'a, T>,
    pub mask: Extent<'a, S>,
    pub pages: Option<PageTables<'a>>,
    pub out: AnyTensor<'a>,
    /// One for each query, in the order of the output, if training needs it.
    pub logsumexp: Option<SharedMut<'a, S>>,
    pub scale: f64,
    pub is_causal: bool,
    pub mask_is_boolean: bool,
}

/// The matrix that the last two dimensions of a tensor are, at these leading indices.
pub(super) fn matrix_at<'a, T: Element>(
    tensor: &Extent<'a, T>,
    spec: &TensorSpec,
    indices: &[usize],
) -> TensorRows<'a, T> {
    let (stride, len) = (spec.strides()[indices.len()], spec.shape()[indices.len() + 1]);
    TensorRows { tensor: tensor.span(), first: start_of(spec, indices), stride, len }
}

impl<'a, T: Element, S: Lane> AttentionCall<'a, T, S> {
    /// The new tokens of `sequence`, if those of several are packed along the first dimension.
    pub(super) fn packed_tokens(&self, sequence: usize) -> Option<Range<usize>> {
        self.pages.filter(|pages| pages.query_starts.is_some()).map(|pages| pages.tokens(sequence))
    }

    /// The offset of a query's row in the query or the result, which has `spec`. Queries are counted within their sequence.
    fn row_offset(&self, spec: &TensorSpec, head: QueryHead, query: usize) -> isize {
        let (outer, query) = self
            .packed_tokens(head.sequence)
            .map_or((head.sequence, query), |tokens| (tokens.start + query, 0));
        [outer, head.kv_head, head.member, query]
            .iter()
            .zip(spec.strides())
            .map(|(&index, stride)| index as isize * stride)
            .sum()
    }

    /// Some queries of a head times the scale, as a padded matrix in `scratch`.
    pub(super) fn scaled_queries<'b, V: Vector<Scalar = S>>(
        &self,
        head: QueryHead,
        queries: Range<usize>,
        scratch: SpanMut<'b, S>,
    ) -> MatrixMut<'b, S> {
        let shape = Shape::new(queries.len(), self.shape.key_features);
        let matrix = MatrixMut::new(scratch, shape.columns);
        for (row, query) in queries.enumerate().filter(|_| shape.columns > 0) {
            self.query.load::<V>(
                self.row_offset(&self.shape.query, head, query),
                1,
                matrix.row(row).slice(0, shape.columns),
            );
        }
        V::vectorize(
            #[inline(always)]
            move || {
                matrix.update::<V>(
                    shape,
                    #[inline(always)]
                    |_, _, query| query * splat(self.scale),
                )
            },
        );
        matrix
    }

    /// In a paged cache, `sequence` counts blocks.
    pub(super) fn keys(&self, sequence: usize, kv_head: usize) -> TensorRows<'a, T> {
        matrix_at(&self.key, &self.shape.key, &[sequence, kv_head])
    }

    pub(super) fn values(&self, sequence: usize, kv_head: usize) -> TensorRows<'a, T> {
        matrix_at(&self.value, &self.shape.value, &[sequence, kv_head])
    }

    /// Copies the mask of one query from `first_key` on, if there is a mask.
    pub(super) fn read_mask(&self, head: QueryHead, query: usize, first_key: usize, to: SpanMut<'_, S>) {
        if let Some(spec) = &self.shape.mask {
            let start = start_of(spec, &[head.sequence, head.kv_head, head.member, query, first_key]);
            to.gather_from(self.mask.span(), start, spec.strides()[4]);
        }
    }

    /// The result of one query, for a call whose tensors have the accumulator's dtype.
    ///
    /// # Safety
    /// No other task may have that query.
    pub(super) unsafe fn result(&self, head: QueryHead, query: usize) -> SpanMut<'a, S> {
        let start = self.out.index(self.row_offset(&self.shape.out, head, query));
        // SAFETY: the caller's promise.
        unsafe { self.out.claim() }.span_mut().slice(start, self.shape.out.shape()[4])
    }

    /// Converts the start of `values` into the result of one query.
    ///
    /// # Safety
    /// No other task may have that query.
    pub(super) unsafe fn store_result<V: Vector<Scalar = S>>(
        &self,
        head: QueryHead,
        query: usize,
        values: Span<'_, S>,
    ) {
        let (offset, values) =
            (self.row_offset(&self.shape.out, head, query), values.slice(0, self.shape.value_features));
        // SAFETY: the caller's promise.
        unsafe { self.out.claim() }.store::<V>(offset, 1, values, Store::Cached);
    }
}

/// A boolean mask adds −∞ where it is 0, so that a score that is NaN stays NaN, as in PyTorch.
#[inline(always)]
pub(super) fn masked<V: Vector>(score: V, mask: V, is_boolean: bool) -> V {
    score + if is_boolean { V::zero().if_less(mask, V::zero(), splat(f64::NEG_INFINITY)) } else { mask }
}

/// The shift that is subtracted from scores before `exp`: their maximum, or 0 while all are masked, since −∞ − −∞ would be NaN.
#[inline(always)]
pub(super) fn softmax_shift<V: Vector>(max: V) -> V {
    max.if_at_most(splat(f64::NEG_INFINITY), V::zero(), max)
}
