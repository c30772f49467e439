//! The declarations of the GEMM kernels. They share one parameter struct, which is a `Product` flattened into modes.

use polyop_ops::Activation;

use crate::{
    kernel,
    kernel::{Divisor, codes},
    parameters,
    patterns::{Teams, row_windows::RowWindow},
};

parameters! {
    /// A mode, as in CuTe: a size, with a stride in each tensor. If A's spatial `axis` is padded, a step along the mode also moves
    /// `step` pixels along that, which adds `pixel` to the packed coordinates.
    struct GemmMode {
        size: Divisor,
        a: isize,
        b: isize,
        out: isize,
        bias: isize,
        residual: isize,
        axis: usize,
        step: isize,
        pixel: isize,
    }

    /// An offset in each tensor, and the pixel of A, both as coordinates and packed. A pixel outside the input is padding.
    struct Position {
        a: isize,
        b: isize,
        out: isize,
        bias: isize,
        residual: isize,
        z: isize,
        y: isize,
        x: isize,
        pixel: isize,
    }

    /// The size of A's spatial dimensions.
    ///
    /// So that one test checks them all, the coordinates along the padded ones are also packed into bit fields of one word, as in
    /// SWAR. The highest bit of each field is a guard bit, which is added to the coordinate, and so is set unless that is negative.
    /// A pixel is inside the input if all `guards` are set, and subtracting the `packed` sizes clears them all.
    struct Bounds {
        z: usize,
        y: usize,
        x: usize,
        packed: usize,
        guards: usize,
    }

    /// Each list of modes starts with the fastest, and is padded with modes of size 1.
    struct GemmParams {
        /// The batch. For the kernels with a thread for each result, the batch, M and N together.
        outer_modes: [GemmMode; 8],
        m_modes: [GemmMode; 4],
        k_modes: [GemmMode; 4],
        n_mode: GemmMode,
        origin: Position,
        bounds: Bounds,
        m: usize,
        k: usize,
        /// The elements of the output: batch × M × N.
        results: Divisor,
        m_tiles: Divisor,
        n_tiles: Divisor,
        /// Split-K: the number of splits, and the length of each.
        splits: Divisor,
        split_length: usize,
        /// The tiles of all matrices, once for each split.
        tiles: usize,
        /// The direction in which adjacent threads access each tensor, chosen so that they coalesce.
        a_is_k_major: bool,
        b_is_k_major: bool,
        out_is_m_major: bool,
        /// For `gemv`, the threads that share a tile.
        teams: Teams,
        /// For `depthwise_rows`, the taps along a row, which are no mode of K, and their stride in B.
        window: RowWindow,
        tap_stride: isize,
    }
}

codes! {
    /// The tile of the output that a block of `pipelined_gemm` has.
    enum BlockTile as "TILE" {
        /// 128 × 128.
        Large = "128x128",
        /// 128 × 64.
        Medium = "128x64",
        /// 64 × 64.
        Small = "64x64",
    }
}

/// The kernels have the same arguments: `out = activation(alpha·A·B + bias + beta·residual)`, where an absent A is all ones. Each
/// says how it reads A and B.
macro_rules! gemm_kernels {
    ($($(#[$doc:meta])+ $name:ident($A:ty, $B:ty) $({ $($options:tt)+ })?,)+) => {
        kernel! {$(
            $(#[$doc])+
            mod $name in products {
                params: GemmParams,
                $(options { $($options)+ })?
                tensors {
                    a: Option<In<$A>>,
                    b: Option<In<$B>>,
                    bias: Option<In<Elements>>,
                    residual: Option<In<Elements>>,
                    out: Out<Elements>,
                    /// With split-K, the sums as splits × results.
                    partials: Out<Reals>,
                }
                scalars { activation: Activation, alpha: f64, beta: f64, }
            }
        )+}
    };
}

gemm_kernels! {
    /// An implicit GEMM that loads vectors, some K tiles ahead of its multiplications. A block has one tile of the output.
    pipelined_gemm(Vectors, Vectors) {
        tile: BlockTile,
        a_is_k_major: bool,
        b_is_k_major: bool,
        /// Whether K has several modes or A is padded, as in a convolution.
        gathers: bool,
        uses_tensor_cores: bool,
    },
    /// A product with few rows, which is bound by reading B. A team of threads has a few columns of one row or of four.
    gemv(Vectors, Vectors) { has_four_rows: bool, b_is_k_major: bool, },
    /// A product in which A, like B, varies along N. A thread has one vector along N in each of four rows.
    depthwise(Vectors, Vectors) {
        /// Whether a step along K's fastest mode moves through A as one along M does.
        slides: bool,
    },
    /// NCHW depthwise convolution, whose N is the output's width. A thread has one vector along it in each of four rows.
    depthwise_rows(Vectors, Elements) { has_stride_2: bool, },
    /// An implicit GEMM for any layout, which gathers single elements into shared memory. A block has one tile of the output.
    tiled_gemm(Elements, Elements),
    /// A thread for each result and each split of K, for thin products in any layout.
    direct_gemm(Elements, Elements),
    /// Sums the splits in order and applies the epilogue, with a thread for each result.
    merge_split_k(Elements, Elements),
}
