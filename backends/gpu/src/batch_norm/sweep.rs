//! How blocks cover a dense `outer × channels × inner` tensor.
//!
//! A team of threads has one channel, with lanes along its planes; or, where `inner` is 1, a few channels, with lanes
//! across them. It takes one part of the channel's positions.

use polyop_handle::{DType, Device, Layout, Result};

use crate::{Form, Gpu, Machine, Size, Variant, launch::Launch, tile::Tile};

/// The positions that a thread loads before it uses any.
const BATCH: usize = 4;

/// The bytes that teams read side by side, across channels: one line of the cache.
const LINE: usize = 128;

/// The most positions that a thread sums. Each batch is one more rounding.
const LONGEST: usize = 16 * BATCH;

/// The fewest values in a part that is summed, which keeps the sums a small fraction of the input.
const SHORTEST_PART: usize = 256;

/// The most positions that a thread maps: enough to pay for its coefficients.
const LONGEST_MAP: usize = 4 * BATCH;

pub(super) struct Sweep {
    device: Device,
    pub form: Form,
    pub channels: usize,
    /// The values of one channel.
    count: usize,
    inner: usize,
    tile: Tile,
    blocks_wanted: usize,
}

impl Sweep {
    pub(super) fn new(machine: &Machine, device: Device, dtype: DType, layout: &Layout) -> Result<Self> {
        let channels = layout.shape()[1];
        let count = layout.len() / channels;
        let inner = if channels == 1 { count } else { layout.strides()[1] as usize }.min(count).max(1);
        // The sums of a channel take three places.
        let reach = layout.len().max(3 * channels);
        let form = machine.form(dtype, if inner == 1 { channels } else { inner }, reach)?;
        let tile = match inner {
            1 => {
                let side_by_side = (LINE / (form.lanes * dtype.size_in_bytes())).min(32);
                Tile::across(side_by_side.min(channels / form.lanes), count.div_ceil(BATCH))
            }
            _ => Tile::along((count / form.lanes).div_ceil(BATCH)),
        };
        Ok(Self { device, form, channels, count, inner, tile, blocks_wanted: machine.blocks })
    }

    fn across(&self) -> bool {
        self.inner == 1
    }

    /// The lanes that lie along a channel.
    fn values_per_position(&self) -> usize {
        if self.across() { 1 } else { self.form.lanes }
    }

    fn positions(&self) -> usize {
        self.count / self.values_per_position()
    }

    /// The blocks that cover one part of every channel.
    fn groups(&self) -> usize {
        (self.channels * self.values_per_position() / self.form.lanes).div_ceil(self.tile.teams())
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

    /// The bytes of one sum for each part of each channel.
    pub(super) fn bytes_per_sum(&self) -> usize {
        self.parts(self.summed_part()) * self.channels * self.form.dtype.accumulator().size_in_bytes()
    }

    fn launch<G: Gpu>(&self, variant: Variant, part: usize) -> Result<Launch<G>> {
        let parts = self.parts(part);
        let mut sizes = self.tile.sizes().to_vec();
        sizes.extend([self.groups(), self.inner / self.values_per_position()].map(Size::Divisor));
        sizes.extend([self.channels, self.positions(), part, parts].map(Size::from));
        Launch::new(self.device, variant.flag("ACROSS", self.across()), self.groups() * parts, sizes)
    }

    /// A kernel that sums each part.
    pub(super) fn summing<G: Gpu>(&self, variant: Variant) -> Result<Launch<G>> {
        self.launch(variant, self.summed_part())
    }

    /// A kernel that writes an element for each that it reads.
    pub(super) fn mapping<G: Gpu>(&self, variant: Variant) -> Result<Launch<G>> {
        self.launch(variant, self.part(1, LONGEST_MAP))
    }

    /// A kernel in which a team merges the parts of one channel.
    pub(super) fn merging<G: Gpu>(&self, variant: Variant) -> Result<Launch<G>> {
        let part = self.summed_part();
        let parts = self.parts(part);
        // With many parts, the wait for each in turn costs more than scattered reads do.
        let tile = if parts > 64 { Tile::along(parts) } else { Tile::across(self.channels.min(8), parts) };
        let mut sizes = tile.sizes().to_vec();
        sizes.extend([self.channels, self.count, part * self.values_per_position(), parts].map(Size::from));
        Launch::new(self.device, variant, self.channels.div_ceil(tile.teams()), sizes)
    }
}
