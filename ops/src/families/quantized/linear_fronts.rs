//! Linear layers with a weight in a block format, and with a weight for each expert.

use polyop_handle::{Layout, Result, ensure};

use super::{
    format::QuantFormat,
    weight_only::{WeightOnlyLinear, check_factors},
};
use crate::{Front, Planner, built_in};

crate::listed!(QuantizedLinear, GroupedLinear);

built_in! {
    /// `activation(input·dequantize(weight)ᵀ + bias)`, for a weight in one of GGUF's block formats.
    ///
    /// The input may be rounded to 8 bits in blocks of 32, as llama.cpp does. The error is then under 1% of the result's norm.
    #[example]
    /// // One block: the scale 0.5 as f16, and 32 codes.
    /// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[3; 32]].concat();
    /// let weight = Tensor::from_vec(block, &[1, 34])?.into_constant();
    /// let x = View::new(&[2.0_f32; 32], &[1, 32])?;
    /// let y = QuantizedLinear::args(&x, &weight, QuantFormat::Q8_0).run()?.out;
    /// assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[96.00]");
    pub struct QuantizedLinear: Front in quantized_linear {
        /// f32, f16 or bf16, … × K.
        input: Input,
        /// u8, N × the bytes of a row, as a GGUF file holds them. A constant is packed only once.
        weight: Input,
        /// The format of the blocks.
        format: QuantFormat,
        /// N, in the input's dtype.
        bias: Option<Input>,
        /// The last step.
        activation: Activation = Activation::identity(),
    } -> {
        /// … × N, in the input's dtype.
        out: Output,
    }
}

impl Front for QuantizedLinear {
    type Core = WeightOnlyLinear;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let quantized_linear::Problem { input, weight, format, bias, activation, .. } = *problem;
        let [n, _] = weight.sizes("N × the bytes of a row")?;
        check_factors(&input, &weight, Some(format))?;
        let shape = [&input.shape()[..input.rank() - 1], &[n]].concat();
        problem.out.expect(input.dtype(), Layout::contiguous(&shape)?)?;
        planner.weight_only_linear([input, weight, problem.out], Some(format), bias, activation)
    }
}

built_in! {
    /// The linear layer of a mixture of experts: `out[t, s] = input[t]·weight[experts[t, s]]ᵀ`.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0], &[1, 2])?;
    /// let w = View::new(&[10.0_f32, 1.0, 0.0, 0.0, 1.0, 10.0], &[3, 1, 2])?;
    /// let experts = View::new(&[2_i64, 0], &[1, 2])?;
    /// assert_eq!(GroupedLinear::args(&x, &w, &experts).run()?.out.to_vec::<f32>()?, [21.0, 12.0]);
    pub struct GroupedLinear: Front in grouped_linear {
        /// f32, f16 or bf16, tokens × K. For the second layer of the experts it is tokens × S × K, with a row for each.
        input: Input,
        /// experts × N × K, in the input's dtype or in 16 bits beside f32. With a format it is u8, and a row is bytes.
        weight: Input,
        /// Integers, tokens × S, as `topk_softmax` gives them. With one expert for each token, S may be left out.
        experts: Input,
        /// The format of the weight's blocks, as for `quantized_linear`.
        format: Option<QuantFormat>,
    } -> {
        /// The shape of `experts` × N, in the input's dtype.
        out: Output,
    }
}

impl Front for GroupedLinear {
    type Core = WeightOnlyLinear;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let grouped_linear::Problem { input, weight, experts, format, .. } = *problem;
        let [_, n, _] = weight.sizes("experts × N × a row")?;
        check_factors(&input, &weight, format)?;
        let (routes, leading) = (experts.shape(), &input.shape()[..input.rank() - 1]);
        ensure!((1..=2).contains(&routes.len()), "experts", "has shape {routes:?}, but must be tokens × S");
        ensure!(
            leading == routes || leading == &routes[..1],
            "input",
            "has shape {:?}, but must have a row for each token or for each of the experts, {routes:?}",
            input.shape()
        );
        problem.out.expect(input.dtype(), Layout::contiguous(&[routes, &[n]].concat())?)?;
        let input = if input.rank() == 2 { input.unsqueeze(1)? } else { input };
        let [experts, out] = [experts, problem.out]
            .map(|tensor| if routes.len() == 1 { tensor.unsqueeze(1) } else { Ok(tensor) });
        planner.call::<WeightOnlyLinear>(
            WeightOnlyLinear::problem(input, weight).format(format).experts(experts?).out(out?),
        )
    }
}
