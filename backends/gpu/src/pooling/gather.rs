//! How threads share a gather.
//!
//! An item is one place of the result, in a few channels: neighbours if the tensor is channels-last, and otherwise a
//! plane apart. They have the same terms, so finding those is paid once, and their loads are in flight together. A thread
//! has an item to itself unless the terms are many. Then a team shares them, and if need be several blocks do, each of
//! which leaves a part for a second kernel to merge.

use polyop_handle::{DType, Error, Result, Stream, TensorSpec, View};
use polyop_ops::pooling::{Axis, Geometry, PoolingAlgorithm};

use crate::{Form, Gpu, Machine, Size, Slot, THREADS, Variant, launch::Launch, tile::Tile};

/// The most terms that a thread takes, which bounds its roundings and the length of its loops.
const MOST_TERMS: usize = 256;

/// The fewest terms that a member of a team takes, to pay for merging.
const FEWEST_TERMS: usize = 4;

/// Up to this many terms, a team would cost more than it gains.
const FEW_TERMS: usize = 27;

/// The most parts of an item. One thread merges them in turn.
const MOST_PARTS: usize = 1024;

/// Finding its terms costs a thread some 250 instructions, which is all that an H100 has for 25 bytes. So where there are
/// threads to spare, each takes its place in up to this many images.
const MOST_REPEATS: usize = 8;

/// The channels-last items that lie side by side in a block of teams: a line of the cache, if they are packed.
const SIDE_BY_SIDE: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Max,
    Argmax,
    Mean,
    MaxGradient,
    MeanGradient,
}

impl Mode {
    const ALL: [Self; 5] = [Self::Max, Self::Argmax, Self::Mean, Self::MaxGradient, Self::MeanGradient];

    fn constant(self) -> &'static str {
        ["MAX", "ARGMAX", "MEAN", "MAX_GRADIENT", "MEAN_GRADIENT"][self as usize]
    }

    fn is_gradient(self) -> bool {
        matches!(self, Self::MaxGradient | Self::MeanGradient)
    }
}

/// Where there are parts, `gather` writes them in place of the result, as `[parts][result]`.
fn gather(form: Form, mode: Mode) -> Variant {
    let slots = [
        Slot::read("terms", form.dtype).laned(),
        Slot::written("result", form.dtype).laned(),
        Slot { written: mode == Mode::Argmax, ..Slot::read("indices", DType::I64).laned() },
        Slot::written("part_values", form.dtype.accumulator()).laned(),
        Slot::written("part_indices", DType::I64).laned(),
    ];
    Variant::new("pooling", "gather", form, &slots).option("MODE", mode.constant())
}

fn merge_parts(form: Form, mode: Mode) -> Variant {
    let slots = [
        Slot::read("part_values", form.dtype.accumulator()),
        Slot::read("part_indices", DType::I64),
        Slot::written("result", form.dtype),
        Slot::written("indices", DType::I64),
    ];
    // The parts of every sum are merged alike.
    let mode = if mode.is_gradient() { Mode::Mean } else { mode };
    Variant::new("pooling", "merge_parts", form.scalar(), &slots).option("MODE", mode.constant())
}

