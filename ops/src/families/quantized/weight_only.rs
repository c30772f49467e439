//! The core behind linear layers whose weight is narrower than their input, and behind a mixture of experts.

use polyop_handle::{DType, Device, Error, Result, ensure};

use super::{dequantize::DequantizeRows, format::QuantFormat};
use crate::{
    Activation, Choice, Core, Operand, Planner,
    declaration::Checked,
    indexing::{check_indices, checked_index, integers},
    operator,
};

operator! {
    /// `out[t, s] = activation(input[t, s]·weight[experts[t, s]]ᵀ + bias)`, for T tokens with S experts each.
    pub struct WeightOnlyLinear: Core in weight_only_linear {
        /// f32, f16 or bf16, T × S × K, or T × 1 × K if all experts of a token get the same.
        input: Input,
        /// E × N × the bytes of a row. Without a format it is floats, E × N × K.
        weight: Input,
        /// The format of the weight's blocks.
        format: Option<QuantFormat>,
        /// Integers, T × S. Without it, S and E are 1.
        experts: Option<Input>,
        /// N, in the input's dtype.
        bias: Option<Input>,
        /// The last step.
        activation: Activation = Activation::identity(),
    } -> {
        /// T × S × N, in the input's dtype.
        out: Output,
    }
}

/// With more rows than this, a GPU widens the weight and multiplies by `gemm`, which reads each weight once for a whole tile of rows.
const MAX_GEMV_ROWS: usize = 8;

/// The most elements of the weight that are widened at a time.
const WIDENED_ELEMENTS: usize = 16 << 20;

/// The sizes of a [`WeightOnlyLinear`].
#[derive(Clone, Copy, Debug)]
pub struct WeightOnlyShape {
    /// The rows of the result: T·S.
    pub rows: usize,
    /// How many neighbouring rows of the result have the same row of the input: S or 1.
    pub rows_per_input: usize,
    /// E.
    pub experts: usize,
    /// N.
    pub n: usize,
    /// K.
    pub k: usize,
}

impl WeightOnlyShape {
    /// For a problem that has been checked, and whose result is not empty.
    pub fn of(problem: &weight_only_linear::Problem) -> Self {
        let (&[_, inputs, k], &[tokens, slots, n]) = (problem.input.shape(), problem.out.shape()) else {
            unreachable!("it was checked")
        };
        Self {
            rows: tokens * slots,
            rows_per_input: slots / inputs,
            experts: problem.weight.shape()[0],
            n,
            k,
        }
    }

    /// The rows of the input.
    pub fn input_rows(&self) -> usize {
        self.rows / self.rows_per_input
    }
}

/// Validates the dtypes of an input and a weight, and that their rows are equally long.
pub(super) fn check_factors(input: &Operand, weight: &Operand, format: Option<QuantFormat>) -> Result<()> {
    if !input.dtype().is_float() || input.dtype() == DType::F64 {
        let complaint = format_args!("is {}, but must be f32, f16 or bf16", input.dtype());
        return Err(Error::unsupported(input.name(), complaint));
    }
    ensure!(input.rank() > 0, input.name(), "is a scalar, but must be … × K");
    let [k, stored] = [input, weight].map(|tensor| tensor.shape().last().copied().unwrap_or(1));
    match format {
        Some(format) => {
            let held = format.row_len(weight)?;
            let name = format.name();
            ensure!(
                k == held,
                input.name(),
                "has a K of {k}, but a row of {stored} bytes of {name} holds {held} values"
            );
        }
        None => {
            weight.check_dtype(input.dtype_or_narrower())?;
            ensure!(k == stored, input.name(), "has a K of {k}, but {} has one of {stored}", weight.name());
        }
    }
    Ok(())
}

