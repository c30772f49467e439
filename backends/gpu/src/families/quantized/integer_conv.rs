//! The 8-bit convolution, as a direct one with a team of threads for each element of the result. Tensors keep their layouts.

use polyop_handle::{Config, DType, Error, Result};
use polyop_ops::{
    Context, Operand, Operator,
    quantized::{IntegerConv, IntegerConvShape, integer_conv},
};

use crate::{
    Gpu, Kernel, Launch, LaunchConfig, Machine, Variant, kernel,
    kernel::{Divisor, THREADS},
    launch::LAUNCH_HEAP_BYTES,
    parameters,
    patterns::{
        Teams,
        per_element::{single_lanes, strides},
    },
};

/// A team grows until each of its threads has about so many channels of a tap.
const CHANNELS_PER_THREAD: usize = 16;

parameters! {
    /// One spatial dimension, with its stride in each tensor. Output `o` reads tap `t` at `o·stride + t·dilation − begin`.
    struct WindowAxis {
        input_size: usize,
        output_size: Divisor,
        kernel: Divisor,
        stride: usize,
        dilation: usize,
        begin: usize,
        input: isize,
        weight: isize,
        out: isize,
    }

    /// A dimension that is not spatial, with its stride in each tensor that has it.
    struct OuterAxis {
        size: Divisor,
        input: isize,
        weight: isize,
        out: isize,
    }

    /// The tables with an entry for each filter are contiguous. A byte is XORed with its tensor's `flip` to make it unsigned.
    struct IntegerConvParams {
        teams: Teams,
        elements: usize,
        taps: usize,
        image: OuterAxis,
        group: OuterAxis,
        filter_axis: OuterAxis,
        channel: OuterAxis,
        axes: [WindowAxis; 3],
        input_flip: usize,
        weight_flip: usize,
        out_flip: usize,
    }
}

kernel! {
    /// The filter is the fastest index of the teams, and the image the slowest.
    mod direct_integer_conv in quantized {
        params: IntegerConvParams,
        tensors {
            input: In<Bytes>,
            input_zero_point: In<Bytes>,
            weight: In<Bytes>,
            weight_zero_point: In<Bytes>,
            multipliers: In<Elements>,
            out_zero_point: In<Bytes>,
            bias: Option<In<Words>>,
            out: Out<Bytes>,
        }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    machine
        .single_lanes(&[DType::F32])
        .map(|vectorization| direct_integer_conv::Kernel { vectorization }.variant())
        .collect()
}

pub(super) struct Plan<G: Gpu>(Launch<G, direct_integer_conv::Kernel>);

impl<G: Gpu> Operator<IntegerConv> for Plan<G> {
    fn make(problem: &mut integer_conv::Problem, _: &Config) -> Result<Self> {
        let tables =
            [&mut problem.weight_zero_point, &mut problem.multipliers].into_iter().chain(&mut problem.bias);
        tables.for_each(Operand::require_contiguous);
        let (shape, tensors) =
            (IntegerConvShape::of(problem), [&problem.input, &problem.weight, &problem.out]);
        let [input, weight, out] = tensors.map(strides::<6>);
        let [input_flip, weight_flip, out_flip] =
            tensors.map(|tensor| if tensor.dtype() == DType::I8 { 0x80 } else { 0 });
        let reach = shape.axes.map(|axis| {
            axis.output
                .saturating_mul(axis.stride)
                .saturating_add(axis.kernel.saturating_mul(axis.dilation))
                .max(axis.begin)
        });
        let (machine, vectorization) =
            single_lanes::<G>(&tensors, DType::F32, reach.into_iter().fold(shape.taps(), usize::max))?;

        let (teams, device) =
            (Teams::contiguous(shape.channels.div_ceil(CHANNELS_PER_THREAD)), problem.out.device());
        let taps = if shape.channels == 0 { 0 } else { shape.taps() };
        let iterations = taps.saturating_mul(shape.channels.div_ceil(teams.size()) + 8);
        if iterations > machine.max_iterations / 2 {
            let complaint = format_args!(
                "has {taps} taps of {} channels, which is more than {device} can sum",
                shape.channels
            );
            return Err(Error::unsupported(problem.weight.name(), complaint));
        }
        let axes = std::array::from_fn(|dim| WindowAxis {
            input_size: shape.axes[dim].input,
            output_size: Divisor(shape.axes[dim].output),
            kernel: Divisor(shape.axes[dim].kernel),
            stride: shape.axes[dim].stride,
            dilation: shape.axes[dim].dilation,
            begin: shape.axes[dim].begin,
            input: input[3 + dim],
            weight: weight[3 + dim],
            out: out[3 + dim],
        });
        let params = IntegerConvParams {
            teams,
            elements: problem.out.len(),
            taps,
            image: OuterAxis { size: Divisor(shape.batch), input: input[0], weight: 0, out: out[0] },
            group: OuterAxis { size: Divisor(shape.groups), input: input[1], weight: weight[0], out: out[1] },
            filter_axis: OuterAxis { size: Divisor(shape.filters), input: 0, weight: weight[1], out: out[2] },
            channel: OuterAxis { size: Divisor(shape.channels), input: input[2], weight: weight[2], out: 0 },
            axes,
            input_flip,
            weight_flip,
            out_flip,
        };
        let config = LaunchConfig::new(params.elements.div_ceil(teams.per_block()), THREADS)
            .with_operations_per_thread(iterations);
        Launch::with_config(device, direct_integer_conv::Kernel { vectorization }, config, &params).map(Self)
    }

    fn heap_size_in_bytes(&self) -> usize {
        LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: integer_conv::Operands<'_>, context: Context<'_>) -> Result<()> {
        let integer_conv::Operands {
            input,
            input_zero_point,
            weight,
            weight_zero_point,
            multipliers,
            out_zero_point,
            bias,
            ref out,
            ..
        } = operands;
        let arguments = direct_integer_conv::Arguments {
            input,
            input_zero_point,
            weight,
            weight_zero_point,
            multipliers,
            out_zero_point,
            bias,
            out: out.view(),
        };
        self.0.run(context.stream, &arguments)
    }
}
