//! A product as the kernels index it: lists of modes, each with the fastest first.

use polyop_ops::products::{GemmSize, Mode, PerRole, Product, Role};

use super::kernels::{Bounds, GemmMode, Position};
use crate::kernel::Divisor;

impl GemmMode {
    pub(super) const UNIT: Self =
        Self { size: Divisor(1), a: 0, b: 0, out: 0, bias: 0, residual: 0, axis: 0, step: 0, pixel: 0 };

    pub(super) fn len(&self) -> usize {
        self.size.0
    }

    fn strides(&self) -> [isize; 5] {
        [self.a, self.b, self.out, self.bias, self.residual]
    }

    /// The stride in A or in B.
    fn stride(&self, factor: Role) -> isize {
        if factor == Role::A { self.a } else { self.b }
    }

    /// Whether the two could be one mode, with `outer` as its slower part.
    fn is_continued_by(&self, outer: &Self) -> bool {
        let continued = self.strides().map(|stride| stride.wrapping_mul(self.len() as isize));
        self.step == 0 && outer.step == 0 && continued == outer.strides()
    }
}

/// A key that puts the smallest stride first, and a stride of 0 last.
pub(super) fn nearness(stride: isize) -> usize {
    stride.unsigned_abs().wrapping_sub(1)
}

fn volume(modes: &[GemmMode]) -> usize {
    modes.iter().fold(1, |volume, mode| volume.saturating_mul(mode.len()))
}

/// Where the coordinates of A's padded axes lie in the packed word that [`Bounds`] describes.
struct Packing {
    /// The lowest bit of each padded axis's field.
    shifts: [Option<u32>; 3],
    guards: usize,
    bits: u32,
}

impl Packing {
    fn new(product: &Product) -> Self {
        let mut packing = Self { shifts: [None; 3], guards: 0, bits: 0 };
        for (index, axis) in product.axes.iter().enumerate().filter(|&(index, _)| product.is_padded(index)) {
            // The guard bit is worth at least any coordinate, and any distance from one to the end of the axis.
            let largest =
                (axis.size + axis.origin.min(0).unsigned_abs()).max(product.reach(index).unsigned_abs());
            let guard = packing.bits + largest.next_power_of_two().ilog2();
            packing.shifts[index] = Some(packing.bits);
            packing.guards |= 1_usize.wrapping_shl(guard);
            packing.bits = guard + 1;
        }
        packing
    }

    fn pack(&self, coordinates: [isize; 3]) -> isize {
        let fields = self
            .shifts
            .iter()
            .zip(coordinates)
            .filter_map(|(&shift, value)| Some(value.wrapping_shl(shift?)));
        fields.fold(0, isize::wrapping_add)
    }

    fn position(&self, offsets: PerRole<isize>, coordinates: [isize; 3]) -> Position {
        let [a, b, out, bias, residual] =
            [Role::A, Role::B, Role::Out, Role::Bias, Role::Residual].map(|role| offsets[role]);
        let [z, y, x] = coordinates;
        Position { a, b, out, bias, residual, z, y, x, pixel: self.pack(coordinates) }
    }

    /// An axis without padding needs no coordinate, so a mode takes no steps along it.
    fn mode(&self, mode: Mode) -> GemmMode {
        let Position { a, b, out, bias, residual, pixel, .. } = self.position(mode.strides, mode.steps);
        let axis = (0..3).find(|&axis| mode.steps[axis] != 0 && self.shifts[axis].is_some());
        let step = axis.map_or(0, |axis| mode.steps[axis]);
        GemmMode { size: Divisor(mode.size), a, b, out, bias, residual, axis: axis.unwrap_or(0), step, pixel }
    }

    /// The modes that are larger than 1, by ascending stride in `role`, and merged where one continues another.
    fn coalesced(&self, modes: &[Mode], role: Role) -> Vec<GemmMode> {
        let mut modes =
            Vec::from_iter(Mode::innermost_first(modes, role).into_iter().map(|mode| self.mode(mode)));
        modes.dedup_by(|outer, inner| {
            let merges = inner.is_continued_by(outer);
            inner.size.0 *= if merges { outer.len() } else { 1 };
            merges
        });
        modes
    }
}

/// A product with its modes sorted and coalesced.
#[derive(Clone)]
pub(super) struct Modes {
    pub batch: Vec<GemmMode>,
    pub m: Vec<GemmMode>,
    pub n: GemmMode,
    pub k: Vec<GemmMode>,
    pub origin: Position,
    pub bounds: Bounds,
    /// The bits that the packed coordinates take. There are none without padding.
    pub packed_bits: u32,
    /// The largest coordinate, whether positive or negative.
    pub max_coordinate: usize,
    pub has_a: bool,
}

