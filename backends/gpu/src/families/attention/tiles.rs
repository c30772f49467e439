//! What tiled attention and its gradient share: the choice between tensor cores and FMAs, and their parameters.
//!
//! Both follow FlashAttention-2 (Dao, 2023). A block has a tile of rows of one head, and streams over tiles of columns. The rows are
//! queries and the columns keys, except for the gradients of the keys and values, where they change places.

use polyop_handle::{DType, TensorSpec};
use polyop_ops::attention::AttentionShape;

use super::heads::Heads;
use crate::{LaunchConfig, Machine, Vectorization, kernel::Divisor, parameters};

/// The threads of a block on tensor cores, and of one that multiplies by FMAs.
pub(super) const TENSOR_CORE_THREADS: usize = 128;
pub(super) const FMA_THREADS: usize = 64;

/// The rows and the columns of a tile that is multiplied by FMAs, and the features of a row that are in shared memory at a time.
const FMA_TILE: usize = 32;
const FMA_LANES: usize = 4;

/// The features that tensor cores multiply for a narrow head and for a wide one. Smaller heads are padded with zeros.
const NARROW_HEAD: usize = 64;
const WIDE_HEAD: usize = 128;

/// The elements of one tensor's tile of columns on tensor cores: 64 narrow rows, or 32 wide ones.
const COLUMN_TILE_ELEMENTS: usize = 4096;

parameters! {
    /// The strides of a tensor of B × KV × G × rows × features. The keys and the values have none for the group.
    #[derive(Default)]
    struct HeadStrides {
        sequence: isize,
        kv_head: isize,
        group: isize,
        row: isize,
    }

    /// The blocks count tiles of features fastest, then tiles of rows, and then heads.
    struct TileParams {
        query: HeadStrides,
        key: HeadStrides,
        value: HeadStrides,
        mask: HeadStrides,
        /// The output, or its gradient.
        output: HeadStrides,
        /// The gradient of the queries or of the keys.
        gradient: HeadStrides,
        grad_value: HeadStrides,
        mask_key_stride: isize,
        feature_tiles: Divisor,
        row_tiles: Divisor,
        group: Divisor,
        kv_heads: Divisor,
        queries: usize,
        keys: usize,
        key_features: usize,
        value_features: usize,
        is_causal: bool,
        mask_is_boolean: bool,
    }
}

impl From<&TensorSpec> for HeadStrides {
    fn from(tensor: &TensorSpec) -> Self {
        match *tensor.strides() {
            [sequence, kv_head, group, row, _] => Self { sequence, kv_head, group, row },
            [sequence, kv_head, row, _] => Self { sequence, kv_head, group: 0, row },
            _ => unreachable!("its rank was checked"),
        }
    }
}

impl TileParams {
    /// Without tiles or gradients yet.
    pub(super) fn new(shape: &AttentionShape, is_causal: bool, mask_is_boolean: bool) -> Self {
        Self {
            query: (&shape.query).into(),
            key: (&shape.key).into(),
            value: (&shape.value).into(),
            mask: shape.mask.as_ref().map(HeadStrides::from).unwrap_or_default(),
            output: (&shape.out).into(),
            gradient: HeadStrides::default(),
            grad_value: HeadStrides::default(),
            mask_key_stride: shape.mask.map_or(0, |mask| mask.strides()[4]),
            feature_tiles: Divisor(1),
            row_tiles: Divisor(1),
            group: Divisor(shape.group),
            kv_heads: Divisor(shape.kv_heads),
            queries: shape.queries,
            keys: shape.keys,
            key_features: shape.key_features,
            value_features: shape.value_features,
            is_causal,
            mask_is_boolean,
        }
    }
}

/// What multiplies the tiles.
#[derive(Clone, Copy)]
pub(super) enum Multiplier {
    TensorCores { vectorization: Vectorization, has_wide_heads: bool },
    Fma(Vectorization),
}