impl Core for WeightOnlyLinear {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        let weight_only_linear::Problem { input, weight, format, experts, bias, out, .. } = *problem;
        check_factors(&input, &weight, format)?;
        let ([tokens, inputs, _], [matrices, n, _]) =
            (input.sizes("T × S × K")?, weight.sizes("experts × N × a row")?);
        let [_, slots, _] = out.sizes("T × S × N")?;
        ensure!(
            [1, slots].contains(&inputs),
            input.name(),
            "has {inputs} rows for a token, which has {slots} experts"
        );
        match experts {
            Some(experts) => check_indices(&experts, &[tokens, slots])?,
            None => ensure!(matrices == 1 && slots == 1, "experts", "is missing"),
        }
        bias.iter().try_for_each(|bias| bias.check_exactly(input.dtype(), &[n]))?;
        out.check_exactly(input.dtype(), &[tokens, slots, n])
    }

    fn reference(problem: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let weight_only_linear::Operands { input, weight, format, experts, bias, activation, mut out } =
            operands;
        let shape @ WeightOnlyShape { rows, n, k, .. } = WeightOnlyShape::of(problem);
        let experts = experts.map_or(Ok(vec![0; rows]), |experts| integers(&experts))?;
        let bias = bias.map_or(Ok(vec![0.0; n]), |bias| bias.to_f64_vec())?;
        let x = input.to_f64_vec()?;
        let w = match format {
            Some(format) => format.values(&weight.to_vec()?),
            None => weight.to_f64_vec()?,
        };
        let mut results = Vec::new();
        for (row, expert) in experts.into_iter().enumerate() {
            let x = &x[row / shape.rows_per_input * k..][..k];
            let matrix = &w[checked_index("experts", expert, shape.experts)? * n * k..];
            let dot = |column: usize| x.iter().zip(&matrix[column * k..]).map(|(x, w)| x * w).sum::<f64>();
            results.extend((0..n).map(|column| activation.of(dot(column) + bias[column])));
        }
        out.assign_f64(&results)
    }

    fn schedule(Checked(problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        let is_prompt = problem.experts.is_none() && problem.out.shape()[0] > MAX_GEMV_ROWS;
        if planner.device() == Device::Cpu || !is_prompt || !planner.is_making() {
            return planner.kernel::<Self>(problem);
        }
        let (input, weight, out) =
            (problem.input.select(1, 0)?, problem.weight.select(0, 0)?, problem.out.select(1, 0)?);
        let (n, k) = (out.shape()[1], input.shape()[1]);
        // The number of parts is bounded, and so is the time that Make takes.
        let part = (WIDENED_ELEMENTS / k.max(1)).max(n / 1024).max(1).next_multiple_of(128);
        (0..n).step_by(part).try_for_each(|first| {
            let columns = first..n.min(first + part);
            let weight = weight.slice(0, columns.clone(), 1)?;
            let bias = problem.bias.map(|bias| bias.slice(0, columns.clone(), 1)).transpose()?;
            let out = out.slice(1, columns, 1)?;
            planner.scope(|planner| {
                widen_and_multiply(planner, [input, weight, out], problem.format, bias, problem.activation)
            })
        })
    }
}

fn widen_and_multiply(
    planner: &mut Planner<'_>,
    [input, weight, out]: [Operand; 3],
    format: Option<QuantFormat>,
    bias: Option<Operand>,
    activation: Activation,
) -> Result<()> {
    let widened = planner.contiguous("weight", input.dtype(), &[weight.shape()[0], input.shape()[1]])?;
    match format {
        Some(format) => {
            planner.call::<DequantizeRows>(DequantizeRows::problem(weight, format).out(widened))?
        }
        None => planner.copy(weight, widened)?,
    }
    planner.multiply_and(input, widened.transposed()?, bias, activation, out)
}

impl Planner<'_> {
    /// Calls the core for an input of … × K, a weight of N rows, and a result of … × N.
    pub(crate) fn weight_only_linear(
        &mut self,
        [input, weight, out]: [Operand; 3],
        format: Option<QuantFormat>,
        bias: Option<Operand>,
        activation: Activation,
    ) -> Result<()> {
        let core = WeightOnlyLinear::problem(self.as_matrix(input)?.unsqueeze(1)?, weight.unsqueeze(0)?);
        let core = core.format(format).bias(bias).activation(activation);
        self.through_matrix(out, |planner, out| planner.call::<WeightOnlyLinear>(core.out(out.unsqueeze(1)?)))
    }
}
