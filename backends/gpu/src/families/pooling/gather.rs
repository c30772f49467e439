//! How threads share the work of `pool`.
//!
//! An item is one pixel of the result in a vector of channels: adjacent ones in NHWC, and planes apart in NCHW. Its lanes have the
//! same sources, so the index arithmetic is paid once and their loads are in flight together. A thread has an item to itself
//! unless the sources are many. Then a team shares them, and if need be several blocks do, as splits that a second kernel merges.

use num_integer::gcd;
use polyop_handle::{Error, Result, Stream, TensorSpec, View};
use polyop_ops::pooling::{Axis, Geometry, PoolingAlgorithm};

use super::kernels::{
    MergeWindowParams, PoolAxis, PoolParams, PoolStrides, Reduction, merge_window_splits, merging, pool,
};
use crate::{
    Gpu, Launch, LaunchConfig, Machine,
    kernel::{Divisor, THREADS},
    patterns::Teams,
};

/// The most sources that a thread takes, which bounds its rounding error and the length of its loops.
const MAX_SOURCES_PER_THREAD: usize = 256;

/// The fewest sources that a thread of a team takes, to pay for the team's reduction.
const MIN_SOURCES_PER_THREAD: usize = 4;

/// Up to this many sources, a 3×3×3 window, a team would cost more than it gains.
const FEW_SOURCES: usize = 27;

/// The most splits of an item, since one thread merges them in turn.
const MAX_SPLITS: usize = 1024;

/// The index arithmetic of an item is some 250 instructions, which is all that an H100 can issue for each 25 bytes that it
/// loads. So where there are threads to spare, each takes its pixel in up to this many images.
const MAX_IMAGES_PER_ITEM: usize = 8;

/// The NHWC teams that are interleaved: with 16-byte vectors, they read one cache line together.
const INTERLEAVED_TEAMS: usize = 8;

/// The axes in their cheapest form: adaptive windows of one size become sliding ones, and axes that one window covers are joined.
fn simplified(geometry: &Geometry) -> [Axis; 3] {
    let mut axes = geometry.axes.map(|axis| match axis.adaptive && axis.input.is_multiple_of(axis.output) {
        true => Axis::tiled(axis.output, axis.input / axis.output),
        false => axis,
    });
    let is_global = |axis: &Axis| {
        !axis.adaptive
            && (axis.output, axis.kernel, axis.begin) == (1, axis.input, 0)
            && axis.span() == axis.input
    };
    for _ in 0..2 {
        let [depth, height, width] = axes;
        if is_global(&height) && is_global(&width) {
            axes = [Axis::tiled(1, 1), depth, Axis::tiled(1, height.input * width.input)];
        }
    }
    axes
}

/// The most sources that a result has along `axis`.
fn sources_along(axis: &Axis, reduction: Reduction) -> usize {
    match (reduction.is_gradient(), axis.adaptive) {
        (false, false) => axis.kernel.min(axis.input.div_ceil(axis.dilation)),
        (false, true) => axis.span().min(axis.input),
        (true, false) => axis.kernel.div_ceil(axis.stride / gcd(axis.stride, axis.dilation)).min(axis.output),
        (true, true) => (axis.output / axis.input + 2).min(axis.output.max(1)),
    }
}

/// The kernel's axes, with the `threads` that share an item dealt out among them, the innermost axis first.
fn pool_axes(axes: [Axis; 3], sources: [usize; 3], threads: usize) -> [PoolAxis; 3] {
    let mut bits_left = threads.ilog2();
    let mut innermost_first = [2, 1, 0].map(|index| {
        let (axis, rank_bits) = (axes[index], sources[index].next_power_of_two().ilog2().min(bits_left));
        bits_left -= rank_bits;
        let common = gcd(axis.stride, axis.dilation);
        PoolAxis {
            input: Divisor(axis.input),
            output: Divisor(axis.output),
            windows: axis.output,
            adaptive: axis.adaptive,
            kernel: axis.kernel,
            stride: Divisor(axis.stride),
            dilation: Divisor(axis.dilation),
            padding_begin: axis.begin,
            last_padded_taps: if axis.adaptive { 0 } else { axis.window(axis.output - 1).padded_taps },
            window_step: Divisor(axis.dilation / common),
            tap_period: (axis.stride / common).min(axis.kernel),
            rank_bits: rank_bits as usize,
        }
    });
    innermost_first.reverse();
    innermost_first
}

