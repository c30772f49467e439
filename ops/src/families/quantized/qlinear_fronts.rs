//! ONNX's 8-bit convolution and matrix product.

use polyop_handle::{DType, Layout, Result};

use super::{
    affine::{BYTES, one_for_each, one_number},
    integer_core::IntegerConv,
};
use crate::{
    Front, Ints, Operand, Planner, built_in,
    pooling::PerAxis,
    products::{Axis, Geometry, MatmulShape, Windows},
};

crate::listed!(QlinearConv, QlinearMatmul);

built_in! {
    /// ONNX's `QLinearConv`: the convolution of the dequantized input and weight, quantized again.
    ///
    /// The sums are exact in i32. Each is multiplied in f32 by `input_scale·weight_scale / out_scale`, and rounded with ties to even.
    #[example]
    /// let x = View::new(&[11_u8, 12, 13], &[1, 1, 3])?;
    /// let w = View::new(&[10_i8, 1], &[1, 1, 2])?;
    /// let (one, ten, zero) = (View::new(&[1.0_f32], &[])?, View::new(&[10_u8], &[])?, View::new(&[0_i8], &[])?);
    /// let y = QlinearConv::args(&x, &one, &ten, &w, &one, &zero, &one, &ten).run()?.out;
    /// assert_eq!(y.to_vec::<u8>()?, [22, 33]);
    pub struct QlinearConv: Front in qlinear_conv {
        /// u8 or i8, N × C × 1 to 3 spatial dimensions. Channels-last is the quicker layout.
        input: Input,
        /// One float.
        input_scale: Input,
        /// One number, in the input's dtype. It is also the value of the padding.
        input_zero_point: Input,
        /// u8 or i8, OC × C/groups × the kernel. A constant is packed only once.
        weight: Input,
        /// One float, or one for each of the OC channels.
        weight_scale: Input,
        /// Likewise, in the weight's dtype.
        weight_zero_point: Input,
        /// One float.
        out_scale: Input,
        /// One u8 or i8.
        out_zero_point: Input,
        /// i32, one for each of the OC channels. Its scale is `input_scale·weight_scale`.
        bias: Option<Input>,
        /// The distance between windows.
        strides: Ints = 1,
        /// The padding before each spatial dimension.
        padding_begin: Ints = 0,
        /// Likewise, after it.
        padding_end: Ints = 0,
        /// The distance between taps.
        dilation: Ints = 1,
        /// The channels are cut into this many parts, which don't meet.
        groups: i64 = 1,
    } -> {
        /// N × OC × one for each window, in the dtype of `out_zero_point`.
        out: Output,
    }
}
crate::symmetric_padding!(qlinear_conv);

built_in! {
    /// ONNX's `QLinearMatMul`: `matmul` of the dequantized factors, quantized again as by `qlinear_conv`.
    #[example]
    /// let a = View::new(&[11_u8, 12, 13, 14], &[2, 2])?;
    /// let b = View::new(&[10_i8, 1], &[2, 1])?;
    /// let (one, ten, zero) = (View::new(&[1.0_f32], &[])?, View::new(&[10_u8], &[])?, View::new(&[0_i8], &[])?);
    /// let y = QlinearMatmul::args(&a, &one, &ten, &b, &one, &zero, &one, &ten).run()?.out;
    /// assert_eq!(y.to_vec::<u8>()?, [22, 44]);
    pub struct QlinearMatmul: Front in qlinear_matmul {
        /// u8 or i8, … × M × K, or K.
        a: Input,
        /// One float.
        a_scale: Input,
        /// One number, in the dtype of `a`.
        a_zero_point: Input,
        /// u8 or i8, … × K × N, or K. A constant is packed only once.
        b: Input,
        /// One float, or one for each of the N columns.
        b_scale: Input,
        /// Likewise, in the dtype of `b`.
        b_zero_point: Input,
        /// One float.
        out_scale: Input,
        /// One u8 or i8.
        out_zero_point: Input,
    } -> {
        /// … × M × N, in the dtype of `out_zero_point`.
        out: Output,
    }
}

/// A tensor with the two numbers that give it its meaning.
#[derive(Clone, Copy)]
struct Quantized {
    values: Operand,
    scale: Operand,
    zero_point: Operand,
}

/// `input_scale·weight_scale / out_scale` for each of `filters`.
fn multipliers(
    planner: &mut Planner<'_>,
    [input, weight, out]: [Quantized; 3],
    filters: usize,
) -> Result<Operand> {
    [input, weight, out].iter().try_for_each(|tensor| tensor.scale.check_float())?;
    let (input, out) = (one_number(input.scale)?, one_number(out.scale)?);
    let weight = one_for_each(weight.scale, filters)?;
    let multipliers = planner.contiguous("the scales", DType::F32, &[filters])?;
    planner
        .map(DType::F32, |map| map.write(multipliers, map.read(input) * map.read(weight) / map.read(out)))?;
    Ok(multipliers)
}

