//! How one kernel covers one product: its tiles and its split-K factor, and the launches that follow from them.

use polyop_handle::{DType, Device, Error, Result, View};
use polyop_ops::{Activation, Context, products::GemmSize};

use super::{
    kernels::{
        GemmMode, GemmParams, depthwise, depthwise_rows, direct_gemm, gemv, merge_split_k, pipelined_gemm,
        tiled_gemm,
    },
    modes::{Modes, nearness},
};
use crate::{
    Gpu, Launch, LaunchConfig, Machine, Vectorization,
    kernel::{Divisor, THREADS},
    patterns::{Teams, row_windows::RowWindow},
};

/// The most splits that only serve to fill the device.
const MAX_FILLING_SPLITS: usize = 1024;

/// What the products of one operator have in common.
pub(super) struct Target {
    pub device: Device,
    pub machine: Machine,
    pub dtype: DType,
    /// The extent of the largest tensor.
    pub max_extent: usize,
    pub allows_tf32: bool,
}

impl Target {
    fn index_bound(&self, modes: &Modes) -> usize {
        self.max_extent.max(modes.size().k).max(modes.max_coordinate)
    }

    /// The vectorizations with several lanes, the longest first.
    pub(super) fn vectors(&self, modes: &Modes) -> impl Iterator<Item = Vectorization> {
        self.machine.vectors(self.dtype, self.index_bound(modes))
    }

    /// The vectorization with one lane. Only a small product is split on a device that has 64-bit indices, so its partial sums need
    /// no wider ones than its tensors do.
    pub(super) fn scalar(&self, modes: &Modes) -> Result<Vectorization> {
        self.machine.vectorization(self.dtype, 1, self.index_bound(modes))
    }
}

/// The part of a product that a block, a team or a thread computes. A split of K is a multiple of `k`.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Tile {
    /// How many cover the output.
    pub(super) fn count(self, size: GemmSize) -> usize {
        size.batch * size.m.div_ceil(self.m) * size.n.div_ceil(self.n)
    }

    /// The share of their multiply-adds that is useful.
    pub(super) fn utilization(self, size: GemmSize) -> f64 {
        let along = |size: usize, tile: usize| size as f64 / size.max(1).next_multiple_of(tile) as f64;
        along(size.m, self.m) * along(size.n, self.n) * along(size.k, self.k)
    }
}

/// What decides a kernel's split-K factor.
#[derive(Clone, Copy)]
pub(super) struct SplitRule {
    /// How many tiles the device works on at once.
    pub resident_tiles: usize,
    /// The shortest K of a split that only serves to fill the device.
    pub min_length: usize,
    /// The most loop iterations of a thread for each [`Tile::k`].
    pub iterations: usize,
}

/// A kernel, and how it covers a product.
pub(super) struct Schedule {
    pub kernel: GemmKernel,
    /// The product as this kernel sees it.
    pub modes: Modes,
    /// Whether A and B have changed places in `modes`.
    pub is_transposed: bool,
    pub tile: Tile,
    pub rule: SplitRule,
    pub threads: usize,
    /// The threads that share a tile.
    pub teams: Teams,
    pub shared_bytes: usize,
    /// See the fields of these names in [`GemmParams`].
    pub window: RowWindow,
    pub tap_stride: isize,
}

/// The arguments of every GEMM kernel, but for the workspace.
#[derive(Clone, Copy)]
pub(super) struct GemmArguments<'a> {
    pub a: Option<View<'a>>,
    pub b: Option<View<'a>>,
    pub bias: Option<View<'a>>,
    pub residual: Option<View<'a>>,
    pub out: View<'a>,
    pub activation: Activation,
    pub alpha: f64,
    pub beta: f64,
}

/// Declares an enum of the kernels, and one of their launches.
macro_rules! any_of {
    ($($Name:ident($kernel:ident)),+) => {
        /// One of the GEMM kernels.
        #[derive(Clone, Copy)]
        pub(super) enum GemmKernel {
            $($Name($kernel::Kernel)),+
        }

        enum GemmLaunch<G: Gpu> {
            $($Name(Launch<G, $kernel::Kernel>)),+
        }

        impl<G: Gpu> GemmLaunch<G> {
            fn new(device: Device, kernel: GemmKernel, config: LaunchConfig, params: &GemmParams) -> Result<Self> {
                match kernel {
                    $(GemmKernel::$Name(kernel) => Launch::with_config(device, kernel, config, params).map(Self::$Name)),+
                }
            }

            fn check_binding(&self, tensor: Option<View<'_>>) -> Result<()> {
                match self {
                    $(Self::$Name(launch) => launch.check_binding(tensor)),+
                }
            }

            fn run(&self, arguments: GemmArguments<'_>, context: &Context<'_>) -> Result<()> {
                let GemmArguments { a, b, bias, residual, out, activation, alpha, beta } = arguments;
                let partials = context.workspace.view();
                match self {
                    $(Self::$Name(launch) => launch.run(
                        context.stream,
                        &$kernel::Arguments { a, b, bias, residual, out, partials, activation, alpha, beta },
                    )),+
                }
            }
        }
    };
}

any_of!(
    Pipelined(pipelined_gemm),
    Gemv(gemv),
    Depthwise(depthwise),
    DepthwiseRows(depthwise_rows),
    Tiled(tiled_gemm),
    Direct(direct_gemm),
    Merge(merge_split_k)
);

