//! The product with a weight in a block format, by integer dot products.
//!
//! ```text
//! pack the weight if it is a constant that has not been packed yet; otherwise each tile packs its own panels
//! in parallel: round the input to 8 bits
//! in parallel, for each tile
//!     for a few rows, which are bound by memory: for each panel and each row, the GEMV kernel
//!     otherwise, for each KC block of K and each 2 panels
//!         decode them into the L1
//!         for each strip of MR rows: the microkernel, which prefetches the next 2 panels
//! ```

use polyop_handle::{DType, Layout, Result, Tensor, View};
use polyop_ops::quantized::{GROUP, QuantFormat};

use super::{
    activations::{InputGroup, round},
    microkernel::{FormatKernels, NR_PANELS, mr},
    panels::{Coding, WeightGroup, pack_row, packed_block_bytes},
    tiles::{Tile, Tiles},
};
use crate::{
    blocking::blocks_of,
    caches::LINE_BYTES,
    scratch::Scratch,
    simd::{Arithmetic, IntKernel, IntVector},
    span::{Extent, SpanMut, start_of},
};

/// With more rows than this, decoding the weights only once pays.
const MAX_GEMV_ROWS: usize = 3;

/// The groups of a KC block, which is whole blocks of every format. Its decoded panels take 20 KiB with AVX-512.
const KC_GROUPS: usize = 16;

/// The groups of the input that are worth a task.
const TASK_GROUPS: usize = 512;

pub(super) struct Multiply<'a> {
    pub tiles: &'a Tiles<'a>,
    pub weight: View<'a>,
    pub format: QuantFormat,
    pub rounded: &'a mut [InputGroup],
}

/// How a weight is packed. A constant knows its packed form by this.
#[derive(Clone, Copy, PartialEq)]
struct Packing {
    format: QuantFormat,
    lanes: usize,
    panel_bytes: usize,
}

impl Packing {
    /// Fills `panels` from the rows of one expert's matrix, from row `first` on. Lanes beyond its last row repeat that.
    fn pack(
        self,
        (weight, layout): (&Extent<'_, u8>, &Layout),
        expert: usize,
        first: usize,
        panels: &mut [u8],
    ) {
        let (rows, row_bytes) = (layout.shape()[1], layout.shape()[2]);
        for (index, panel) in panels.chunks_exact_mut(self.panel_bytes).enumerate() {
            for lane in 0..self.lanes {
                let row = (first + index * self.lanes + lane).min(rows - 1);
                pack_row(
                    self.format,
                    weight.run(start_of(layout, &[expert, row]), row_bytes),
                    lane,
                    self.lanes,
                    panel,
                );
            }
        }
    }
}

impl IntKernel for Multiply<'_> {
    type Output = Result<()>;

