//! Weights that are packed as a whole before a product starts: into the workspace at each call, or once for a constant.

use std::ops::Range;

use polyop_handle::{DType, Element, bf16, f16};

use super::{
    call::ProductCall,
    planning::Planning,
    tuning::{MAX_PACKING_GROWTH, PACKING_SLACK},
};
use crate::{
    activation::convert_and_store,
    any_tensor::widen,
    blocking::{Blocks, nth_block},
    gemm::{
        interleave_bf16,
        operand::{GemmTensors, Submatrix, TensorMatrix, gather, gather_capacity},
        pack_b,
    },
    matrix::{MatrixMut, Shape},
    scratch::Scratch,
    simd::{MAX_LANES, Store, Vector},
    span::{SharedMut, Span, SpanMut},
};

/// The columns of panels, or the rows of a row-major matrix, that one task packs.
const PACKED_TOGETHER: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PackedIn {
    Workspace,
    Constant,
}

impl PackedIn {
    /// Where `len` packed elements of `matrix` should go, if anywhere. A tensor that is no constant is packed only if `is_reused`.
    pub(super) fn choose(
        planning: &Planning<'_>,
        matrix: &TensorMatrix,
        len: usize,
        is_reused: bool,
    ) -> Option<Self> {
        let spec = planning.spec(matrix.tensor?)?;
        if len == 0 || len > MAX_PACKING_GROWTH * spec.extent().len() + PACKING_SLACK {
            return None;
        }
        if spec.is_constant() { Some(Self::Constant) } else { is_reused.then_some(Self::Workspace) }
    }
}

/// For each product of the batch and each block of K, the panels of all of N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PanelFormat {
    pub nr: usize,
    pub vnni: bool,
    pub k_blocks: Blocks,
    /// The dtype of a 16-bit constant, whose panels stay that narrow. A block of them is widened when a tile needs it.
    pub narrow: Option<DType>,
}

/// The elements that `k` values take along K. In the VNNI layout each holds two.
pub(super) fn packed_k(k: usize, vnni: bool) -> usize {
    if vnni { k.div_ceil(2) } else { k }
}

/// The elements of the panels of `b`, which is N × K.
pub(super) fn panels_len(b: &TensorMatrix, nr: usize, vnni: bool) -> usize {
    b.batch
        .len()
        .saturating_mul(packed_k(b.columns.len(), vnni))
        .saturating_mul(b.rows.len().next_multiple_of(nr))
}

/// The elements of a row-major copy of `matrix`, with room for a vector to be loaded at its end.
pub(super) fn row_major_len(matrix: &TensorMatrix) -> usize {
    matrix.rows.len().saturating_mul(matrix.columns.len()).saturating_add(MAX_LANES)
}

impl PanelFormat {
    /// The elements of the accumulator's type that `len` packed values take.
    pub(super) fn stored_len(&self, len: usize) -> usize {
        if self.narrow.is_some() { len / 2 } else { len }
    }

