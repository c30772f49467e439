//! Cases for the operators on GGUF's block formats, and for `grouped_linear`. A weight is random bytes with moderate scales.

use polyop_handle::{DType, Result, TensorSpec, f16};
use polyop_ops::{
    Attribute, Choice, Problem, Registry, Schema,
    quantized::{GROUP, QuantFormat},
};

use crate::{
    activation::{self, ActivationError, ROUNDINGS},
    arguments::Named,
    case::Case,
    draw::Draw,
    generator::Family,
    tensors::Tensors,
    tolerance::{Tolerance, epsilon, roundings_per_ulp},
};

pub(crate) struct WeightOnly;

/// Rounding to 8 bits gives each input an independent, uniform error. The bound is so many standard deviations of their sum.
const DEVIATIONS: f64 = 6.0;

fn format_of(problem: &Problem) -> Option<QuantFormat> {
    let name = problem.attribute("format")?;
    QuantFormat::ALL.iter().copied().find(|format| name == Attribute::Choice(format.name()))
}

/// Where a block has its f16 scales.
fn scale_offsets(format: QuantFormat) -> &'static [usize] {
    match format {
        QuantFormat::Mxfp4 => &[],
        QuantFormat::Q6_K => &[208],
        QuantFormat::Q4_0 | QuantFormat::Q5_0 | QuantFormat::Q8_0 => &[0],
        _ => &[0, 2],
    }
}

fn blocks(draw: &mut Draw, format: QuantFormat, spec: &TensorSpec) -> Vec<f64> {
    // Where rows overlap, any byte may be part of a scale, and these are harmless there.
    if spec.may_overlap_itself() {
        return (0..spec.len()).map(|_| draw.between(0x21, 0x2f) as f64).collect();
    }
    // Extreme codes show whether a sum saturates.
    let extreme = draw.chance(0.1).then(|| draw.pick(&[0x00, 0x7f, 0x80, 0xff]));
    let mut bytes =
        Vec::from_iter((0..spec.len()).map(|_| extreme.unwrap_or_else(|| draw.between(0, 255) as u8)));
    for block in bytes.chunks_mut(format.block_size_in_bytes()) {
        if format == QuantFormat::Mxfp4 {
            block[0] = draw.between(120, 126) as u8;
        }
        for &at in scale_offsets(format) {
            let scale = draw.noise() * if format.block_len() == GROUP { 0.01 } else { 0.0003 };
            block[at..at + 2].copy_from_slice(&f16::from_f64(scale).to_le_bytes());
        }
    }
    bytes.into_iter().map(f64::from).collect()
}

impl Family for WeightOnly {
    fn draw(&self, _: &Registry, schema: &'static Schema, draw: &mut Draw) -> Result<Option<String>> {
        let (name, dtype) =
            (schema.name(), draw.pick(&[DType::F32, DType::F32, DType::F32, DType::F16, DType::BF16]));
        let format = (name != "grouped_linear" || draw.chance(0.5)).then(|| draw.pick(QuantFormat::ALL));
        let block_len = format.map_or(1, QuantFormat::block_len);
        let work = if draw.chance(0.06) { 3_000_000 } else { draw.pick(&[4000, 40_000, 200_000]) };
        let blocks = draw.size(1300 / block_len);
        let rows = if draw.chance(0.4) {
            draw.between(1, 4)
        } else {
            draw.size((work / blocks / block_len).clamp(1, 300))
        };
        let mut sizes = [rows, draw.size((work / blocks / block_len / rows).clamp(1, 300)), blocks];
        draw.perhaps_empty(&mut sizes);
        let [rows, n, blocks] = sizes;

        let experts = if name == "grouped_linear" { vec![draw.between(1, 4)] } else { vec![] };
        let weight = match format {
            Some(format) => draw.output(
                DType::U8,
                &[&experts[..], &[n, blocks * format.block_size_in_bytes()]].concat(),
                false,
            ),
            None => {
                let narrow = draw.perhaps_narrower(dtype);
                draw.input(narrow, &[experts[0], n, blocks], false)
            }
        };
        let format = format.map_or(String::new(), |format| format!("format={}", format.name()));
        let line = format!("weight={} {format}", weight.with_constant(draw.chance(0.5)));
        let leading = draw.pick(&[&[rows][..], &[rows], &[rows], &[rows.div_ceil(2), 2], &[]]).to_vec();
        let input = |draw: &mut Draw, leading: &[usize]| {
            draw.input(dtype, &[leading, &[blocks * block_len]].concat(), false)
        };
        Ok(match name {
            "dequantize" => Some(format!("{line} dtype={}", draw.float())),
            "quantized_embedding" => {
                (n > 0).then(|| format!("{line} indices={} dtype={}", draw.indices(&leading), draw.float()))
            }
            "grouped_linear" => (!leading.is_empty()).then(|| {
                let own = &leading[..draw.between(1, leading.len())];
                format!("{line} input={} experts={}", input(draw, own), draw.indices(&leading))
            }),
            _ => {
                let bias = if draw.chance(0.5) {
                    format!("bias={}", draw.input(dtype, &[n], false))
                } else {
                    String::new()
                };
                Some(format!(
                    "{line} input={} {bias} activation={}",
                    input(draw, &leading),
                    activation::draw(draw, true)
                ))
            }
        })
    }

