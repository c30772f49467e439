//! When the depthwise kernels take a product. Its N is 1 or small, so they put another mode in N's place, along which their
//! threads lie: the channels in NHWC, and the output's width in NCHW.

use polyop_ops::products::{Mode, Product, Role, SpatialAxis};

use super::{
    kernels::{GemmMode, depthwise, depthwise_rows},
    modes::{Modes, nearness},
    schedule::{GemmKernel, Schedule, SplitRule, Target, Tile},
};
use crate::{
    Kernel, Machine, Variant,
    kernel::{Divisor, THREADS},
    patterns::row_windows::RowWindow,
};

/// The rows that a thread has, for which it loads B once. The kernels have the same constant.
const ROWS: usize = 4;

/// The most filters for each channel, each of which reads A again.
const MAX_FILTERS: usize = 2;

/// The most taps that a thread with single lanes takes. Along a longer K, as in a weight's gradient, A is contiguous in NCHW, and
/// `direct_gemm` has its threads along that.
const MAX_SCALAR_TAPS: usize = 128;

/// The index of the width among the spatial axes.
const WIDTH: usize = 2;

fn rule(machine: &Machine) -> SplitRule {
    SplitRule { resident_tiles: machine.resident_blocks * THREADS, min_length: 64, iterations: 64 }
}

/// `modes` with `n` as N and `m` as M, and with `others` as the batch, in the output's order.
fn rearranged(modes: &Modes, n: GemmMode, m: &[GemmMode], others: &[&[GemmMode]]) -> Modes {
    let mut batch = Vec::from_iter(others.concat().into_iter().filter(|mode| mode.len() > 1));
    batch.sort_by_key(|mode| nearness(mode.out));
    Modes { batch, m: m.to_vec(), n, ..modes.clone() }
}

/// Vectors along the channels, which must be contiguous in both A and B.
pub(super) fn across_channels(modes: &Modes, target: &Target) -> Option<Schedule> {
    let index = modes.batch.iter().position(|mode| mode.a == 1 && mode.b == 1)?;
    let (mut batch, (strip, m)) = (modes.batch.clone(), modes.m.split_at(modes.m.len().min(1)));
    let channels = batch.remove(index);
    let has_vectors =
        |lanes| [Role::A, Role::B].into_iter().all(|it| modes.has_vectors(it, Some(&channels), lanes));
    let is_possible = modes.n.len() <= MAX_FILTERS && modes.has_packed_pixels();
    let vectorization = target.vectors(modes).find(|it| is_possible && has_vectors(it.lanes))?;
    let slides = strip.first().zip(modes.k.first()).is_some_and(|(m, k)| (m.a, m.pixel) == (k.a, k.pixel));
    let kernel = GemmKernel::Depthwise(depthwise::Kernel { vectorization, slides });
    let modes = rearranged(modes, channels, strip, &[&[modes.n], m, &batch]);
    Some(Schedule::new(kernel, modes, Tile { m: ROWS, n: vectorization.lanes, k: 1 }, rule(&target.machine)))
}

/// Single lanes, with the threads along the fastest mode of M and a thread's rows along the next. It serves NCHW at any width.
pub(super) fn across_pixels(modes: &Modes, target: &Target) -> Option<Schedule> {
    let &[pixels, strip, ref m @ ..] = &modes.m[..] else { return None };
    let is_nchw = modes.batch.iter().all(|mode| nearness(mode.a) > nearness(pixels.a));
    let is_possible =
        modes.n.len() <= MAX_FILTERS && modes.has_packed_pixels() && modes.size().k <= MAX_SCALAR_TAPS;
    let vectorization = target.scalar(modes).ok().filter(|_| is_nchw && is_possible)?;
    let kernel = GemmKernel::Depthwise(depthwise::Kernel { vectorization, slides: false });
    let modes = rearranged(modes, pixels, &[strip], &[&[modes.n], m, &modes.batch]);
    Some(Schedule::new(kernel, modes, Tile { m: ROWS, n: 1, k: 1 }, rule(&target.machine)))
}

/// Vectors along the width, as [`RowWindow`] describes.
pub(super) fn along_rows(product: &Product, target: &Target) -> Option<Schedule> {
    let (axis, pixels, taps) = (product.axes[WIDTH], product.m.spatial[WIDTH], product.k.spatial[WIDTH]);
    let (window, stride) =
        (RowWindow { first: axis.origin, taps: taps.size, width: axis.size }, pixels.steps[WIDTH]);
    if axis.stride != 1 || taps.steps[WIDTH] > 1 || product.n.size > MAX_FILTERS {
        return None;
    }
    // The kernel handles the width by itself, so the modes leave it out, and A's origin is the start of a row.
    let mut rows = product.clone();
    (rows.m.spatial[WIDTH], rows.k.spatial[WIDTH]) = (Mode::UNIT, Mode::UNIT);
    rows.axes[WIDTH] = SpatialAxis { origin: 0, ..axis };
    rows.offsets[Role::A] -= axis.origin;
    let modes = Modes::new(&rows);
    let fits = |lanes| {
        window.fits(stride as usize, pixels.size, lanes) && modes.keeps_vectors_aligned(Role::A, lanes, 0)
    };
    let vectorization = target.vectors(&modes).find(|it| modes.has_packed_pixels() && fits(it.lanes))?;

    let [out, residual] = [Role::Out, Role::Residual].map(|role| pixels.strides[role]);
    let n = GemmMode { size: Divisor(pixels.size), out, residual, ..GemmMode::UNIT };
    let kernel =
        GemmKernel::DepthwiseRows(depthwise_rows::Kernel { vectorization, has_stride_2: stride == 2 });
    let (strip, m) = modes.m.split_at(modes.m.len().min(1));
    let modes = rearranged(&modes, n, strip, &[&[modes.n], m, &modes.batch]);
    let tile = Tile { m: ROWS, n: vectorization.lanes, k: 1 };
    Some(Schedule {
        window,
        tap_stride: taps.strides[Role::B],
        ..Schedule::new(kernel, modes, tile, rule(&target.machine))
    })
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let scalar = machine
        .scalar_vectorizations()
        .map(|vectorization| depthwise::Kernel { vectorization, slides: false }.variant());
    let both = |vectorization, flag| {
        [
            depthwise::Kernel { vectorization, slides: flag }.variant(),
            depthwise_rows::Kernel { vectorization, has_stride_2: flag }.variant(),
        ]
    };
    machine.float_vectors().flat_map(|it| [both(it, false), both(it, true)]).flatten().chain(scalar).collect()
}
