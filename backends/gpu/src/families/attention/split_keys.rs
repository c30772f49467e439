//! Attention for few queries, as in Flash-Decoding: a block has some queries of one KV head, and one split of the keys.
//!
//! The keys are split so that the device is full. Each split then leaves its unnormalized output, its maximum and its sum of
//! exponentials in the workspace, and a second kernel merges them. `decode_attention` loads vectors, and shares them among the heads
//! of a group. `attention` takes one query at a time, in any layout and with any number of features.

use polyop_handle::{DType, Error, Result};
use polyop_ops::{
    Context,
    attention::{AttentionShape, fused_attention},
};

use super::heads::Heads;
use crate::{
    Gpu, Kernel, Launch, LaunchConfig, Machine, Variant, Vectorization, kernel,
    kernel::{Divisor, THREADS},
    parameters,
};

/// The keys that a block scores at a time, which is also the number of its threads.
const KEY_TILE: usize = 64;

/// The features of the output that a block accumulates. In `attention`, a longer row takes several blocks.
const FEATURE_TILE: usize = 4 * KEY_TILE;

/// The queries of a block of `decode_attention`: four, or eight if they leave room in shared memory.
const ROWS: usize = 4;
const MAX_QUERY_ELEMENTS: usize = 1024;

/// The fewest keys in a split that only serves to fill the device, and the most such splits.
const MIN_SPLIT_KEYS: usize = 2 * KEY_TILE;
const MAX_FILLING_SPLITS: usize = 256;

parameters! {
    /// One of the four axes that the queries are counted along, with its stride in three tensors.
    struct QueryAxis {
        size: Divisor,
        query: isize,
        out: isize,
        mask: isize,
    }

    /// The strides of the keys or of the values. Without paging, each sequence is one page.
    struct CacheStrides {
        page: isize,
        head: isize,
        slot: isize,
        feature: isize,
    }

    /// The sizes and strides of a `FusedAttention`.
    struct AttentionParams {
        /// The query's position in its sequence, which is the fastest axis.
        position: QueryAxis,
        /// Its head among those that share one KV head.
        group: QueryAxis,
        kv_head: QueryAxis,
        sequence: QueryAxis,
        key: CacheStrides,
        value: CacheStrides,
        mask_key_stride: isize,
        /// The elements of the output.
        elements: usize,
        /// The most keys that a query has.
        keys: usize,
        /// How many of its last keys it sees. Without a sliding window that is `keys`.
        window: usize,
        key_features: usize,
        value_features: Divisor,
        /// The blocks that share a split of one KV head's keys: `attention` has one for each tile of a query's features, and
        /// `decode_attention` one for each tile of queries.
        tiles: Divisor,
        splits: Divisor,
        /// The pages of the cache, the keys in each, and the length of a sequence's row in `tables`.
        pages: usize,
        page_size: Divisor,
        pages_per_sequence: usize,
        is_paged: bool,
        is_causal: bool,
        mask_is_boolean: bool,
    }
}

