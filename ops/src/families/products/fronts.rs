//! PyTorch's matrix products and convolutions.

use polyop_handle::{Result, ensure};

use super::{
    convolution::*,
    gemm::{Gemm, check_broadcasts, gemm},
    geometry::{Geometry, Windows, backward_of},
    matmul::MatmulShape,
};
use crate::{
    Activation, Front, Operand, Planner, Scalar, built_in, pooling::PerAxis, quantized::WeightOnlyLinear,
};

crate::listed!(Mm, Bmm, Addmm, Matmul, Linear, Convolution, ConvolutionBackward);

built_in! {
    /// PyTorch's `mm`: `out[m, n] = Σ self[m, k]·mat2[k, n]`.
    #[example]
    /// let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let b = View::new(&[10.0_f32, 1.0], &[2, 1])?;
    /// let y = Mm::run(Mm::args(&a, &b))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [12.0, 34.0]);
    pub struct Mm: Front in mm {
        /// Floats, M × K.
        input as "self": Input,
        /// K × N.
        mat2: Input,
    } -> {
        /// M × N.
        out: Output,
    }
}

built_in! {
    /// PyTorch's `bmm`: `out[b, m, n] = Σ self[b, m, k]·mat2[b, k, n]`.
    #[example]
    /// let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 1, 2])?;
    /// let b = View::new(&[10.0_f32, 1.0, 1.0, 10.0], &[2, 2, 1])?;
    /// let y = Bmm::run(Bmm::args(&a, &b))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [12.0, 43.0]);
    pub struct Bmm: Front in bmm {
        /// Floats, B × M × K.
        input as "self": Input,
        /// B × K × N.
        mat2: Input,
    } -> {
        /// B × M × N.
        out: Output,
    }
}

built_in! {
    /// PyTorch's `addmm`: `beta·self + alpha·mat1·mat2`.
    #[example]
    /// let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let b = View::new(&[10.0_f32, 1.0], &[2, 1])?;
    /// let c = View::new(&[0.5_f32], &[1])?;
    /// let y = Addmm::run(Addmm::args(&c, &a, &b).alpha(2.0))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [24.5, 68.5]);
    pub struct Addmm: Front in addmm {
        /// It broadcasts to M × N.
        input as "self": Input,
        /// Floats, M × K.
        mat1: Input,
        /// K × N.
        mat2: Input,
        /// If it is 0, `self` is not read.
        beta: Scalar = 1.0,
        /// The weight of the product.
        alpha: Scalar = 1.0,
    } -> {
        /// M × N.
        out: Output,
    }
}

built_in! {
    /// PyTorch's `matmul`: `out[…, m, n] = Σ self[…, m, k]·other[…, k, n]`.
    ///
    /// Batches broadcast, and a vector is a matrix whose added dimension the result lacks.
    #[example]
    /// let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let b = View::new(&[10.0_f32, 1.0], &[2])?;
    /// let y = Matmul::run(Matmul::args(&a, &b))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [12.0, 34.0]);
    pub struct Matmul: Front in matmul {
        /// Floats, … × M × K, or K.
        input as "self": Input,
        /// … × K × N, or K.
        other: Input,
    } -> {
        /// … × M × N.
        out: Output,
    }
}

built_in! {
    /// PyTorch's `linear`: `input·weightᵀ + bias`.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 2])?;
    /// let bias = View::new(&[0.5_f32], &[1])?;
    /// let y = Linear::run(Linear::args(&x, &w).bias(&bias))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [12.5, 34.5]);
    pub struct Linear: Front in linear {
        /// Floats, … × K.
        input: Input,
        /// N × K, or K. It may be f16 or bf16 beside an f32 input. A constant is packed only once.
        weight: Input,
        /// It broadcasts to the output.
        bias: Option<Input>,
    } -> {
        /// … × N.
        out: Output,
    }
}

