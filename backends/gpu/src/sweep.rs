//! How blocks cover the lines of a dense tensor, which are the elements that are summed together.
//!
//! A team of threads has one line, with lanes along it; or a few lines, with lanes across them. It takes one part of the
//! line's positions.

use polyop_handle::{Device, Result, Stream, TensorSpec, View};

use crate::{Form, Gpu, Machine, Size, Variant, launch::Launch, tile::Tile};

/// The positions that a thread loads before it uses any.
const BATCH: usize = 4;

/// The bytes that teams read side by side, across lines: one line of the cache.
const LINE: usize = 128;

/// The most positions that a thread sums. Each batch is one more rounding.
const LONGEST: usize = 16 * BATCH;

/// The fewest values in a part that is summed, which keeps the sums a small fraction of the input.
const SHORTEST_PART: usize = 256;

/// The most positions that a thread maps: enough to pay for its coefficients.
const LONGEST_MAP: usize = 4 * BATCH;

/// `images × outer × width × inner`, where an image has `width` lines.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    pub images: usize,
    pub outer: usize,
    pub width: usize,
    pub inner: usize,
}

impl Lines {
    /// The values of one line, and how many of them are neighbours.
    fn count_and_run(self) -> (usize, usize) {
        let count = self.outer * self.inner;
        (count, if self.width == 1 { count } else { self.inner }.min(count).max(1))
    }
}

pub(crate) struct Sweep {
    device: Device,
    pub form: Form,
    /// Whether lanes lie across lines, for kernels that can have them either way.
    across: Option<bool>,
    /// The fields of the kernels' `Job`.
    job: Vec<Size>,
    width: usize,
    lines: usize,
    /// The values of one line.
    count: usize,
    inner: usize,
    tile: Tile,
    blocks_wanted: usize,
}

impl Sweep {
    /// For kernels whose lanes can lie either way, over tensors of the dtype and device of `like`.
    pub(crate) fn new(machine: &Machine, like: &TensorSpec, lines: Lines, job: Vec<Size>) -> Result<Self> {
        let (_, inner) = lines.count_and_run();
        Self::with_lanes(
            machine,
            like,
            lines,
            if inner == 1 { lines.width } else { inner },
            Some(inner == 1),
            job,
        )
    }

    /// For kernels whose lanes lie along a line, and must not span two stretches of `run` values.
    pub(crate) fn along(
        machine: &Machine,
        like: &TensorSpec,
        lines: Lines,
        run: usize,
        job: Vec<Size>,
    ) -> Result<Self> {
        Self::with_lanes(machine, like, lines, if lines.count_and_run().1 == 1 { 1 } else { run }, None, job)
    }

    fn with_lanes(
        machine: &Machine,
        like: &TensorSpec,
        shape: Lines,
        run: usize,
        across: Option<bool>,
        job: Vec<Size>,
    ) -> Result<Self> {
        let ((count, inner), width, lines) = (shape.count_and_run(), shape.width, shape.images * shape.width);
        // The sums of a line take three places.
        let form = machine.form(like.dtype(), run, lines * count.max(3))?;
        let tile = match inner {
            1 => {
                let side_by_side = (LINE / (form.lanes * form.dtype.size_in_bytes())).min(32);
                Tile::across(side_by_side.min(width / form.lanes), count.div_ceil(BATCH))
            }
            _ => Tile::along((count / form.lanes).div_ceil(BATCH)),
        };
        Ok(Self {
            device: like.device(),
            form,
            across,
            job,
            width,
            lines,
            count,
            inner,
            tile,
            blocks_wanted: machine.blocks,
        })
    }

    /// The lanes that lie along a line.
    fn values_per_position(&self) -> usize {
        if self.across == Some(true) { 1 } else { self.form.lanes }
    }

    fn positions(&self) -> usize {
        self.count / self.values_per_position()
    }

    /// The blocks that cover one part of every line.
    fn groups(&self) -> usize {
        (self.lines * self.values_per_position() / self.form.lanes).div_ceil(self.tile.teams())
    }

    /// The positions of a part: as many as `longest` for each thread, or fewer if the device would not be full.
    fn part(&self, shortest: usize, longest: usize) -> usize {
        let filling = self.positions().div_ceil(self.blocks_wanted.div_ceil(self.groups()));
        filling.max(shortest).min(longest * self.tile.members).next_multiple_of(BATCH * self.tile.members)
    }