/// Calls the core. The values have their groups as a dimension already, and `per_group` does the same for a vector of `filters`.
fn call_core(
    planner: &mut Planner<'_>,
    tensors @ [input, weight, out]: [Quantized; 3],
    bias: Option<Operand>,
    axes: [Axis; 3],
    (filters, per_group): (usize, impl Fn(Operand) -> Result<Operand>),
) -> Result<()> {
    let in_3d = |tensor: Operand| (tensor.rank()..6).try_fold(tensor, |tensor, _| tensor.unsqueeze(3));
    let each = |value: fn(Axis) -> usize| Ints::from_iter(axes.map(|axis| value(axis) as i64));
    let core = IntegerConv::problem(
        in_3d(input.values)?,
        one_number(input.zero_point)?,
        in_3d(weight.values)?,
        per_group(one_for_each(weight.zero_point, filters)?)?,
        per_group(multipliers(planner, tensors, filters)?)?,
        one_number(out.zero_point)?,
        each(|axis| axis.stride),
        each(|axis| axis.begin),
        each(|axis| axis.dilation),
    );
    planner.call::<IntegerConv>(core.bias(bias.map(per_group).transpose()?).out(in_3d(out.values)?))
}

impl Front for QlinearConv {
    type Core = IntegerConv;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let windows = Windows {
            strides: PerAxis("strides", problem.strides),
            begin: PerAxis("padding_begin", problem.padding_begin),
            end: PerAxis("padding_end", problem.padding_end),
            dilation: PerAxis("dilation", problem.dilation),
            groups: problem.groups,
            output_padding: None,
        };
        let geometry = Geometry::of_shapes(&problem.input, &problem.weight, &windows)?;
        let (groups, filters) = (geometry.groups, geometry.filters());
        problem.out_zero_point.check_dtype(&BYTES)?;
        problem.out.expect(problem.out_zero_point.dtype(), geometry.output(&problem.input)?)?;
        problem.bias.iter().try_for_each(|bias| bias.check_shape(&[filters]))?;
        let grouped = |values: Operand, dim, scale, zero_point| {
            values.unflatten(dim, groups).map(|values| Quantized { values, scale, zero_point })
        };
        let tensors = [
            grouped(problem.input, 1, problem.input_scale, problem.input_zero_point)?,
            grouped(problem.weight, 0, problem.weight_scale, problem.weight_zero_point)?,
            grouped(problem.out, 1, problem.out_scale, problem.out_zero_point)?,
        ];
        call_core(
            planner,
            tensors,
            problem.bias,
            geometry.axes,
            (filters, |vector: Operand| vector.unflatten(0, groups)),
        )
    }
}

impl Front for QlinearMatmul {
    type Core = IntegerConv;

    /// A row of `a` is an image of one pixel, and each matrix of a batched `b` is a group.
    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let shape = MatmulShape::new(problem.a, problem.b)?;
        problem.out_zero_point.check_dtype(&BYTES)?;
        problem.out.expect(problem.out_zero_point.dtype(), shape.result()?)?;
        let (a, b, out) = (shape.a, shape.b, shape.with_added_dims(problem.out)?);
        let (&[k, n], batch) =
            (b.shape().last_chunk().expect("it is a matrix"), &out.shape()[..out.rank() - 2]);
        let groups = if b.rank() == 2 || out.is_empty() { 1 } else { batch.iter().product() };
        let rows = out.len() / (groups * n).max(1);
        // groups × `rows` × `columns`, from a tensor that broadcasts over the batch.
        let mut stacked = |tensor: Operand, [rows, columns]: [usize; 2]| {
            if out.is_empty() {
                return planner.temporary(
                    tensor.name(),
                    tensor.dtype(),
                    Layout::contiguous(&[1, rows, columns])?,
                );
            }
            if tensor.rank() == 2 && groups == 1 {
                return tensor.unsqueeze(0);
            }
            let whole = tensor.broadcast_to(&[batch, &tensor.shape()[tensor.rank() - 2..]].concat())?;
            planner.as_contiguous(whole, tensor.dtype())?.reshape(&[groups, rows, columns])
        };
        let (a, b) = (stacked(a, [rows, k])?.permute(&[1, 0, 2])?, stacked(b, [k, n])?.transposed()?);
        planner.through_contiguous(out, out.dtype(), |planner, out| {
            let out = out.reshape(&[groups, rows, n])?.permute(&[1, 0, 2])?;
            let tensors = [
                Quantized { values: a, scale: problem.a_scale, zero_point: problem.a_zero_point },
                Quantized { values: b, scale: problem.b_scale, zero_point: problem.b_zero_point },
                Quantized { values: out, scale: problem.out_scale, zero_point: problem.out_zero_point },
            ];
            call_core(
                planner,
                tensors,
                None,
                [Axis::UNIT; 3],
                (n, |vector: Operand| vector.broadcast_to(&[groups, n])),
            )
        })
    }
}