fn padded<const N: usize>(modes: &[GemmMode]) -> [GemmMode; N] {
    std::array::from_fn(|index| *modes.get(index).unwrap_or(&GemmMode::UNIT))
}

impl Schedule {
    /// With blocks of the usual size, and a thread for each tile.
    pub(super) fn new(kernel: GemmKernel, modes: Modes, tile: Tile, rule: SplitRule) -> Self {
        Self {
            kernel,
            modes,
            is_transposed: false,
            tile,
            rule,
            threads: THREADS,
            teams: Teams::contiguous(1),
            shared_bytes: 0,
            window: RowWindow::default(),
            tap_stride: 0,
        }
    }

    /// The length of a split: short enough to fill the device, and to keep a thread's loops within its limit.
    fn split_length(&self, machine: &Machine) -> usize {
        let (size, rule) = (self.modes.size(), self.rule);
        let filling = (rule.resident_tiles / self.tile.count(size))
            .min(size.k / rule.min_length)
            .min(MAX_FILLING_SPLITS);
        let needed = size.k.div_ceil(self.tile.k).div_ceil(machine.max_iterations / rule.iterations);
        size.k.div_ceil(filling.max(needed).max(1)).max(1).next_multiple_of(self.tile.k)
    }

    fn params(&self, split_length: usize) -> GemmParams {
        let (modes, size) = (&self.modes, self.modes.size());
        let splits = size.k.div_ceil(split_length).max(1);
        let fastest =
            |modes: &[GemmMode], stride: fn(&GemmMode) -> isize| nearness(modes.first().map_or(0, stride));
        GemmParams {
            outer_modes: padded(&modes.batch),
            m_modes: padded(&modes.m),
            k_modes: padded(&modes.k),
            n_mode: modes.n,
            origin: modes.origin,
            bounds: modes.bounds,
            m: size.m,
            k: size.k,
            results: Divisor(size.batch * size.m * size.n),
            m_tiles: Divisor(size.m.div_ceil(self.tile.m)),
            n_tiles: Divisor(size.n.div_ceil(self.tile.n)),
            splits: Divisor(splits),
            split_length,
            tiles: self.tile.count(size).saturating_mul(splits),
            a_is_k_major: fastest(&modes.k, |mode| mode.a) < fastest(&modes.m, |mode| mode.a),
            b_is_k_major: fastest(&modes.k, |mode| mode.b) < nearness(modes.n.b),
            out_is_m_major: fastest(&modes.m, |mode| mode.out) < nearness(modes.n.out),
            teams: self.teams,
            window: self.window,
            tap_stride: self.tap_stride,
        }
    }
}

/// The launches of one product.
pub(super) struct Launches<G: Gpu> {
    main: GemmLaunch<G>,
    merge: Option<GemmLaunch<G>>,
    is_transposed: bool,
    pub workspace: usize,
}

impl<G: Gpu> Launches<G> {
    pub(super) fn new(schedule: &Schedule, target: &Target, activation: Activation) -> Result<Self> {
        let (&Target { device, machine, dtype, .. }, &Schedule { threads, tile, teams, .. }) =
            (target, schedule);
        let params = schedule.params(schedule.split_length(&machine));
        let GemmParams { results: Divisor(results), splits: Divisor(splits), k, .. } = params;
        let workspace =
            if splits > 1 { results.saturating_mul(splits * dtype.accumulator().size_in_bytes()) } else { 0 };
        if workspace > machine.max_tensor_bytes.min(u32::MAX as usize) || splits > machine.max_iterations / 2
        {
            let complaint = format_args!(
                "has {results} sums of {k} terms, whose {splits} parts are more than {device} can merge"
            );
            return Err(Error::unsupported("the problem", complaint));
        }

        let multiplications = tile.m * tile.n * params.split_length * schedule.window.taps.max(1);
        let config = LaunchConfig::new(params.tiles.div_ceil(threads / teams.size()), threads)
            .with_operations_per_thread(multiplications / teams.size());
        let config =
            LaunchConfig { shared_bytes: schedule.shared_bytes, ..config.with_activation(activation) };
        let merge = || {
            let kernel =
                GemmKernel::Merge(merge_split_k::Kernel { vectorization: target.scalar(&schedule.modes)? });
            let params = GemmParams { outer_modes: padded(&schedule.modes.of_results()), ..params };
            let config = LaunchConfig::new(results.div_ceil(THREADS), THREADS).with_activation(activation);
            GemmLaunch::new(device, kernel, config, &params)
        };
        Ok(Self {
            main: GemmLaunch::new(device, schedule.kernel, config, &params)?,
            merge: (splits > 1).then(merge).transpose()?,
            is_transposed: schedule.is_transposed,
            workspace,
        })
    }

    pub(super) fn check_binding(&self, tensor: Option<View<'_>>) -> Result<()> {
        self.main.check_binding(tensor)
    }

    pub(super) fn run(&self, mut arguments: GemmArguments<'_>, context: &Context<'_>) -> Result<()> {
        if self.is_transposed {
            std::mem::swap(&mut arguments.a, &mut arguments.b);
        }
        [&self.main].into_iter().chain(&self.merge).try_for_each(|launch| launch.run(arguments, context))
    }
}