impl Modes {
    pub(super) fn new(product: &Product) -> Self {
        let (packing, has_a) = (Packing::new(product), product.tensors[Role::A].is_some());
        let ordering_role = if has_a { Role::A } else { Role::B };
        let origin = packing.position(product.offsets, product.axes.map(|axis| axis.origin));
        let [z, y, x] = product.axes.map(|axis| axis.size);
        let packed = packing.pack(product.axes.map(|axis| axis.size as isize)) as usize;
        let coordinates = product.axes.iter().enumerate().map(|(index, axis)| {
            product.reach(index).abs_diff(axis.origin.min(0)).max(axis.origin.unsigned_abs())
        });
        Self {
            batch: packing.coalesced(&product.batch, Role::Out),
            m: packing.coalesced(&product.m.modes(), ordering_role),
            n: packing.mode(product.n),
            k: packing.coalesced(&product.k.modes(), ordering_role),
            origin: Position { pixel: origin.pixel.wrapping_add_unsigned(packing.guards), ..origin },
            bounds: Bounds { z, y, x, packed, guards: packing.guards },
            packed_bits: packing.bits,
            max_coordinate: coordinates.max().unwrap_or(0),
            has_a,
        }
    }

    pub(super) fn size(&self) -> GemmSize {
        GemmSize { batch: volume(&self.batch), m: volume(&self.m), n: self.n.len(), k: volume(&self.k) }
    }

    /// Whether the packed coordinates fit a word of 32 bits, which all but the general kernels need.
    pub(super) fn has_packed_pixels(&self) -> bool {
        self.packed_bits <= u32::BITS
    }

    /// Whether A's elements are found through padding, or through several modes of K.
    pub(super) fn gathers(&self) -> bool {
        self.packed_bits > 0 || self.k.len() > 1
    }

    /// The modes of the output in the order of split-K's partial sums, which is batch × M × N.
    pub(super) fn of_results(&self) -> Vec<GemmMode> {
        [&[self.n][..], &self.m, &self.batch].concat().into_iter().filter(|mode| mode.len() != 1).collect()
    }

    /// Whether all modes and the origin move through `factor`, which is A or B, by whole vectors, apart from `exceptions` modes.
    pub(super) fn keeps_vectors_aligned(&self, factor: Role, lanes: usize, exceptions: usize) -> bool {
        let is_whole = |offset: isize| offset % lanes as isize == 0;
        let modes = self.batch.iter().chain(&self.m).chain([&self.n]).chain(&self.k);
        is_whole(if factor == Role::A { self.origin.a } else { self.origin.b })
            && modes.filter(|mode| !is_whole(mode.stride(factor))).count() <= exceptions
    }

    /// Whether `factor`, which is A or B, consists of aligned vectors of `lanes` along `mode`.
    pub(super) fn has_vectors(&self, factor: Role, mode: Option<&GemmMode>, lanes: usize) -> bool {
        let is_contiguous = |mode: &GemmMode| {
            mode.stride(factor) == 1
                && mode.len().is_multiple_of(lanes)
                && (factor == Role::B || mode.step == 0)
        };
        mode.is_some_and(is_contiguous) && self.keeps_vectors_aligned(factor, lanes, 1)
    }

    /// Whether `factor` has its vectors along K, and not along its other dimension, if it has any.
    pub(super) fn is_k_major(&self, factor: Role, lanes: usize) -> Option<bool> {
        let other = if factor == Role::A { self.m.first() } else { Some(&self.n) };
        [(self.k.first(), true), (other, false)]
            .into_iter()
            .find_map(|(mode, is_k)| self.has_vectors(factor, mode, lanes).then_some(is_k))
    }

    /// The same product as Bᵀ·Aᵀ, if M has one mode and A needs no gather.
    pub(super) fn transposed(&self) -> Option<Self> {
        let (&[m], true) = (&self.m[..], self.has_a && !self.gathers()) else { return None };
        let swapped = |mode: &GemmMode| GemmMode { a: mode.b, b: mode.a, ..*mode };
        let all_swapped = |modes: &[GemmMode]| Vec::from_iter(modes.iter().map(swapped));
        Some(Self {
            batch: all_swapped(&self.batch),
            m: all_swapped(&[self.n]),
            n: swapped(&m),
            k: all_swapped(&self.k),
            origin: Position { a: self.origin.b, b: self.origin.a, ..self.origin },
            ..*self
        })
    }
}
