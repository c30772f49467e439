//! Separable resampling and its transpose. Each axis is a sparse matrix in CSR form, which a call builds in its workspace.
//!
//! The height and the width are resampled together, tile by tile (`planes`). The depth has a pass of its own, through the
//! workspace, on the side where the tensor is smaller.

mod planes;
mod table;

use planes::Planes;
use polyop_handle::{Config, Isa, Result};
use polyop_ops::{
    Context, Operator, Registry,
    resampling::{Interpolation, Resample, ResampledAxis, resample},
};
use table::Table;

use crate::{
    machine,
    registration::{SIMD, register_step},
    simd::{self, Lane, LaneKernel, Vector},
};

pub(crate) fn register(registry: &Registry) -> Result<()> {
    register_step::<Resample, Resampler>(registry, SIMD)
}

struct Resampler {
    isa: Isa,
    axes: [ResampledAxis; 3],
    /// How many channels are interleaved, and how many volumes of D × H × W such pixels there are.
    channels: usize,
    volumes: usize,
    /// The bytes of the tensor between the two passes, if there are two.
    between_bytes: usize,
}

impl Operator<Resample> for Resampler {
    fn make(problem: &mut resample::Problem, config: &Config) -> Result<Self> {
        let (axes, channels, real) =
            (Resample::axes(problem), Resample::arrange(problem), problem.input.dtype().accumulator());
        [&mut problem.input, &mut problem.out].into_iter().for_each(|tensor| tensor.require_dtype(real));
        let (from, to) = (problem.input.shape(), problem.out.shape());
        let plane = if to[2] < from[2] { from[3] * from[4] } else { to[3] * to[4] };
        let between = [from[0], from[1], from[2].min(to[2]), plane, real.size_in_bytes()]
            .into_iter()
            .fold(1, usize::saturating_mul);
        let between_bytes = if axes[0].is_identity() { 0 } else { between };
        Ok(Self {
            isa: machine::isa(config)?,
            axes,
            channels,
            volumes: from[0] * from[1] / channels,
            between_bytes,
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.axes.iter().map(Table::size_in_bytes).fold(self.between_bytes, usize::saturating_add)
    }

    fn call(&self, operands: resample::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch_lanes(self.isa, operands.input.dtype(), ResampleCall { plan: self, operands, context })
    }
}

struct ResampleCall<'a, 'b, 'c> {
    plan: &'a Resampler,
    operands: resample::Operands<'b>,
    context: Context<'c>,
}

impl LaneKernel for ResampleCall<'_, '_, '_> {
    type Output = Result<()>;

    fn run<V: Vector>(self) -> Result<()> {
        if const { !V::Scalar::IS_FLOAT } {
            unreachable!("only floats are resampled");
        }
        let Self { plan: &Resampler { axes, channels, volumes, .. }, mut operands, mut context } = self;
        let (mut workspace, stream) = (context.workspace.as_mut_bytes()?, context.stream);
        let [depth, height, width] =
            axes.map(|axis| Table::build(&axis, operands.transposed, &mut workspace));
        let (input, out) =
            (operands.input.as_slice::<V::Scalar>()?, operands.out.as_mut_slice::<V::Scalar>()?);
        let is_shift = axes[2].is_identity()
            || matches!(axes[2].interpolation, Interpolation::Reflect | Interpolation::Replicate);
        let doubles = channels == 1 && width.doubles();
        let across =
            |planes| Planes { planes, vertical: height, horizontal: width, channels, is_shift, doubles };
        if axes[0].is_identity() {
            return across(volumes * depth.sources).run::<V>(input, out, stream);
        }
        // For the depth, a whole plane is one row.
        let down = |pixels| Planes {
            planes: volumes,
            vertical: depth,
            horizontal: Table::identity(pixels * channels),
            channels: 1,
            is_shift: true,
            doubles: false,
        };
        let between = bytemuck::cast_slice_mut(workspace);
        let [first, second] = match depth.results() < depth.sources {
            true => [down(height.sources * width.sources), across(volumes * depth.results())],
            false => [across(volumes * depth.sources), down(height.results() * width.results())],
        };
        first.run::<V>(input, between, stream)?;
        second.run::<V>(between, out, stream)
    }
}