/// Declares a front with PyTorch's geometry between its tensors and its other arguments.
macro_rules! convolving {
    ($(#[$($doc:tt)*])+ $Op:ident in $module:ident { $($tensors:tt)* } { $($others:tt)* } -> $results:tt) => {
        built_in! {
            $(#[$($doc)*])+
            pub struct $Op: Front in $module {
                $($tensors)*
                /// The distance between windows.
                stride: Ints,
                /// On both sides of each spatial dimension.
                padding: Ints,
                /// The distance between taps.
                dilation: Ints,
                /// Whether it is a deconvolution.
                transposed: bool,
                /// Lengthens a deconvolution's output at its end.
                output_padding: Ints,
                /// The channels are cut into this many parts, which don't meet.
                groups: i64,
                $($others)*
            } -> $results
        }
    };
}

convolving! {
    /// PyTorch's `convolution`: `out[n, f, o] = bias[f] + Σ input[n, c, o·stride + t·dilation − padding]·weight[f, c, t]`.
    ///
    /// The sum is over the taps `t`, and the channels `c` of the filter's group. Transposed, it is `deconv`.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0, 3.0], &[1, 1, 3])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
    /// let y = Convolution::run(Convolution::args(&x, &w, 1, 0, 1, false, 0, 1))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [12.0, 23.0]);
    Convolution in convolution {
        /// Floats, N × C × 1 to 3 spatial dimensions.
        input: Input,
        /// OC × C/groups × the kernel, or if transposed C × OC/groups × the kernel. A constant is packed only once.
        weight: Input,
        /// One for each of the OC channels.
        bias: Option<Input>,
    } {} -> {
        /// N × OC × the spatial dimensions.
        out: Output,
    }
}

convolving! {
    /// PyTorch's `convolution_backward`. Each term `input·weight` of an output adds `grad_output·weight` to its
    /// input's gradient, and `grad_output·input` to its weight's. `grad_bias = Σ grad_output`.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0, 3.0], &[1, 1, 3])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
    /// let dy = View::new(&[1.0_f32, 2.0], &[1, 1, 2])?;
    /// let args = ConvolutionBackward::args(&dy, &x, &w, 1, 0, 1, false, 0, 1, [true; 3]);
    /// let all = ConvolutionBackward::run(args)?;
    /// assert_eq!(all.grad_input.unwrap().to_vec::<f32>()?, [10.0, 21.0, 2.0]);
    /// assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [5.0, 8.0]);
    ConvolutionBackward in convolution_backward {
        /// The gradient of `out`.
        grad_output: Input,
        /// That of the forward call.
        input: Input,
        /// That of the forward call.
        weight: Input,
        /// Not needed, since the weight tells.
        bias_sizes: Option<Ints>,
    } {
        /// Which of the three gradients to compute.
        output_mask: Mask,
    } -> {
        /// The input's shape and dtype.
        grad_input: Option<Output>,
        /// The weight's shape and dtype.
        grad_weight: Option<Output>,
        /// One for each channel of the output.
        grad_bias: Option<Output>,
    }
}

fn check_rank(tensors: [&Operand; 2], rank: usize) -> Result<()> {
    for tensor in tensors {
        ensure!(
            tensor.rank() == rank,
            tensor.name(),
            "has shape {:?}, but must have {rank} dimensions",
            tensor.shape()
        );
    }
    Ok(())
}

/// What turns a product into `alpha·product + beta·c`.
struct Addend {
    c: Option<Operand>,
    alpha: Scalar,
    beta: Scalar,
}

impl Addend {
    fn unscaled(c: Option<Operand>) -> Self {
        Self { c, alpha: Scalar::fixed(1.0), beta: Scalar::fixed(1.0) }
    }
}

/// Validates and adds a `matmul`, whose factors have one dtype as in PyTorch.
fn add_matmul(
    planner: &mut Planner<'_>,
    a: Operand,
    b: Operand,
    addend: Addend,
    out: &mut Operand,
) -> Result<()> {
    a.check_float()?;
    b.check_dtype(&[a.dtype()])?;
    planner.call::<Gemm>(as_gemm(a, b, addend, out)?)
}

/// Validates the shapes of a `matmul`.
fn as_gemm(a: Operand, b: Operand, addend: Addend, out: &mut Operand) -> Result<gemm::Problem> {
    let (Addend { c, alpha, beta }, shape) = (addend, MatmulShape::new(a, b)?);
    out.expect(a.dtype(), shape.result()?)?;
    c.iter().try_for_each(|c| check_broadcasts(c, out))?;
    let c = c.map(|c| shape.with_added_dims(c.broadcast_to(out.shape())?)).transpose()?;
    Ok(Gemm::problem(shape.a, shape.b).c(c).alpha(alpha).beta(beta).out(shape.with_added_dims(*out)?))
}

impl Front for Mm {
    type Core = Gemm;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        check_rank([&problem.input, &problem.mat2], 2)?;
        add_matmul(planner, problem.input, problem.mat2, Addend::unscaled(None), &mut problem.out)
    }
}

impl Front for Bmm {
    type Core = Gemm;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        check_rank([&problem.input, &problem.mat2], 3)?;
        let [ours, theirs] = [problem.mat2, problem.input].map(|tensor| tensor.shape()[0]);
        ensure!(ours == theirs, "mat2", "has a batch of {ours}, but self has one of {theirs}");
        add_matmul(planner, problem.input, problem.mat2, Addend::unscaled(None), &mut problem.out)
    }
}

