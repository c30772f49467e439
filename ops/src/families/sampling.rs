//! Choices from logits: the next token of a language model, and the experts of a token. Both start with a top-k.

use polyop_handle::{DType, Layout, Result, ensure};

use crate::{
    Front, Operand, Planner, built_in,
    indexing::GatherAlong,
    reduction::{Axes, Reducer, ScanAlong, SortAlong},
};

crate::listed!(Sample, TopkSoftmax);

built_in! {
    /// Draws one token for each row of logits, from `softmax(logits / temperature)`.
    ///
    /// The tokens are sorted with the likeliest first. The first `top_k` are kept, and of those the fewest that hold `top_p` of their
    /// probability. The result is the first token at which the running sum exceeds `random` times the probability that is left.
    #[example]
    /// // The probabilities are 1/4, 1/2 and 1/4.
    /// let row = [0.0_f32, 2.0_f32.ln(), 0.0];
    /// let logits = View::new(&row, &[3])?.broadcast_to(&[3, 3])?;
    /// let random = View::new(&[0.4_f32, 0.6, 0.9], &[3])?;
    /// assert_eq!(Sample::args(&logits, &random).run()?.out.to_vec::<i64>()?, [1, 0, 2]);
    pub struct Sample: Front in sample {
        /// Floats, … × the vocabulary.
        logits: Input,
        /// Floats, one for each row, uniform from 0 to 1.
        random: Input,
        /// At 0 the result is the token with the largest logit.
        temperature: f64 = 1.0,
        /// 0 keeps all tokens.
        top_k: i64 = 0,
        /// From 0 to 1. The likeliest token is always kept.
        top_p: f64 = 1.0,
    } -> {
        /// i64, one for each row.
        out: Output,
    }
}

built_in! {
    /// The routing of a mixture of experts: the `k` largest values of `softmax(logits)` in each row, and their indices.
    #[example]
    /// let values = [0.0_f32, -9.0, 3.0_f32.ln()];
    /// let logits = View::new(&values, &[1, 3])?;
    /// let routes = TopkSoftmax::args(&logits, 2, true).run()?;
    /// assert_eq!(routes.experts.to_vec::<i64>()?, [2, 0]);
    /// assert_eq!(format!("{:.2?}", routes.weights.to_vec::<f32>()?), "[0.75, 0.25]");
    pub struct TopkSoftmax: Front in topk_softmax {
        /// Floats, … × experts.
        logits: Input,
        /// How many experts each row gets.
        k: i64,
        /// Whether the weights of a row are divided by their sum.
        renormalize: bool,
    } -> {
        /// … × k, in the dtype of the logits, with the largest first.
        weights: Output,
        /// i64, in the same shape. Among equal logits the lowest index comes first.
        experts: Output,
    }
}

/// The sizes before the last dimension, and that of the last.
fn rows_and_choices(logits: &Operand) -> Result<(&[usize], usize)> {
    logits.check_float()?;
    let shape = logits.shape();
    ensure!(shape.last() > Some(&0), "logits", "has shape {shape:?}, so there is nothing to choose from");
    Ok((&shape[..shape.len() - 1], shape[shape.len() - 1]))
}

/// Writes the indices of the largest logits of each row to `indices`, and gives those logits.
fn largest(planner: &mut Planner<'_>, logits: Operand, indices: Operand) -> Result<Operand> {
    let values = planner.contiguous("logits", logits.dtype(), indices.shape())?;
    let sort = SortAlong::problem(logits, logits.rank() as i64 - 1, true);
    planner.call::<SortAlong>(sort.values(values).indices(indices)).map(|()| values)
}

fn rows_of(tensor: Operand) -> Result<Axes> {
    Axes::one(tensor, "logits", -1, true)
}