/// The work of one launch, and what its kernel's blocks take of it.
pub(super) struct Pass {
    /// The heads that have blocks of their own, and the rows and the result's features of each.
    pub heads: usize,
    pub rows: usize,
    pub features: usize,
    /// The columns that each block streams over, and how many products it forms with each tile of them.
    pub columns: usize,
    pub products: usize,
    /// On tensor cores, the rows of a block, and how many tensors it keeps those of.
    pub tensor_core_rows: usize,
    pub kept_tensors: usize,
    /// With FMAs, the features that a block accumulates.
    pub fma_features: usize,
}

impl Multiplier {
    /// Tensor cores for 16-bit heads of up to 128 features, and otherwise FMAs. Both need rows of whole vectors.
    pub(super) fn choose(heads: &Heads) -> Option<Self> {
        let features = heads.shape.key_features.max(heads.shape.value_features);
        let on_tensor_cores =
            heads.vectors().find(|&it| Self::suits_tensor_cores(&heads.machine, it) && features <= WIDE_HEAD);
        on_tensor_cores
            .map(|vectorization| Self::TensorCores { vectorization, has_wide_heads: features > NARROW_HEAD })
            .or_else(|| heads.vectors().find(|it| it.lanes == FMA_LANES).map(Self::Fma))
    }

    fn suits_tensor_cores(machine: &Machine, vectorization: Vectorization) -> bool {
        machine.has_tensor_cores && vectorization.dtype != DType::F32 && machine.is_longest(vectorization)
    }

    /// All that [`Self::choose`] can give.
    pub(super) fn all(machine: &Machine) -> Vec<Self> {
        let on_tensor_cores = machine.float_vectors().filter(|&it| Self::suits_tensor_cores(machine, it));
        let on_tensor_cores = on_tensor_cores.flat_map(|vectorization| {
            [false, true].map(|has_wide_heads| Self::TensorCores { vectorization, has_wide_heads })
        });
        on_tensor_cores
            .chain(machine.float_vectors().filter(|it| it.lanes == FMA_LANES).map(Self::Fma))
            .collect()
    }

    /// The grid of `pass`, and `params` with its tiles. It is `None` if a thread's loops would be too long for the device.
    pub(super) fn cover(
        self,
        pass: &Pass,
        params: TileParams,
        machine: &Machine,
    ) -> Option<(LaunchConfig, TileParams)> {
        let (threads, rows, feature_tiles, shared_bytes) = match self {
            Self::TensorCores { vectorization, has_wide_heads } => {
                let kept = pass.kept_tensors
                    * pass.tensor_core_rows
                    * if has_wide_heads { WIDE_HEAD } else { NARROW_HEAD };
                // Two tensors are streamed, each through two stages.
                let elements = kept + 4 * COLUMN_TILE_ELEMENTS;
                (
                    TENSOR_CORE_THREADS,
                    pass.tensor_core_rows,
                    1,
                    elements * vectorization.dtype.size_in_bytes(),
                )
            }
            Self::Fma(_) => (FMA_THREADS, FMA_TILE, pass.features.div_ceil(pass.fma_features), 0),
        };
        let (row_tiles, features) =
            (pass.rows.div_ceil(rows), params.key_features.max(params.value_features));
        // For each product of two 32 × 32 tiles, a thread loops over its 8 steps and over the 4 rows that it loads of each.
        let tile_products =
            (pass.columns.div_ceil(FMA_TILE) * pass.products).saturating_mul(features.div_ceil(FMA_TILE));
        let config = LaunchConfig::new(pass.heads * row_tiles * feature_tiles, threads)
            .with_operations_per_thread(tile_products.saturating_mul(rows * FMA_TILE * FMA_TILE / threads));
        let params =
            TileParams { feature_tiles: Divisor(feature_tiles), row_tiles: Divisor(row_tiles), ..params };
        (tile_products <= machine.max_iterations / 30)
            .then_some((LaunchConfig { shared_bytes, ..config }, params))
    }
}
