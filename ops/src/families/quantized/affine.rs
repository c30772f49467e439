//! ONNX's conversions between floats and 8-bit integers: `real = scale·(integer − zero_point)`.

use polyop_handle::{DType, Result, ensure};

use crate::{Front, Operand, Planner, built_in, elementwise::Map};

crate::listed!(QuantizeLinear, DequantizeLinear);

pub(super) const BYTES: [DType; 2] = [DType::U8, DType::I8];

/// The lowest and the highest value of u8 or i8.
pub(super) fn byte_range(dtype: DType) -> [f64; 2] {
    if dtype == DType::U8 { [0.0, 255.0] } else { [-128.0, 127.0] }
}

built_in! {
    /// ONNX's `QuantizeLinear`: `round(input / scale) + zero_point`, with ties to even, and saturated.
    #[example]
    /// let x = View::new(&[-1.0_f32, 1.25, 900.0], &[3])?;
    /// let (scale, zero) = (View::new(&[0.5_f32], &[])?, View::new(&[10_u8], &[])?);
    /// assert_eq!(QuantizeLinear::args(&x, &scale, &zero).run()?.out.to_vec::<u8>()?, [8, 12, 255]);
    pub struct QuantizeLinear: Front in quantize_linear {
        /// Floats.
        input: Input,
        /// One number, or one for each index along `axis`, in the input's dtype or f32.
        scale: Input,
        /// u8 or i8, likewise.
        zero_point: Input,
        /// It counts only if there are several scales or zero points.
        axis: i64 = 1,
    } -> {
        /// The input's shape, in the dtype of the zero point.
        out: Output,
    }
}

built_in! {
    /// ONNX's `DequantizeLinear`: `(input − zero_point)·scale`.
    #[example]
    /// let x = View::new(&[8_u8, 12], &[2])?;
    /// let (scale, zero) = (View::new(&[0.5_f32], &[])?, View::new(&[10_u8], &[])?);
    /// assert_eq!(DequantizeLinear::args(&x, &scale, &zero).run()?.out.to_vec::<f32>()?, [-1.0, 1.0]);
    pub struct DequantizeLinear: Front in dequantize_linear {
        /// u8, i8 or i32.
        input: Input,
        /// Floats: one number, or one for each index along `axis`.
        scale: Input,
        /// Likewise, in the input's dtype.
        zero_point: Input,
        /// It counts only if there are several scales or zero points.
        axis: i64 = 1,
    } -> {
        /// The input's shape, in the dtype of the scale.
        out: Output,
    }
}

/// A scale or a zero point that must be one number, as a tensor without dimensions.
pub(super) fn one_number(parameter: Operand) -> Result<Operand> {
    ensure!(
        parameter.len() == 1,
        parameter.name(),
        "has shape {:?}, but must be one number",
        parameter.shape()
    );
    (0..parameter.rank()).try_fold(parameter, |parameter, _| parameter.select(0, 0))
}

/// A scale or a zero point that is one number or `count`, as a vector of `count`.
pub(super) fn one_for_each(parameter: Operand, count: usize) -> Result<Operand> {
    if parameter.len() == 1 {
        return one_number(parameter)?.broadcast_to(&[count]);
    }
    let shape = parameter.shape();
    ensure!(shape == [count], parameter.name(), "has shape {shape:?}, but must be one number or {count}");
    Ok(parameter)
}

/// A scale or a zero point, in a shape that broadcasts to `input`.
fn along_axis(parameter: Operand, input: &Operand, axis: i64) -> Result<Operand> {
    if parameter.len() == 1 || input.rank() == 0 {
        return one_number(parameter);
    }
    let axis = input.axis("axis", axis)?;
    one_for_each(parameter, input.shape()[axis])?.along(axis, input.rank())
}

impl Front for QuantizeLinear {
    type Core = Map;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let quantize_linear::Problem { input, scale, zero_point, axis, .. } = *problem;
        input.check_float()?;
        scale.check_dtype(&[input.dtype(), DType::F32])?;
        zero_point.check_dtype(&BYTES)?;
        let (scale, zero_point) = (along_axis(scale, &input, axis)?, along_axis(zero_point, &input, axis)?);
        problem.out.expect(zero_point.dtype(), input.to_dense())?;
        let [lowest, highest] = byte_range(zero_point.dtype());
        planner.map(input.dtype(), |map| {
            let shifted = (map.read(input) / map.read(scale)).round() + map.read(zero_point);
            // A NaN fails the comparison, and becomes the lowest value as in ONNX Runtime.
            map.write(problem.out, shifted.ge(lowest).select(shifted.min(highest), lowest));
        })
    }
}

impl Front for DequantizeLinear {
    type Core = Map;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let dequantize_linear::Problem { input, scale, zero_point, axis, .. } = *problem;
        input.check_dtype(&[DType::U8, DType::I8, DType::I32])?;
        scale.check_float()?;
        zero_point.check_dtype(&[input.dtype()])?;
        let (scale, zero_point) = (along_axis(scale, &input, axis)?, along_axis(zero_point, &input, axis)?);
        problem.out.expect(scale.dtype(), input.to_dense())?;
        planner.map(scale.dtype(), |map| {
            map.write(problem.out, (map.read(input) - map.read(zero_point)) * map.read(scale));
        })
    }
}