/// The divisor of every window, if they all have the same.
pub(super) fn common_divisor(geometry: &Geometry, axes: &[Axis; 3]) -> Option<f64> {
    let along = |axis: &Axis| {
        // Only the windows at the ends can be clipped.
        let is_full = |index| geometry.count(&axis.window(index)) == axis.kernel;
        (!axis.adaptive && is_full(0) && is_full(axis.output - 1)).then_some(axis.kernel as f64)
    };
    geometry.divisor.map(|divisor| divisor as f64).or_else(|| axes.iter().map(along).product())
}

/// The teams of a block, and how many splits an item has. `items_per_pixel` items are adjacent in memory.
fn teams_and_splits(
    machine: &Machine,
    sources: [usize; 3],
    items: usize,
    items_per_pixel: usize,
) -> (Teams, usize) {
    let ([.., row], count) = (sources, sources.iter().product::<usize>());
    if count <= FEW_SOURCES {
        return (Teams::contiguous(1), 1);
    }
    let filling = (machine.resident_blocks * THREADS).div_ceil(items);
    // In NCHW, a team reads a row of the window in one coalesced load, where single threads would each touch a cache line.
    let coalescing = if items_per_pixel == 1 { row.min(32) } else { 1 };
    let worthwhile = 1 << (count / MIN_SOURCES_PER_THREAD).ilog2();
    let size = filling.max(coalescing).min(worthwhile).max(count.div_ceil(MAX_SOURCES_PER_THREAD));
    let teams = Teams::interleaved(items_per_pixel.min(INTERLEAVED_TEAMS), size);
    // A second launch pays only for long loops.
    let per_thread = count.div_ceil(teams.size());
    let splits = filling.div_ceil(teams.size()).min(per_thread / (8 * MIN_SOURCES_PER_THREAD));
    (teams, splits.max(per_thread.div_ceil(MAX_SOURCES_PER_THREAD)).next_power_of_two().min(MAX_SPLITS))
}

pub(super) struct Gather<G: Gpu> {
    pool: Launch<G, pool::Kernel>,
    merge: Option<Launch<G, merge_window_splits::Kernel>>,
    partial_value_bytes: usize,
    partial_index_bytes: usize,
    /// One over the divisor of an average, or 0 where each window has its own.
    scale: f64,
}

/// The tensors of a [`Gather`], as [`pool`] describes them.
pub(super) struct GatherTensors<'a> {
    pub source: View<'a>,
    pub argmax: Option<View<'a>>,
    pub result: Option<View<'a>>,
    pub indices: Option<View<'a>>,
}