pub(crate) fn variants(machine: &Machine) -> Vec<Variant> {
    let of_form = |form| Mode::ALL.map(|mode| [gather(form, mode), merge_parts(form, mode)]);
    machine.forms(DType::FLOATS).into_iter().flat_map(of_form).flatten().collect()
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The axes in their cheapest form: adaptive windows of one size slide, and axes that one window covers are joined.
fn simplified(geometry: &Geometry) -> [Axis; 3] {
    let mut axes = geometry.axes.map(|axis| match axis.adaptive && axis.input.is_multiple_of(axis.output) {
        true => Axis::tiled(axis.output, axis.input / axis.output),
        false => axis,
    });
    let is_whole = |axis: &Axis| {
        !axis.adaptive
            && (axis.output, axis.kernel, axis.begin) == (1, axis.input, 0)
            && axis.span() == axis.input
    };
    for _ in 0..2 {
        if let [depth, height, width] = axes
            && is_whole(&height)
            && is_whole(&width)
        {
            axes = [Axis::tiled(1, 1), depth, Axis::tiled(1, height.input * width.input)];
        }
    }
    axes
}

/// The most terms that a result has along `axis`.
fn terms(axis: &Axis, mode: Mode) -> usize {
    match (mode.is_gradient(), axis.adaptive) {
        (false, false) => axis.kernel.min(axis.input.div_ceil(axis.dilation)),
        (false, true) => axis.span().min(axis.input),
        (true, false) => axis.kernel.div_ceil(axis.stride / gcd(axis.stride, axis.dilation)).min(axis.output),
        (true, true) => (axis.output / axis.input + 2).min(axis.output.max(1)),
    }
}

/// The kernels' `Axis`, along which `2 ^ member_bits` threads share the terms.
fn axis_sizes(axis: &Axis, member_bits: u32) -> [Size; 13] {
    let common = gcd(axis.stride, axis.dilation);
    let last_padded_taps = if axis.adaptive { 0 } else { axis.window(axis.output - 1).padded_taps };
    [
        Size::Divisor(axis.input),
        Size::Divisor(axis.output.max(1)),
        Size::Divisor(axis.stride),
        Size::Divisor(axis.dilation),
        axis.output.into(),
        usize::from(axis.adaptive).into(),
        axis.kernel.into(),
        axis.begin.into(),
        last_padded_taps.into(),
        // The windows that have a tap at one place are this far apart, and their taps there this far.
        Size::Divisor(axis.dilation / common),
        (axis.stride / common).min(axis.kernel).into(),
        (member_bits as usize).into(),
        Size::End,
    ]
}

/// The divisor of every window, if they all have the same.
fn common_divisor(geometry: &Geometry, axes: &[Axis; 3]) -> Option<f64> {
    let of_axis = |axis: &Axis| {
        // Only the windows at the ends can be cut short.
        let is_full = |index| geometry.count(&axis.window(index)) == axis.kernel;
        (!axis.adaptive && is_full(0) && is_full(axis.output - 1)).then_some(axis.kernel as f64)
    };
    geometry.divisor.map(|divisor| divisor as f64).or_else(|| axes.iter().map(of_axis).product())
}

pub(super) struct Gather<G: Gpu> {
    gather: Launch<G>,
    merge_parts: Option<Launch<G>>,
    /// The bytes of the parts' values, and of their indices.
    part_bytes: [usize; 2],
    /// One over the divisor of an average, or 0 where each window has its own.
    scale: f64,
}

impl<G: Gpu> Gather<G> {
    /// `input` is the pooled tensor, contiguous or channels-last.
    pub(super) fn new(
        machine: &Machine,
        mode: Mode,
        geometry: &Geometry,
        input: &TensorSpec,
    ) -> Result<Self> {
        let (axes, planes) = (simplified(geometry), geometry.batch * geometry.channels);
        let mut sides = [geometry.input_plane(), geometry.output_plane()];
        if mode.is_gradient() {
            sides.reverse();
        }
        let ([term_plane, result_plane], results) = (sides, planes * sides[1]);
        let last = geometry.channels > 1 && !input.is_contiguous();
        let channels = if last { geometry.channels } else { planes };

        // A kernel without 64 bits does these products the long way.
        let products = axes.iter().filter(|axis| axis.adaptive && machine.has_64_bits);
        let product =
            products.map(|axis| (axis.input + 1).saturating_mul(axis.output + 1)).max().unwrap_or(0);
        if isize::try_from(product).is_err() {
            return Err(Error::unsupported("output_size", "times the input's size is too large for a GPU"));
        }
        let mut form =
            machine.form(input.dtype(), channels, product.max(planes * term_plane).max(results))?;
        form.packed &= last;
        let (items, across) = (results / form.lanes, if last { channels / form.lanes } else { 1 });

        let terms = axes.map(|axis| terms(&axis, mode));
        let (tile, parts) = share(machine, terms, items, across);
        let mut bits_left = (tile.members * parts).ilog2();
        let mut member_bits = [0; 3];
        for axis in (0..3).rev() {
            member_bits[axis] = terms[axis].next_power_of_two().ilog2().min(bits_left);
            bits_left -= member_bits[axis];
        }

        let images = items / (across * result_plane);
        let spare = if tile.members * parts == 1 { items / (2 * machine.blocks * THREADS) } else { 1 };
        let repeats = images.div_ceil(images.div_ceil(spare.clamp(1, MOST_REPEATS)));
        let items = images.div_ceil(repeats) * across * result_plane;

        let groups = items.div_ceil(tile.teams());
        let mut sizes = tile.sizes().to_vec();
        sizes.extend(axes.iter().zip(member_bits).flat_map(|(axis, bits)| axis_sizes(axis, bits)));
        sizes.extend([groups, across].map(Size::Divisor));
        let counts_padding = geometry.algorithm == PoolingAlgorithm::AvgIncludePadding;
        let pixel = if last { channels } else { 1 };
        let [term_lane, result_lane] = if last { [1, 1] } else { [term_plane, result_plane] };
        let [term_image, result_image] = sides.map(|plane| plane * across * form.lanes);
        let rest = [
            items,
            images,
            repeats,
            parts,
            results,
            counts_padding.into(),
            pixel,
            term_lane,
            result_lane,
            term_image,
            result_image,
        ];
        sizes.extend(rest.map(Size::from));

        let device = input.device();
        let merge_parts = || {
            Launch::new(
                device,
                merge_parts(form, mode),
                results.div_ceil(THREADS),
                vec![results.into(), parts.into()],
            )
        };
        let part_bytes = [
            form.dtype.accumulator().size_in_bytes(),
            if mode == Mode::Argmax { size_of::<i64>() } else { 0 },
        ];
        Ok(Self {
            gather: Launch::new(device, gather(form, mode), groups * parts, sizes)?,
            merge_parts: (parts > 1).then(merge_parts).transpose()?,
            part_bytes: part_bytes
                .map(|bytes| if parts > 1 { (bytes * results * parts).next_multiple_of(16) } else { 0 }),
            scale: common_divisor(geometry, &axes).map_or(0.0, f64::recip),
        })
    }

    pub(super) fn workspace_size_in_bytes(&self) -> usize {
        self.part_bytes.iter().sum()
    }

    pub(super) fn run(
        &self,
        stream: Option<&dyn Stream>,
        terms: View<'_>,
        result: Option<View<'_>>,
        indices: Option<View<'_>>,
        workspace: View<'_>,
    ) -> Result<()> {
        let Some(merge_parts) = &self.merge_parts else {
            return self.gather.run(stream, [Some(terms), result, indices, None, None], &[self.scale]);
        };
        let [value_bytes, index_bytes] = self.part_bytes;
        let part_values = Some(workspace.slice(0, 0..value_bytes, 1)?);
        let part_indices = Some(workspace.slice(0, value_bytes..value_bytes + index_bytes, 1)?);
        self.gather.run(stream, [Some(terms), None, indices, part_values, part_indices], &[self.scale])?;
        merge_parts.run(stream, [part_values, part_indices, result, indices.filter(|_| index_bytes > 0)], &[])
    }
}

/// The teams of a block, and how many blocks share an item. `across` items are neighbours in memory.
fn share(machine: &Machine, terms: [usize; 3], items: usize, across: usize) -> (Tile, usize) {
    let count: usize = terms.iter().product();
    if count <= FEW_TERMS {
        return (Tile::along(1), 1);
    }
    let filling = (machine.blocks * THREADS).div_ceil(items);
    // Within a plane, a team reads a row together, where threads on their own would each read a line of the cache.
    let coalescing = if across == 1 { terms[2].min(32) } else { 1 };
    let worthwhile = 1 << (count / FEWEST_TERMS).ilog2();
    let tile = Tile::across(
        across.min(SIDE_BY_SIDE),
        filling.max(coalescing).min(worthwhile).max(count.div_ceil(MOST_TERMS)),
    );
    // A second launch is worth it only for long loops.
    let longest = count.div_ceil(tile.members);
    let parts =
        filling.div_ceil(tile.members).min(longest / (8 * FEWEST_TERMS)).max(longest.div_ceil(MOST_TERMS));
    (tile, parts.next_power_of_two().min(MOST_PARTS))
}