    fn values(&self, _: &Registry, case: &Case, name: &str, spec: &TensorSpec) -> Result<Vec<f64>> {
        let (mut draw, problem) = (case.draw(name), case.problem());
        let choices = problem.tensor("weight").map_or(0, |weight| weight.shape()[0]);
        if let ("weight", Some(format)) = (name, format_of(problem)) {
            return Ok(blocks(&mut draw, format, spec));
        }
        if !spec.dtype().is_float() {
            return Ok((0..spec.len()).map(|_| draw.between(0, choices.saturating_sub(1)) as f64).collect());
        }
        // Equal inputs all get the largest code.
        let same = (case.hostile && draw.chance(0.15)).then(|| draw.noise());
        let mut values = Vec::from_iter((0..spec.len()).map(|_| same.unwrap_or_else(|| draw.noise())));
        if case.hostile && draw.chance(0.1) {
            draw.sprinkle(&mut values, &[f64::NAN, 0.0]);
        }
        Ok(values)
    }

    fn tolerance(&self, _: &Registry, inputs: &Tensors, _: &str, expected: &[f64]) -> Result<Tolerance> {
        let problem = inputs.problem();
        let (Some(input), Some(out)) = (problem.tensor("input"), problem.tensor("out")) else {
            return Ok(Tolerance::Exact);
        };
        let ([k, n], format) =
            ([input, out].map(|tensor| tensor.shape()[tensor.rank() - 1]), format_of(problem));
        let mut weights = inputs.get("weight")?;
        if let Some(format) = format {
            let mut values = vec![0.0; weights.len() / format.block_size_in_bytes() * format.block_len()];
            format.decode(&Vec::from_iter(weights.iter().map(|&byte| byte as u8)), &mut values);
            weights = values.into_iter().map(f64::from).collect();
        }
        let [x, experts, bias] =
            ["input", "experts", "bias"].map(|name| inputs.get(name).unwrap_or_default());
        let rows_per_input = expected.len() / n * k.max(1) / x.len().max(1);
        let activation = ActivationError { activation: problem.activation(), dtype: input.dtype() };

        let bound = |index: usize| {
            let (row, column) = (index / n, index % n);
            let w = &weights[(experts.get(row).map_or(0, |&expert| expert as usize) * n + column) * k..][..k];
            let bias = bias.get(column).copied().unwrap_or(0.0);
            let (mut sum, mut size, mut variance) = (bias, bias.abs(), 0.0);
            for (x, w) in x[row / rows_per_input * k..][..k].chunks(GROUP).zip(w.chunks(GROUP)) {
                let step = x.iter().fold(0.0, |largest: f64, x| largest.max(x.abs())) / 127.0;
                for (x, w) in x.iter().zip(w) {
                    (sum, size, variance) =
                        (sum + x * w, size + (x * w).abs(), variance + (w * step).powi(2) / 12.0);
                }
            }
            // A GPU may round the decoded weights to the input's dtype instead.
            let rounding = DEVIATIONS * variance.sqrt() / epsilon(DType::F32)
                + size * roundings_per_ulp(input.dtype()) / 2.0;
            let error = size * (4.0 + (k as f64).sqrt()) + if format.is_some() { rounding } else { 0.0 };
            let error = if problem.activation().is_identity() {
                error
            } else {
                activation.of_value(sum, error + ROUNDINGS * sum.abs())
            };
            if error.is_finite() { error } else { ROUNDINGS }
        };
        Ok(Tolerance::Roundings((0..expected.len()).map(bound).collect()))
    }

    fn work(&self, problem: &Problem) -> (Option<usize>, usize) {
        let k = problem.tensor("input").map_or(1, |input| input.shape()[input.rank() - 1]);
        (None, 2 * k * problem.tensor("out").map_or(0, |out| out.len()))
    }
}
