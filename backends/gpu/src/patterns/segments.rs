//! A segmented reduction over a dense tensor, as softmax and the normalizations need it.
//!
//! A segment is the elements that are reduced together, such as a softmax row or a batch norm channel. A long segment is cut
//! into splits, as K is in a split-K GEMM, and each split leaves partial results that are merged in a fixed order.
//!
//! ```text
//! for each split                           blocks
//!   for each segment                       blocks, and the teams of a block
//!     for each vector of the split         the ranks of a team, in batches of UNROLL loads
//! ```
//!
//! A vector's lanes lie within one segment, or, where adjacent elements belong to adjacent segments (NHWC), across segments.

use polyop_handle::{Device, Result, Stream, TensorSpec, View};

use super::Teams;
use crate::{Gpu, Kernel, Launch, Machine, Vectorization, kernel::Divisor, parameters};

/// The vectors that a thread loads before it uses any. The kernels have the same constant.
const UNROLL: usize = 4;

/// What interleaved teams read together: one L2 cache line.
const CACHE_LINE_BYTES: usize = 128;

/// The most vectors that a thread sums. Each batch adds one rounding to its total, so this bounds the error.
const MAX_SUMMED_VECTORS: usize = 16 * UNROLL;

/// The fewest elements in a split, which keeps the partial results a small fraction of the input.
const MIN_SPLIT_ELEMENTS: usize = 256;

/// The most vectors that a thread of an element-wise pass takes: enough to amortize the loads of its scale and shift.
const MAX_MAPPED_VECTORS: usize = 4 * UNROLL;

/// With more splits than this, a whole team merges one segment: latency then costs more than uncoalesced loads do.
const MANY_SPLITS: usize = 64;

parameters! {
    /// The segments of a [`SegmentedShape`] and their splits. Lengths count vectors.
    struct Segments {
        /// The segments of all images.
        count: usize,
        length: usize,
        splits: usize,
        split_length: usize,
        /// The blocks that cover one split of every segment.
        blocks_per_split: Divisor,
        /// The segments of one image.
        width: Divisor,
        /// The contiguous vectors of a segment.
        inner: Divisor,
    }

    /// For a kernel in which a team merges the splits of one segment. Its lengths count elements.
    struct MergeParams {
        teams: Teams,
        segments: Segments,
    }
}

/// A dense tensor of `images × outer × width × inner`. Each index of `images × width` is a segment of `outer × inner` elements.
#[derive(Clone, Copy)]
pub(crate) struct SegmentedShape {
    pub images: usize,
    pub outer: usize,
    pub width: usize,
    pub inner: usize,
}

impl SegmentedShape {
    fn segments(self) -> usize {
        self.images * self.width
    }

    fn segment_elements(self) -> usize {
        self.outer * self.inner
    }

    /// How many elements of a segment are adjacent in memory.
    fn contiguous(self) -> usize {
        let run = if self.width == 1 { self.segment_elements() } else { self.inner };
        run.min(self.segment_elements()).max(1)
    }
}

/// How the blocks and teams of a launch cover a [`SegmentedShape`].
pub(crate) struct Partition {
    pub device: Device,
    pub vectorization: Vectorization,
    /// Whether each lane of a vector belongs to a segment of its own.
    pub across_segments: bool,
    pub teams: Teams,
    shape: SegmentedShape,
    resident_blocks: usize,
}

impl Partition {
    /// For kernels whose vectors can lie either way. The tensors have the dtype and the device of `like`.
    pub(crate) fn either_way(machine: &Machine, like: &TensorSpec, shape: SegmentedShape) -> Result<Self> {
        let across_segments = shape.contiguous() == 1;
        let run = if across_segments { shape.width } else { shape.contiguous() };
        Self::new(machine, like, shape, run, across_segments)
    }

    /// For kernels whose vectors lie within a segment, and within a run of `run` elements of it.
    pub(crate) fn within_segments(
        machine: &Machine,
        like: &TensorSpec,
        shape: SegmentedShape,
        run: usize,
    ) -> Result<Self> {
        Self::new(machine, like, shape, if shape.contiguous() == 1 { 1 } else { run }, false)
    }

    fn new(
        machine: &Machine,
        like: &TensorSpec,
        shape: SegmentedShape,
        run: usize,
        across_segments: bool,
    ) -> Result<Self> {
        let elements = shape.segment_elements();
        // Even a segment of one element may leave three partial results.
        let vectorization = machine.vectorization(like.dtype(), run, shape.segments() * elements.max(3))?;
        let Vectorization { dtype, lanes, .. } = vectorization;
        let teams = if shape.contiguous() == 1 {
            let interleaved = (CACHE_LINE_BYTES / (lanes * dtype.size_in_bytes())).min(32);
            Teams::interleaved(interleaved.min(shape.width / lanes), elements.div_ceil(UNROLL))
        } else {
            Teams::contiguous((elements / lanes).div_ceil(UNROLL))
        };
        let (device, resident_blocks) = (like.device(), machine.resident_blocks);
        Ok(Self { device, vectorization, across_segments, teams, shape, resident_blocks })
    }

    /// How many elements of one segment a vector holds.
    fn elements_per_vector(&self) -> usize {
        if self.across_segments { 1 } else { self.vectorization.lanes }
    }

    /// The vectors of a segment.
    fn length(&self) -> usize {
        self.shape.segment_elements() / self.elements_per_vector()
    }