/// Both kernels have the same arguments. With one split they write `out`. With several they write `partials`, which is queries ×
/// splits × (the features, the maximum, the sum).
macro_rules! splitting_kernels {
    ($($(#[$doc:meta])+ $name:ident($Rows:ty, $Cache:ty) { $($options:tt)* },)+) => {
        kernel! {$(
            $(#[$doc])+
            mod $name in attention {
                params: AttentionParams,
                options {
                    $($options)*
                    /// The dtype of the keys and the values.
                    cast_dtype: DType,
                }
                tensors {
                    query: In<$Rows>,
                    key: In<$Cache>,
                    value: In<$Cache>,
                    mask: Option<In<Reals>>,
                    tables: Option<In<Indices>>,
                    lengths: Option<In<Indices>>,
                    out: Out<$Rows>,
                    partials: Out<Reals>,
                }
                scalars { scale: f64, }
            }
        )+}
    };
}

splitting_kernels! {
    /// A block has one query.
    attention(Elements, CastElements) {},
    /// A block has four queries or eight.
    decode_attention(Vectors, CastVectors) { has_eight_rows: bool, },
}

kernel! {
    /// Merges the splits, with a thread for each element of `out`.
    mod merge_key_splits in attention {
        params: AttentionParams,
        tensors { partials: In<Reals>, out: Out<Elements>, }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let with_caches = |vectorization: Vectorization| {
        let narrow = [DType::F16, DType::BF16].into_iter().filter(move |_| vectorization.dtype == DType::F32);
        narrow.chain([vectorization.dtype]).map(move |cast_dtype| (vectorization, cast_dtype))
    };
    let general = machine.scalar_vectorizations().flat_map(with_caches);
    let general =
        general.map(|(vectorization, cast_dtype)| attention::Kernel { vectorization, cast_dtype }.variant());
    let decoding = machine.float_vectors().filter(|&it| machine.is_longest(it)).flat_map(with_caches);
    let decoding = decoding.flat_map(|(vectorization, cast_dtype)| {
        [false, true].map(|has_eight_rows| {
            decode_attention::Kernel { vectorization, has_eight_rows, cast_dtype }.variant()
        })
    });
    let merging = machine
        .scalar_vectorizations()
        .map(|vectorization| merge_key_splits::Kernel { vectorization }.variant());
    general.chain(decoding).map(|variant| Variant { threads: KEY_TILE, ..variant }).chain(merging).collect()
}

enum Main<G: Gpu> {
    General(Launch<G, attention::Kernel>),
    Decoding(Launch<G, decode_attention::Kernel>),
}

pub(super) struct SplitKeys<G: Gpu> {
    main: Main<G>,
    merge: Option<Launch<G, merge_key_splits::Kernel>>,
    pub workspace: usize,
}

fn params(
    problem: &fused_attention::Problem,
    shape: &AttentionShape,
    tiles: usize,
    splits: usize,
) -> AttentionParams {
    let mask_stride = |dim: usize| shape.mask.map_or(0, |mask| mask.strides()[dim]);
    let [sequence, kv_head, group, position] = std::array::from_fn(|dim| QueryAxis {
        size: Divisor(shape.out.shape()[dim]),
        query: shape.query.strides()[dim],
        out: shape.out.strides()[dim],
        mask: mask_stride(dim),
    });
    let [key, value] = [shape.key, shape.value].map(|cache| {
        let &[page, head, slot, feature] = cache.strides() else { unreachable!("its rank was checked") };
        CacheStrides { page, head, slot, feature }
    });
    let &[pages, _, page_size, _] = shape.key.shape() else { unreachable!("its rank was checked") };
    AttentionParams {
        position,
        group,
        kv_head,
        sequence,
        key,
        value,
        mask_key_stride: mask_stride(4),
        elements: shape.out.len(),
        keys: shape.keys,
        window: if problem.window == 0 { shape.keys } else { shape.keys.min(problem.window as usize) },
        key_features: shape.key_features,
        value_features: Divisor(shape.value_features),
        tiles: Divisor(tiles),
        splits: Divisor(splits),
        pages,
        page_size: Divisor(page_size),
        pages_per_sequence: shape.max_blocks.unwrap_or(0),
        is_paged: shape.max_blocks.is_some(),
        is_causal: problem.is_causal,
        mask_is_boolean: problem.mask_is_boolean,
    }
}

/// `decode_attention`, if the rows are vectors and a block can hold them.
fn decoding_kernel(heads: &Heads) -> Option<decode_attention::Kernel> {
    let AttentionShape { group, queries, key_features, value_features, .. } = heads.shape;
    let vectorization = heads.vectors().next()?;
    let has_eight_rows = group * queries > ROWS && 2 * ROWS * key_features <= MAX_QUERY_ELEMENTS;
    let fits = ROWS * key_features <= MAX_QUERY_ELEMENTS && value_features <= FEATURE_TILE;
    (fits && heads.machine.is_longest(vectorization)).then_some(decode_attention::Kernel {
        vectorization,
        has_eight_rows,
        cast_dtype: heads.shape.key.dtype(),
    })
}

impl<G: Gpu> SplitKeys<G> {
    pub(super) fn new(problem: &fused_attention::Problem, heads: &Heads) -> Result<Self> {
        let Heads { shape, machine, .. } = *heads;
        let AttentionShape { out, keys, key_features, value_features, .. } = shape;
        let (device, queries, decoding) = (out.device(), shape.rows(), decoding_kernel(heads));
        let rows = decoding.map_or(1, |kernel| if kernel.has_eight_rows { 2 * ROWS } else { ROWS });
        let (tiles, blocks_per_split) = match decoding {
            Some(_) => {
                let tiles = (shape.group * shape.queries).div_ceil(rows);
                (tiles, shape.batch * shape.kv_heads * tiles)
            }
            None => (value_features.div_ceil(FEATURE_TILE), queries * value_features.div_ceil(FEATURE_TILE)),
        };

        // For each tile, a thread loops over a key's features, and a few times over the tile.
        let max_tiles = machine.max_iterations / (key_features + 8 * KEY_TILE) / 2;
        let needed = keys.div_ceil(max_tiles.saturating_mul(KEY_TILE).max(1));
        let filling = machine.resident_blocks * THREADS / KEY_TILE / blocks_per_split;
        let splits = filling.min(keys / MIN_SPLIT_KEYS).min(MAX_FILLING_SPLITS).max(needed).max(1);
        let partials =
            if splits > 1 { queries.saturating_mul(splits).saturating_mul(value_features + 2) } else { 0 };
        let workspace = partials.saturating_mul(out.dtype().accumulator().size_in_bytes());
        if max_tiles == 0 || splits > machine.max_iterations / 16 || workspace > machine.max_tensor_bytes {
            let complaint = format_args!(
                "has {keys} rows of {key_features} features for {queries} queries, which is more than {device} can sum"
            );
            return Err(Error::unsupported(problem.key.name(), complaint));
        }

        let blocks = blocks_per_split * splits;
        let vectorization =
            machine.vectorization(out.dtype(), 1, heads.index_bound.max(partials).max(blocks))?;
        let params = params(problem, &shape, tiles, splits);
        let multiplications =
            keys.div_ceil(splits * KEY_TILE).saturating_mul(rows * (key_features + value_features));
        let config = LaunchConfig::new(blocks, KEY_TILE).with_operations_per_thread(multiplications);
        let main = match decoding {
            Some(kernel) => Main::Decoding(Launch::with_config(device, kernel, config, &params)?),
            None => Main::General(Launch::with_config(
                device,
                attention::Kernel { vectorization, cast_dtype: shape.key.dtype() },
                config,
                &params,
            )?),
        };
        let merge = || {
            Launch::new(
                device,
                merge_key_splits::Kernel { vectorization },
                out.len().div_ceil(THREADS),
                &params,
            )
        };
        Ok(Self { main, merge: (splits > 1).then(merge).transpose()?, workspace })
    }

    pub(super) fn run(&self, operands: fused_attention::Operands<'_>, context: Context<'_>) -> Result<()> {
        let fused_attention::Operands { query, key, value, mask, tables, lengths, scale, ref out, .. } =
            operands;
        let (stream, out, partials) = (context.stream, out.view(), context.workspace.view());
        match &self.main {
            Main::General(launch) => launch.run(
                stream,
                &attention::Arguments { query, key, value, mask, tables, lengths, out, partials, scale },
            )?,
            Main::Decoding(launch) => launch.run(
                stream,
                &decode_attention::Arguments {
                    query,
                    key,
                    value,
                    mask,
                    tables,
                    lengths,
                    out,
                    partials,
                    scale,
                },
            )?,
        }
        self.merge
            .iter()
            .try_for_each(|merge| merge.run(stream, &merge_key_splits::Arguments { partials, out }))
    }
}