impl<G: Gpu> Gather<G> {
    /// `input` is the pooled tensor, in NCHW or NHWC.
    pub(super) fn new(
        machine: &Machine,
        reduction: Reduction,
        geometry: &Geometry,
        input: &TensorSpec,
    ) -> Result<Self> {
        let (axes, planes) = (simplified(geometry), geometry.batch * geometry.channels);
        let (source_plane, result_plane) = match reduction.is_gradient() {
            true => (geometry.output_plane(), geometry.input_plane()),
            false => (geometry.input_plane(), geometry.output_plane()),
        };
        let results = planes * result_plane;
        let is_nhwc = geometry.channels > 1 && !input.is_contiguous();
        let channels = if is_nhwc { geometry.channels } else { planes };

        // An adaptive window's bounds need input × output. A kernel without 64 bits computes that by long multiplication.
        let adaptive = axes.iter().filter(|axis| axis.adaptive && machine.has_64_bits);
        let product =
            adaptive.map(|axis| (axis.input + 1).saturating_mul(axis.output + 1)).max().unwrap_or(0);
        if isize::try_from(product).is_err() {
            return Err(Error::unsupported("output_size", "times the input's size is too large for a GPU"));
        }
        let index_bound = product.max(planes * source_plane).max(results);
        let mut vectorization = machine.vectorization(input.dtype(), channels, index_bound)?;
        vectorization.vector_access &= is_nhwc;
        let (lanes, sources) = (vectorization.lanes, axes.map(|axis| sources_along(&axis, reduction)));
        let (vectors, items_per_pixel) = (results / lanes, if is_nhwc { channels / lanes } else { 1 });
        let (teams, splits) = teams_and_splits(machine, sources, vectors, items_per_pixel);

        let images = vectors / (items_per_pixel * result_plane);
        let spare =
            if teams.size() * splits == 1 { vectors / (2 * machine.resident_blocks * THREADS) } else { 1 };
        let images_per_item = images.div_ceil(images.div_ceil(spare.clamp(1, MAX_IMAGES_PER_ITEM)));
        let items = images.div_ceil(images_per_item) * items_per_pixel * result_plane;
        let blocks_per_split = items.div_ceil(teams.per_block());

        let strides = |plane| PoolStrides {
            image: plane * items_per_pixel * lanes,
            lane: if is_nhwc { 1 } else { plane },
        };
        let params = PoolParams {
            teams,
            axes: pool_axes(axes, sources, teams.size() * splits),
            source: strides(source_plane),
            result: strides(result_plane),
            pixel_stride: if is_nhwc { channels } else { 1 },
            items,
            items_per_pixel: Divisor(items_per_pixel),
            images,
            images_per_item,
            blocks_per_split: Divisor(blocks_per_split),
            results,
            counts_padding: geometry.algorithm == PoolingAlgorithm::AvgIncludePadding,
        };
        let sources_per_thread = sources.iter().product::<usize>() / (teams.size() * splits);
        let config = LaunchConfig::new(blocks_per_split * splits, THREADS)
            .with_operations_per_thread(sources_per_thread * lanes * images_per_item);
        let device = input.device();
        let merge = || {
            let params = MergeWindowParams { results, splits };
            Launch::new(device, merging(vectorization, reduction), results.div_ceil(THREADS), &params)
        };
        let partial_bytes =
            |size: usize| if splits > 1 { (size * results * splits).next_multiple_of(16) } else { 0 };
        Ok(Self {
            pool: Launch::with_config(device, pool::Kernel { vectorization, reduction }, config, &params)?,
            merge: (splits > 1).then(merge).transpose()?,
            partial_value_bytes: partial_bytes(input.dtype().accumulator().size_in_bytes()),
            partial_index_bytes: if reduction == Reduction::Argmax {
                partial_bytes(size_of::<i64>())
            } else {
                0
            },
            scale: common_divisor(geometry, &axes).map_or(0.0, f64::recip),
        })
    }

    pub(super) fn workspace_size_in_bytes(&self) -> usize {
        self.partial_value_bytes + self.partial_index_bytes
    }

    pub(super) fn run(
        &self,
        stream: Option<&dyn Stream>,
        tensors: GatherTensors<'_>,
        workspace: View<'_>,
    ) -> Result<()> {
        let (GatherTensors { source, argmax, result, indices }, scale) = (tensors, self.scale);
        let Some(merge) = &self.merge else {
            return self.pool.run(
                stream,
                &pool::Arguments { source, argmax, result, indices, partial_values: None, scale },
            );
        };
        let partial_values = workspace.slice(0, 0..self.partial_value_bytes, 1)?;
        let partial_indices =
            workspace.slice(0, self.partial_value_bytes..self.workspace_size_in_bytes(), 1)?;
        let arguments = pool::Arguments {
            source,
            argmax,
            result: None,
            indices: Some(partial_indices),
            partial_values: Some(partial_values),
            scale,
        };
        self.pool.run(stream, &arguments)?;
        merge
            .run(stream, &merge_window_splits::Arguments { partial_values, partial_indices, result, indices })
    }
}