    fn run<I: IntVector>(self) -> Result<()> {
        let Self { tiles, weight, format, rounded } = self;
        let (shape, extent) = (tiles.shape, Extent::<u8>::of(Some(&weight)));
        let panel_bytes = shape.k / format.block_len() * packed_block_bytes(format) * I::LANES;
        let (packing, source) =
            (Packing { format, lanes: I::LANES, panel_bytes }, (&extent, weight.layout()));
        let panels_per_expert = shape.n.div_ceil(I::LANES);
        let pack_all = || {
            let mut packed = Tensor::zeros(DType::U8, &[shape.experts, panels_per_expert, panel_bytes])?;
            tiles.team.for_each_chunk(packed.as_mut_slice()?, panel_bytes, &|index, panel| {
                packing.pack(source, index / panels_per_expert, index % panels_per_expert * I::LANES, panel)
            });
            Ok(packed)
        };
        // A weight that is broadcast is smaller than its packed form would be.
        let is_kept = weight.is_constant() && !weight.is_empty() && !weight.may_overlap_itself();
        let kept = is_kept.then(|| weight.packed(&packing, pack_all)).transpose()?;
        let kept = kept.as_ref().map(|packed| packed.as_slice::<u8>()).transpose()?;

        let groups = shape.k / GROUP;
        round_input::<I>(tiles, Coding::of(format, I::DOT), rounded);
        let (rounded, kernels) = (&*rounded, FormatKernels::<I>::of(format));
        tiles.for_each::<I::Floats>(&|tile| {
            let (len, mut scratch) = (tile.columns.len().div_ceil(I::LANES) * panel_bytes, Scratch::take());
            let panels = match kept {
                Some(all) => {
                    &all[(tile.expert * panels_per_expert + tile.columns.start / I::LANES) * panel_bytes..]
                        [..len]
                }
                None => {
                    let [panels] = scratch.arrays(len);
                    packing.pack(source, tile.expert, tile.columns.start, panels);
                    panels
                }
            };
            let input = |row: usize| &rounded[tile.input_row(row) * groups..][..groups];
            if tile.rows() > MAX_GEMV_ROWS {
                return multiply_in_blocks(&kernels, tile, &input, panels, panel_bytes);
            }
            for (index, panel) in panels.chunks_exact(panel_bytes).enumerate() {
                (0..tile.rows()).for_each(|row| {
                    (kernels.gemv)(input(row), panel, tile.sums.at(row, index * I::LANES).data)
                });
            }
        });
        Ok(())
    }
}

fn round_input<I: IntVector>(tiles: &Tiles<'_>, coding: Coding, rounded: &mut [InputGroup]) {
    let groups = (tiles.shape.k / GROUP).max(1);
    let rows_per_task = TASK_GROUPS.div_ceil(groups);
    tiles.team.for_each_chunk(rounded, rows_per_task * groups, &|task, rounded| {
        let mut scratch = Scratch::take();
        let [values] = scratch.arrays::<f32, 1>(groups * GROUP);
        for (row, rounded) in (task * rows_per_task..).zip(rounded.chunks_mut(groups)) {
            tiles.load_input::<I::Floats>(row, 0, SpanMut::new(values));
            round::<I>(values, coding, rounded);
        }
    });
}

fn multiply_in_blocks<'a, I: IntVector>(
    kernels: &FormatKernels<I>,
    tile: &Tile<'_>,
    input: &impl Fn(usize) -> &'a [InputGroup],
    panels: &[u8],
    panel_bytes: usize,
) {
    let (groups, count, rows) = (input(0).len(), panels.len() / panel_bytes, tile.rows());
    // The packed bytes of one panel from some group on. A panel beyond the last repeats it.
    let packed = |panel: usize, group: usize| {
        &panels[panel.min(count - 1) * panel_bytes + group * panel_bytes / groups..]
    };
    let blank = I::vectorize(
        #[inline(always)]
        || WeightGroup { codes: [I::splat(0); _], scale: I::Floats::zero(), second: I::Floats::zero() },
    );
    let mut decoded = [[blank; NR_PANELS]; KC_GROUPS];
    for block in blocks_of(0..groups, KC_GROUPS) {
        let decoded = &mut decoded[..block.len()];
        for first in (0..count).step_by(NR_PANELS) {
            (0..NR_PANELS)
                .for_each(|side| (kernels.unpack)(packed(first + side, block.start), decoded, side));
            let (next_panel, next_group) =
                if first + NR_PANELS < count { (first + NR_PANELS, block.start) } else { (0, block.end) };
            for (strip, row) in (0..rows).step_by(mr::<I>()).enumerate() {
                // Rows beyond the tile repeat its last, and their sums are spare.
                let inputs = std::array::from_fn(|m| &input((row + m).min(rows - 1))[block.clone()]);
                let lines_done =
                    (strip / NR_PANELS * KC_GROUPS * LINE_BYTES).min(KC_GROUPS * (panel_bytes / groups));
                let ahead =
                    packed(next_panel + strip % NR_PANELS, next_group).as_ptr().wrapping_add(lines_done);
                (kernels.microkernel)(&inputs, decoded, tile.sums.at(row, first * I::LANES), ahead);
            }
        }
    }
}