impl Front for Sample {
    type Core = SortAlong;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let sample::Problem { logits, random, temperature, top_k, top_p, .. } = *problem;
        let (rows, vocabulary) = rows_and_choices(&logits)?;
        random.check_float().and_then(|()| random.check_shape(rows))?;
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            "temperature",
            "is {temperature}, but must be finite and at least 0"
        );
        ensure!(top_k >= 0, "top_k", "is {top_k}, but must be at least 0");
        ensure!((0.0..=1.0).contains(&top_p), "top_p", "is {top_p}, but must be from 0 to 1");
        problem.out.expect(DType::I64, Layout::contiguous(rows)?)?;
        let (last, dtype) = (rows.len(), logits.dtype().accumulator());
        let (out, random) = (problem.out.unsqueeze(last)?, random.unsqueeze(last)?);
        let kept = if top_k == 0 { vocabulary } else { vocabulary.min(top_k as usize) };
        if kept == 1 || temperature < f32::MIN_POSITIVE.into() {
            let values = planner.contiguous("logits", logits.dtype(), out.shape())?;
            return planner.reduce_with(Reducer::ArgMax, rows_of(logits)?, 1.0, values, Some(out));
        }

        let shape = [rows, &[kept]].concat();
        let tokens = planner.contiguous("out", DType::I64, &shape)?;
        let sorted = largest(planner, logits, tokens)?;
        let (sums, marks) =
            (planner.contiguous("logits", dtype, &shape)?, planner.contiguous("logits", dtype, &shape)?);
        let (best, total) = (sorted.slice(last, 0..1, 1)?, sums.slice(last, kept - 1..kept, 1)?);
        planner
            .map(dtype, |map| map.write(sums, ((map.read(sorted) - map.read(best)) / temperature).exp()))?;
        planner.call::<ScanAlong>(ScanAlong::problem(sums, last as i64).out(sums))?;

        // The probability that is left is the first running sum that reaches `top_p` of the total.
        let mut left = total;
        if top_p < 1.0 {
            planner.map(dtype, |map| {
                let (sum, total) = (map.read(sums), map.read(total));
                map.write(marks, sum.ge(total * top_p).select(sum, total));
            })?;
            left = planner.reduced(Reducer::Min, rows_of(marks)?, dtype)?;
        }

        // The chosen token's rank is the number of tokens that are passed over. The second test keeps it among those that are left,
        // whatever the random number is.
        planner.map(dtype, |map| {
            let (sum, left) = (map.read(sums), map.read(left));
            map.write(marks, sum.le(map.read(random) * left) * sum.lt(left));
        })?;
        let passed = planner.reduced(Reducer::Sum, rows_of(marks)?, dtype)?;
        let rank = planner.cast(passed, DType::I64)?;
        planner.call::<GatherAlong>(GatherAlong::problem(tokens, rank, last as i64).out(out))
    }
}

impl Front for TopkSoftmax {
    type Core = SortAlong;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let topk_softmax::Problem { logits, k, renormalize, .. } = *problem;
        let (rows, experts) = rows_and_choices(&logits)?;
        ensure!(
            usize::try_from(k).is_ok_and(|k| (1..=experts).contains(&k)),
            "k",
            "is {k}, but must be from 1 to the {experts} experts"
        );
        let layout = Layout::contiguous(&[rows, &[k as usize]].concat())?;
        problem.weights.expect(logits.dtype(), layout)?;
        problem.experts.expect(DType::I64, layout)?;

        let (dtype, chosen) = (logits.dtype().accumulator(), largest(planner, logits, problem.experts)?);
        let (best, summed) = (chosen.slice(rows.len(), 0..1, 1)?, if renormalize { chosen } else { logits });
        let exponentials = planner.contiguous("logits", dtype, summed.shape())?;
        planner.map(dtype, |map| map.write(exponentials, (map.read(summed) - map.read(best)).exp()))?;
        let sums = planner.reduced(Reducer::Sum, rows_of(exponentials)?, dtype)?;
        planner.map(dtype, |map| {
            map.write(problem.weights, (map.read(chosen) - map.read(best)).exp() / map.read(sums))
        })
    }
}