    fn blocks_per_split(&self) -> usize {
        let teams = self.shape.segments() * self.elements_per_vector() / self.vectorization.lanes;
        teams.div_ceil(self.teams.per_block())
    }

    /// The vectors of a split: `max_per_thread` for each thread, or as few as `min` if that is needed to fill the device.
    fn split_length(&self, min: usize, max_per_thread: usize) -> usize {
        let filling = self.length().div_ceil(self.resident_blocks.div_ceil(self.blocks_per_split()));
        filling.max(min).min(max_per_thread * self.teams.size()).next_multiple_of(UNROLL * self.teams.size())
    }

    fn split_into(&self, split_length: usize) -> Segments {
        Segments {
            count: self.shape.segments(),
            length: self.length(),
            // Inference on an empty batch still has one split, which saves the statistics.
            splits: self.length().div_ceil(split_length).max(1),
            split_length,
            blocks_per_split: Divisor(self.blocks_per_split()),
            width: Divisor(self.shape.width),
            inner: Divisor(self.shape.contiguous() / self.elements_per_vector()),
        }
    }

    /// The splits of a kernel that reduces each of them.
    pub(crate) fn for_reduction(&self) -> Segments {
        self.split_into(
            self.split_length(MIN_SPLIT_ELEMENTS / self.elements_per_vector(), MAX_SUMMED_VECTORS),
        )
    }

    /// The splits of a kernel that writes an element for each that it reads.
    pub(crate) fn for_map(&self) -> Segments {
        self.split_into(self.split_length(1, MAX_MAPPED_VECTORS))
    }

    /// One split for each segment, whose team then has all of it.
    pub(crate) fn unsplit(&self) -> Segments {
        self.split_into(self.length().max(1))
    }

    /// The splits of a [`ReduceThenMap`].
    pub(crate) fn for_reduce_then_map(&self) -> Segments {
        // The team of every split merges the partial results of all splits, which must stay a small share of its work.
        let min = (4 * self.length().isqrt()).next_multiple_of(UNROLL * self.teams.size());
        self.split_into(self.for_reduction().split_length.max(min))
    }

    /// The bytes of one partial result for each split of each segment.
    pub(crate) fn partial_bytes(&self, segments: Segments) -> usize {
        segments.splits * segments.count * self.vectorization.dtype.accumulator().size_in_bytes()
    }

    /// A launch that merges the partial results of [`Self::for_reduction`].
    pub(crate) fn merge_splits<G: Gpu, K: Kernel<Params = MergeParams>>(
        &self,
        kernel: K,
    ) -> Result<Launch<G, K>> {
        self.merge(kernel, self.shape.segments(), self.for_reduction().splits)
    }

    /// A launch that merges one partial result from each image, for each of an image's segments.
    pub(crate) fn merge_images<G: Gpu, K: Kernel<Params = MergeParams>>(
        &self,
        kernel: K,
    ) -> Result<Launch<G, K>> {
        self.merge(kernel, self.shape.width, self.shape.images)
    }

    fn merge<G: Gpu, K: Kernel<Params = MergeParams>>(
        &self,
        kernel: K,
        count: usize,
        splits: usize,
    ) -> Result<Launch<G, K>> {
        let teams = if splits > MANY_SPLITS {
            Teams::contiguous(splits)
        } else {
            Teams::interleaved(count.min(8), splits)
        };
        let reduced = self.for_reduction();
        let segments = Segments {
            count,
            length: self.shape.segment_elements(),
            splits,
            split_length: reduced.split_length * self.elements_per_vector(),
            ..reduced
        };
        Launch::new(self.device, kernel, count.div_ceil(teams.per_block()), &MergeParams { teams, segments })
    }
}

impl Segments {
    /// The blocks that cover every split.
    pub(crate) fn blocks(&self) -> usize {
        self.blocks_per_split.0 * self.splits
    }
}

/// A kernel that reduces a segment and then writes it, as softmax and layer norm do.
///
/// If segments have several splits, it is launched twice: first without its output, to leave the partial results, and then
/// with it, to merge those and write.
pub(crate) struct ReduceThenMap<G: Gpu, K> {
    launch: Launch<G, K>,
    pub workspace: usize,
}

impl<G: Gpu, K: Kernel> ReduceThenMap<G, K> {
    /// Each split leaves `partials` numbers. `params` puts the segments among the kernel's parameters.
    pub(crate) fn new(
        partition: &Partition,
        kernel: K,
        partials: usize,
        params: impl FnOnce(Segments) -> K::Params,
    ) -> Result<Self> {
        let segments = partition.for_reduce_then_map();
        Ok(Self {
            launch: Launch::new(partition.device, kernel, segments.blocks(), &params(segments))?,
            workspace: if segments.splits == 1 { 0 } else { partials * partition.partial_bytes(segments) },
        })
    }

    /// `arguments(output, partials)` puts those two tensors among the others.
    pub(crate) fn run<'a>(
        &self,
        stream: Option<&dyn Stream>,
        output: View<'a>,
        workspace: View<'a>,
        arguments: impl Fn(Option<View<'a>>, Option<View<'a>>) -> K::Arguments<'a>,
    ) -> Result<()> {
        let partials = (self.workspace > 0).then_some(workspace);
        if partials.is_some() {
            self.launch.run(stream, &arguments(None, partials))?;
        }
        self.launch.run(stream, &arguments(Some(output), partials))
    }
}