    fn summed_part(&self) -> usize {
        self.part(SHORTEST_PART / self.values_per_position(), LONGEST)
    }

    /// Inference on an empty batch has one part, which only saves the statistics.
    fn parts(&self, part: usize) -> usize {
        self.positions().div_ceil(part).max(1)
    }

    /// The bytes of one sum for each part of each line.
    pub(crate) fn bytes_per_sum(&self) -> usize {
        self.parts(self.summed_part()) * self.lines * self.form.dtype.accumulator().size_in_bytes()
    }

    fn launch<G: Gpu>(&self, variant: Variant, part: usize) -> Result<Launch<G>> {
        let parts = self.parts(part);
        let mut sizes = [&self.job[..], &[Size::End], &self.tile.sizes()].concat();
        sizes.extend([self.groups(), self.inner / self.values_per_position(), self.width].map(Size::Divisor));
        sizes.extend([self.lines, self.positions(), part, parts].map(Size::from));
        let variant = self.across.into_iter().fold(variant, |variant, across| variant.flag("ACROSS", across));
        Launch::new(self.device, variant, self.groups() * parts, sizes)
    }

    /// A kernel that sums each part.
    pub(crate) fn summing<G: Gpu>(&self, variant: Variant) -> Result<Launch<G>> {
        self.launch(variant, self.summed_part())
    }

    /// A kernel that writes an element for each that it reads.
    pub(crate) fn mapping<G: Gpu>(&self, variant: Variant) -> Result<Launch<G>> {
        self.launch(variant, self.part(1, LONGEST_MAP))
    }

    /// A kernel that takes `sums` of a line and then writes it.
    pub(crate) fn fused<G: Gpu>(&self, variant: Variant, sums: usize) -> Result<Fused<G>> {
        // Every part's team merges all parts, which must stay a small share of its work.
        let part = self
            .summed_part()
            .max((4 * self.positions().isqrt()).next_multiple_of(BATCH * self.tile.members));
        let kept = if self.parts(part) == 1 { 0 } else { self.parts(part) * sums * self.lines };
        Ok(Fused {
            launch: self.launch(variant, part)?,
            workspace: kept * self.form.dtype.accumulator().size_in_bytes(),
        })
    }

    /// A kernel in which a team merges the parts of one line.
    pub(crate) fn merging<G: Gpu>(&self, variant: Variant) -> Result<Launch<G>> {
        self.merging_of(variant, self.lines, self.parts(self.summed_part()))
    }

    /// The same, where each image is a part.
    pub(crate) fn merging_images<G: Gpu>(&self, variant: Variant) -> Result<Launch<G>> {
        self.merging_of(variant, self.width, self.lines / self.width)
    }

    fn merging_of<G: Gpu>(&self, variant: Variant, lines: usize, parts: usize) -> Result<Launch<G>> {
        // With many parts, the wait for each in turn costs more than scattered reads do.
        let tile = if parts > 64 { Tile::along(parts) } else { Tile::across(lines.min(8), parts) };
        let mut sizes = tile.sizes().to_vec();
        sizes.extend(
            [lines, self.count, self.summed_part() * self.values_per_position(), parts].map(Size::from),
        );
        Launch::new(self.device, variant, lines.div_ceil(tile.teams()), sizes)
    }
}

/// A kernel that sums a line and then writes it. If lines have several parts, it first runs without its output, to leave their sums.
pub(crate) struct Fused<G: Gpu> {
    launch: Launch<G>,
    pub workspace: usize,
}

impl<G: Gpu> Fused<G> {
    /// `tensors(output, sums)` puts those two among the others.
    pub(crate) fn run<'a, const N: usize>(
        &self,
        stream: Option<&dyn Stream>,
        output: View<'a>,
        workspace: View<'a>,
        tensors: impl Fn(Option<View<'a>>, Option<View<'a>>) -> [Option<View<'a>>; N],
        scalars: &[f64],
    ) -> Result<()> {
        let sums = (self.workspace > 0).then_some(workspace);
        if sums.is_some() {
            self.launch.run(stream, tensors(None, sums), scalars)?;
        }
        self.launch.run(stream, tensors(Some(output), sums), scalars)
    }
}
