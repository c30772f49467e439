//! Local response normalization and its gradient. A thread has one element, and reads its window through the cache.

use polyop_handle::{Config, Error, Result};
use polyop_ops::{
    Context, Operand, Operator,
    lrn::Windows,
    ops::{self, Lrn, LrnBackward},
};

use crate::{
    Gpu, Kernel, Launch, LaunchConfig, Machine, Variant, kernel,
    kernel::{Divisor, THREADS},
    launch::{LAUNCH_HEAP_BYTES, machine_for},
    parameters,
};

parameters! {
    /// An axis that the window spans.
    struct WindowAxis {
        length: Divisor,
        stride: Divisor,
    }

    /// Along each axis, the window reaches from `before` elements before its center to `after` elements after it.
    struct LrnParams {
        axes: [WindowAxis; 3],
        before: usize,
        after: usize,
        elements: usize,
    }
}

kernel! {
    /// `out = x·(k + alpha·Σx²)^−beta`, where `alpha` is already divided by the window's size. With a `dy`, its gradient.
    mod lrn in lrn {
        params: LrnParams,
        tensors { x: In<Elements>, dy: Option<In<Elements>>, out: Out<Elements>, }
        scalars { alpha: f64, beta: f64, k: f64, }
    }
}

implement!(Lrn => Plan<G>, LrnBackward => Plan<G>);

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    machine.scalar_vectorizations().map(|vectorization| lrn::Kernel { vectorization }.variant()).collect()
}

struct Plan<G: Gpu> {
    launch: Launch<G, lrn::Kernel>,
    /// The elements of a window that is not clipped.
    window_size: f64,
}

impl<G: Gpu> Plan<G> {
    fn new(tensors: &mut [&mut Operand], size: i64, within_channel: bool, is_gradient: bool) -> Result<Self> {
        let Windows { axes, before, after, count } = Windows::arrange(size, within_channel, tensors);
        let input = &*tensors[0];
        let machine = machine_for::<G>(&[(input.name(), &input.with_layout(input.to_dense()))])?;
        // The gradient sums a window for each element of a window. The 2 covers the loops' own tests.
        let window: usize = axes.iter().map(|axis| axis.length.min(before + after + 1)).product();
        let iterations = (window + 2).saturating_pow(1 + u32::from(is_gradient));
        if iterations > machine.max_iterations {
            let (device, most) = (input.device(), machine.max_iterations);
            let complaint = format_args!(
                "is {size}, which takes a thread {iterations} steps, but {device} allows {most}"
            );
            return Err(Error::unsupported("size", complaint));
        }
        let axes = axes.map(|axis| WindowAxis { length: Divisor(axis.length), stride: Divisor(axis.inner) });
        let kernel = lrn::Kernel { vectorization: machine.vectorization(input.dtype(), 1, input.len())? };
        let params = LrnParams { axes, before, after, elements: input.len() };
        let config =
            LaunchConfig::new(input.len().div_ceil(THREADS), THREADS).with_operations_per_thread(iterations);
        let launch = Launch::with_config(input.device(), kernel, config, &params)?;
        Ok(Self { launch, window_size: count })
    }
}

impl<G: Gpu> Operator<Lrn> for Plan<G> {
    fn make(problem: &mut ops::lrn::Problem, _: &Config) -> Result<Self> {
        Self::new(&mut [&mut problem.input, &mut problem.out], problem.size, problem.within_channel, false)
    }

    fn heap_size_in_bytes(&self) -> usize {
        LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: ops::lrn::Operands<'_>, context: Context<'_>) -> Result<()> {
        let ops::lrn::Operands { input: x, ref out, alpha, beta, k, .. } = operands;
        let alpha = alpha / self.window_size;
        self.launch.run(context.stream, &lrn::Arguments { x, dy: None, out: out.view(), alpha, beta, k })
    }
}

impl<G: Gpu> Operator<LrnBackward> for Plan<G> {
    fn make(problem: &mut ops::lrn_backward::Problem, _: &Config) -> Result<Self> {
        let tensors = &mut [&mut problem.input, &mut problem.grad_output, &mut problem.grad_input];
        Self::new(tensors, problem.size, problem.within_channel, true)
    }

    fn heap_size_in_bytes(&self) -> usize {
        LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: ops::lrn_backward::Operands<'_>, context: Context<'_>) -> Result<()> {
        let ops::lrn_backward::Operands { input: x, grad_output, ref grad_input, alpha, beta, k, .. } =
            operands;
        let (dy, alpha) = (Some(grad_output), alpha / self.window_size);
        self.launch.run(context.stream, &lrn::Arguments { x, dy, out: grad_input.view(), alpha, beta, k })
    }
}
