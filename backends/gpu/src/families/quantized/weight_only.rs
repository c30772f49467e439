//! A linear layer with a narrow weight and few rows, or with experts. It is bound by reading the weight, so it is a GEMV for each row.
//!
//! A team of threads has one element of the result. For a block format, a first kernel rounds the input to 8 bits, and the dot products
//! are those of bytes. The core itself lowers a product with many rows to `gemm`.

use polyop_handle::{Config, DType, Error, Result};
use polyop_ops::{
    Activation, Choice, Context, Operand, Operator,
    quantized::{GROUP, QuantFormat, WeightOnlyLinear, WeightOnlyShape, weight_only_linear},
};

use crate::{
    Gpu, Kernel, Launch, LaunchConfig, Machine, Variant, kernel,
    kernel::{Divisor, THREADS},
    launch::LAUNCH_HEAP_BYTES,
    parameters,
    patterns::{Teams, per_element::single_lanes},
};

/// The words of a rounded group of the input: 8 of codes, the scale, and the scale times the sum of the codes.
const GROUP_WORDS: usize = 10;

/// A team is a warp, unless its threads would have fewer values of K than the first of these, or more than the second.
const WARP: usize = 32;
const VALUES_PER_THREAD: [usize; 2] = [GROUP, 16 * GROUP];

parameters! {
    /// The result is `rows` × N, and has `elements`. The input and the result are contiguous.
    struct WeightOnlyParams {
        teams: Teams,
        elements: usize,
        rows: Divisor,
        rows_per_input: Divisor,
        n: usize,
        k: usize,
        experts: usize,
        expert_stride: isize,
        row_stride: isize,
    }

    /// The input has so many groups of 32 values.
    struct RoundingParams {
        groups: usize,
    }
}

/// Both GEMVs have the same arguments, in other types. A row whose expert is out of range has a product of 0.
macro_rules! gemv_kernels {
    ($($(#[$doc:meta])+ $name:ident($Input:ty, $Weight:ty) { $($options:tt)+ },)+) => {
        kernel! {$(
            $(#[$doc])+
            mod $name in quantized {
                params: WeightOnlyParams,
                options { $($options)+ }
                tensors {
                    input: In<$Input>,
                    weight: In<$Weight>,
                    experts: Option<In<Indices>>,
                    bias: Option<In<Elements>>,
                    out: Out<Elements>,
                }
                scalars { activation: Activation, }
            }
        )+}
    };
}

gemv_kernels! {
    /// For a weight in a block format, and a rounded input.
    block_gemv(Words, Bytes) { format: QuantFormat, },
    /// For a weight of floats.
    narrow_gemv(Elements, CastElements) { cast_dtype: DType, },
}

kernel! {
    /// Rounds the input to 8 bits, with a thread for each group.
    mod round_input in quantized {
        params: RoundingParams,
        tensors { input: In<Elements>, rounded: Out<Words>, }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let all = |vectorization| {
        let blocks = QuantFormat::ALL
            .iter()
            .map(move |&format| block_gemv::Kernel { vectorization, format }.variant());
        let floats = [DType::F32, DType::F16, DType::BF16]
            .map(|cast_dtype| narrow_gemv::Kernel { vectorization, cast_dtype }.variant());
        blocks.chain(floats).chain([round_input::Kernel { vectorization }.variant()])
    };
    machine.single_lanes(&[DType::F32]).flat_map(all).collect()
}

pub(super) enum Plan<G: Gpu> {
    Blocks {
        rounding: Option<Launch<G, round_input::Kernel>>,
        gemv: Launch<G, block_gemv::Kernel>,
        workspace: usize,
    },
    Floats(Launch<G, narrow_gemv::Kernel>),
}

impl<G: Gpu> Operator<WeightOnlyLinear> for Plan<G> {
    fn make(problem: &mut weight_only_linear::Problem, _: &Config) -> Result<Self> {
        let shape @ WeightOnlyShape { rows, n, k, experts, .. } = WeightOnlyShape::of(problem);
        for tensor in [&mut problem.input, &mut problem.out].into_iter().chain(&mut problem.bias) {
            tensor.require(DType::F32, tensor.to_contiguous());
        }
        problem.experts.iter_mut().for_each(Operand::require_indices);
        let (weight, device) = (problem.weight.require_rows(problem.weight.dtype()), problem.out.device());
        let [fewest, most] = VALUES_PER_THREAD;
        let teams = Teams::contiguous(WARP.min(k.div_ceil(fewest)).max(k.div_ceil(most)));
        let tensors = [&problem.out, &problem.input, &problem.weight];
        let (machine, vectorization) = single_lanes::<G>(&tensors, DType::F32, experts.max(k))?;
        if k / teams.size() > machine.max_iterations / 2 {
            return Err(Error::unsupported(
                problem.input.name(),
                format_args!("has a K of {k}, which is more than {device} can sum"),
            ));
        }
        let params = WeightOnlyParams {
            teams,
            elements: rows * n,
            rows: Divisor(rows),
            rows_per_input: Divisor(shape.rows_per_input),
            n,
            k,
            experts,
            expert_stride: weight.strides()[0],
            row_stride: weight.strides()[1],
        };
        let config = LaunchConfig::new(params.elements.div_ceil(teams.per_block()), THREADS);
        let config = config.with_operations_per_thread(k / teams.size()).with_activation(problem.activation);
        let Some(format) = problem.format else {
            let kernel = narrow_gemv::Kernel { vectorization, cast_dtype: weight.dtype() };
            return Launch::with_config(device, kernel, config, &params).map(Self::Floats);
        };
        let groups = problem.input.len() / GROUP;
        let rounding = || {
            Launch::new(
                device,
                round_input::Kernel { vectorization },
                groups.div_ceil(THREADS),
                &RoundingParams { groups },
            )
        };
        Ok(Self::Blocks {
            rounding: (groups > 0).then(rounding).transpose()?,
            gemv: Launch::with_config(device, block_gemv::Kernel { vectorization, format }, config, &params)?,
            workspace: groups * GROUP_WORDS * size_of::<i32>(),
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        if let Self::Blocks { workspace, .. } = self { *workspace } else { 0 }
    }

    fn heap_size_in_bytes(&self) -> usize {
        2 * LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: weight_only_linear::Operands<'_>, context: Context<'_>) -> Result<()> {
        let weight_only_linear::Operands { input, weight, experts, bias, activation, ref out, .. } = operands;
        let (stream, out, rounded) = (context.stream, out.view(), context.workspace.view());
        match self {
            Self::Floats(gemv) => {
                gemv.run(stream, &narrow_gemv::Arguments { input, weight, experts, bias, out, activation })
            }
            Self::Blocks { rounding, gemv, .. } => {
                rounding
                    .iter()
                    .try_for_each(|launch| launch.run(stream, &round_input::Arguments { input, rounded }))?;
                gemv.run(
                    stream,
                    &block_gemv::Arguments { input: rounded, weight, experts, bias, out, activation },
                )
            }
        }
    }
}