impl Front for Addmm {
    type Core = Gemm;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        check_rank([&problem.mat1, &problem.mat2], 2)?;
        let addend = Addend { c: Some(problem.input), alpha: problem.alpha, beta: problem.beta };
        add_matmul(planner, problem.mat1, problem.mat2, addend, &mut problem.out)
    }
}

impl Front for Matmul {
    type Core = Gemm;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        add_matmul(planner, problem.input, problem.other, Addend::unscaled(None), &mut problem.out)
    }
}

impl Front for Linear {
    type Core = Gemm;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let linear::Problem { input, weight, bias, .. } = *problem;
        ensure!(
            weight.rank() <= 2,
            "weight",
            "has shape {:?}, but must have 1 or 2 dimensions",
            weight.shape()
        );
        input.check_float()?;
        weight.check_dtype(input.dtype_or_narrower())?;
        let b = if weight.rank() == 2 { weight.transposed()? } else { weight };
        let gemm = as_gemm(input, b, Addend::unscaled(bias), &mut problem.out)?;
        // The other core has kernels that read narrow rows where they lie.
        let has_narrow_rows = weight.dtype() != input.dtype() && matches!(weight.strides(), [_, 1]);
        if has_narrow_rows && bias.is_none_or(|bias| bias.shape() == &weight.shape()[..1]) {
            let planner = planner.instead_of::<Gemm, WeightOnlyLinear>();
            return planner.weight_only_linear(
                [input, weight, problem.out],
                None,
                bias,
                Activation::identity(),
            );
        }
        planner.call::<Gemm>(gemm)
    }
}

/// The [`Geometry`] of a problem of the two fronts, with complaints in their words.
macro_rules! geometry {
    ($problem:ident) => {{
        let (padding, output_padding) =
            (PerAxis("padding", $problem.padding), PerAxis("output_padding", $problem.output_padding));
        let windows = Windows {
            strides: PerAxis("stride", $problem.stride),
            begin: padding,
            end: padding,
            dilation: PerAxis("dilation", $problem.dilation),
            groups: $problem.groups,
            output_padding: $problem.transposed.then_some(output_padding),
        };
        let geometry = Geometry::new(&$problem.input, &$problem.weight, &windows)?;
        output_padding.expand($problem.input.rank() - 2, 0).map(drop)?;
        ensure!(
            geometry.output_channels > 0 && geometry.filters() > 0,
            "weight",
            "has shape {:?}, with no filters",
            $problem.weight.shape()
        );
        geometry
    }};
}

/// A core's problem, with the windows of a front's.
macro_rules! placed {
    ($problem:ident, $core:expr) => {
        $core
            .strides($problem.stride)
            .padding_begin($problem.padding)
            .padding_end($problem.padding)
            .dilation($problem.dilation)
            .groups($problem.groups)
    };
}

impl Front for Convolution {
    type Core = Conv;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let geometry = geometry!(problem);
        geometry.check_forward(
            &problem.input,
            problem.bias,
            geometry.output(&problem.input)?,
            &mut problem.out,
        )?;
        match problem.transposed {
            false => planner.call::<Conv>(
                placed!(problem, Conv::problem(problem.input, problem.weight))
                    .bias(problem.bias)
                    .out(problem.out),
            ),
            true => {
                let deconv = placed!(problem, Deconv::problem(problem.input, problem.weight))
                    .output_padding(problem.output_padding);
                planner
                    .instead_of::<Conv, Deconv>()
                    .call::<Deconv>(deconv.bias(problem.bias).out(problem.out))
            }
        }
    }
}

impl Front for ConvolutionBackward {
    type Core = ConvBackward;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let (geometry, extra) = (geometry!(problem), problem.output_padding);
        ensure!(
            problem.transposed || extra.iter().all(|&extra| extra == 0),
            "output_padding",
            "is {extra:?}, but the convolution is not transposed"
        );
        let (dy, input, weight, mask) =
            (problem.grad_output, problem.input, problem.weight, problem.output_mask);
        geometry.check_backward(backward_of!(problem), geometry.output(&input)?.shape())?;
        macro_rules! core_problem {
            ($Core:ident) => {
                placed!(problem, $Core::problem(dy, input, weight))
                    .output_mask(mask)
                    .grad_input(problem.grad_input)
                    .grad_weight(problem.grad_weight)
                    .grad_bias(problem.grad_bias)
            };
        }
        match problem.transposed {
            false => planner.call::<ConvBackward>(core_problem!(ConvBackward)),
            true => planner
                .instead_of::<ConvBackward, DeconvBackward>()
                .call::<DeconvBackward>(core_problem!(DeconvBackward).output_padding(extra)),
        }
    }
}