    /// Fills `to` with narrow packed values, from the one at `offset` on.
    pub(super) fn widen<V: Vector>(&self, packed: &[V::Scalar], offset: usize, to: SpanMut<'_, V::Scalar>) {
        fn values<S: Element, T: Element>(packed: &[S], offset: usize) -> Span<'_, T> {
            Span::new(&bytemuck::cast_slice(packed)[offset..])
        }
        match self.narrow {
            Some(DType::F16) if V::NATIVE => widen::<V, f16>(values(packed, offset), to),
            Some(DType::BF16) if V::NATIVE => widen::<V, bf16>(values(packed, offset), to),
            _ => unreachable!("the panels are not narrow"),
        }
    }

    /// Where the panel that starts at `column` lies, for one block of K of a matrix of `size`, which is K × N.
    pub(super) fn offset(&self, size: Shape, batch: usize, k_block: &Range<usize>, column: usize) -> usize {
        let rows_before = batch * packed_k(size.rows, self.vnni) + packed_k(k_block.start, self.vnni);
        rows_before * size.columns.next_multiple_of(self.nr) + column * packed_k(k_block.len(), self.vnni)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PackedFormat {
    Panels(PanelFormat),
    /// One dense matrix.
    RowMajor,
    /// Packed by that algorithm itself.
    Winograd(WinogradFormat),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WinogradFormat {
    /// The filters of a panel. Of packed weights that is NR, or fewer if that is all of them.
    pub panel_width: usize,
    /// If not, nothing is packed, and the tasks transform the weights a block at a time.
    pub is_transformed: bool,
}

/// What a constant knows a packed form by. The size of the input is no part of it, so problems that differ only in that share one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PackedKey {
    pub matrix: TensorMatrix,
    pub format: PackedFormat,
}

#[derive(Clone, Debug)]
pub(super) struct Prepack {
    pub key: PackedKey,
    pub place: PackedIn,
    /// In elements of the accumulator's type.
    pub len: usize,
}

impl Prepack {
    /// A row-major copy of `matrix`, unless [`PackedIn::choose`] refuses.
    pub(super) fn row_major(planning: &Planning<'_>, matrix: TensorMatrix, is_reused: bool) -> Option<Self> {
        let len = row_major_len(&matrix);
        let place = PackedIn::choose(planning, &matrix, len, is_reused)?;
        Some(Self { key: PackedKey { matrix, format: PackedFormat::RowMajor }, place, len })
    }

    pub(super) fn pack<V: Vector>(&self, call: &ProductCall<'_, V::Scalar>, packed: &mut [V::Scalar]) {
        let matrix = &self.key.matrix;
        match self.key.format {
            PackedFormat::Panels(format) => match format.narrow {
                Some(DType::F16) if V::NATIVE => {
                    pack_panels::<V, f16>(call, matrix, format, bytemuck::cast_slice_mut(packed))
                }
                Some(DType::BF16) if V::NATIVE => {
                    pack_panels::<V, bf16>(call, matrix, format, bytemuck::cast_slice_mut(packed))
                }
                _ => pack_panels::<V, V::Scalar>(call, matrix, format, packed),
            },
            PackedFormat::RowMajor => pack_row_major::<V>(call, matrix, &SharedMut::new(packed)),
            PackedFormat::Winograd(_) => unreachable!("that algorithm transforms its own weights"),
        }
    }
}

/// Copies an NC × KC `block` of Bᵀ into `scratch` as a row-major block of B, with `vnni` in that layout.
pub(super) fn gather_b<'a, V: Vector>(
    tensors: &GemmTensors<'_, V::Scalar>,
    block: Submatrix<'_>,
    vnni: bool,
    scratch: SpanMut<'a, V::Scalar>,
    spare: SpanMut<'_, V::Scalar>,
) -> MatrixMut<'a, V::Scalar> {
    let Shape { rows: nc, columns: kc } = block.shape();
    let b = MatrixMut::new(scratch, nc);
    gather::<V>(tensors, block.transposed(), b, spare);
    let half = packed_k(kc, vnni);
    if V::HAS_BF16_DOT && half < kc {
        let second_half = b.data.slice(half * b.pitch, (kc - half) * b.pitch);
        V::vectorize(
            #[inline(always)]
            move || interleave_bf16(b.data, *second_half),
        );
    }
    b
}

fn pack_panels<V: Vector, T: Element>(
    call: &ProductCall<'_, V::Scalar>,
    b: &TensorMatrix,
    format: PanelFormat,
    packed: &mut [T],
) {
    let packed = SharedMut::new(packed);
    let size = Shape::new(b.columns.len(), b.rows.len());
    let (k_blocks, n_blocks) = (format.k_blocks.count(), size.columns.div_ceil(PACKED_TOGETHER));
    call.team.for_each(b.batch.len() * k_blocks * n_blocks, &|task| {
        let batch = task / n_blocks / k_blocks;
        let k_block = format.k_blocks.get(task / n_blocks % k_blocks);
        let columns = nth_block(size.columns, PACKED_TOGETHER, task % n_blocks);
        let mut scratch = Scratch::take();
        let [block, spare] = scratch
            .spans([Shape::new(k_block.len(), columns.len()).capacity(), gather_capacity(k_block.len())]);
        let source = b.submatrix(batch, columns.clone(), k_block.clone());
        let block = gather_b::<V>(&call.tensors, source, format.vnni, block, spare);
        let shape = Shape::new(packed_k(k_block.len(), format.vnni), columns.len());
        let offset = format.offset(size, batch, &k_block, columns.start);
        // SAFETY: each task has panels of its own.
        let panels =
            unsafe { packed.claim() }.slice(offset, shape.rows * shape.columns.next_multiple_of(format.nr));
        pack_b::<V, T>(block, shape, panels);
    });
}

fn pack_row_major<V: Vector>(
    call: &ProductCall<'_, V::Scalar>,
    matrix: &TensorMatrix,
    packed: &SharedMut<'_, V::Scalar>,
) {
    let size = Shape::new(matrix.rows.len(), matrix.columns.len());
    let column_blocks = size.columns.div_ceil(2 * PACKED_TOGETHER);
    call.team.for_each(size.rows.div_ceil(PACKED_TOGETHER) * column_blocks, &|task| {
        let rows = nth_block(size.rows, PACKED_TOGETHER, task / column_blocks);
        let columns = nth_block(size.columns, 2 * PACKED_TOGETHER, task % column_blocks);
        let mut scratch = Scratch::take();
        let [block, spare] =
            scratch.spans([Shape::new(rows.len(), columns.len()).capacity(), gather_capacity(rows.len())]);
        let block = MatrixMut::new(block, columns.len());
        gather::<V>(&call.tensors, matrix.submatrix(0, rows.clone(), columns.clone()), block, spare);
        for (index, row) in rows.enumerate() {
            // SAFETY: each task has elements of its own.
            let own = unsafe { packed.claim() }.slice(row * size.columns + columns.start, columns.len());
            convert_and_store::<V, V::Scalar>(*block.row(index), own, Store::Cached);
        }
    });
}
