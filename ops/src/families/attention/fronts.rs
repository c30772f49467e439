//! PyTorch's attention.

use polyop_handle::{DType, Error, Layout, Result, ensure};

use super::fused::{FusedAttention, fused_attention};
use crate::{Front, Operand, Planner, Scalar, built_in, elementwise::broadcast_shapes};

crate::listed!(ScaledDotProductAttention);

built_in! {
    /// PyTorch's `scaled_dot_product_attention`, without dropout: `softmax(scale·query·keyᵀ + attn_mask)·value`.
    ///
    /// A row whose keys are all hidden gives zeros.
    #[example]
    /// // Equal scores make each row the mean of the values that it sees.
    /// let q = Tensor::zeros(DType::F32, &[2, 8])?;
    /// let k = Tensor::zeros(DType::F32, &[2, 8])?;
    /// let v = View::new(&[2.0_f32, 4.0], &[2, 1])?;
    /// let args = ScaledDotProductAttention::args(&q, &k, &v).is_causal(true);
    /// let y = ScaledDotProductAttention::run(args)?.out;
    /// assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[2.00, 3.00]");
    pub struct ScaledDotProductAttention: Front in scaled_dot_product_attention {
        /// Floats, … × H × L × D. Dimensions before the last two broadcast.
        query: Input,
        /// … × H × S × D.
        key: Input,
        /// … × H × S × E.
        value: Input,
        /// It broadcasts to … × H × L × S. Floats are added to the scores, and a false hides a key.
        attn_mask: Option<Input>,
        /// It must be 0.
        dropout_p: f64 = 0.0,
        /// Whether query `i` sees only the keys up to `i`.
        is_causal: bool = false,
        /// The weight of the scores. By default `1 / sqrt(D)`.
        scale: Option<Scalar>,
        /// Whether the key and the value may have fewer heads, each for as many neighbouring heads of the query.
        enable_gqa: bool = false,
    } -> {
        /// … × H × L × E.
        out: Output,
    }
}

pub(super) fn scale_or_default(scale: Option<Scalar>, features: usize) -> Scalar {
    scale.unwrap_or(Scalar::fixed((features.max(1) as f64).sqrt().recip()))
}

/// The size of a dimension counted from the end, where a missing one has 1.
fn size(tensor: &Layout, from_end: usize) -> usize {
    tensor.shape().iter().rev().nth(from_end).copied().unwrap_or(1)
}

pub(super) fn check_heads(shared: &Operand, own: usize, heads: usize) -> Result<()> {
    ensure!(
        own > 0 && heads.is_multiple_of(own),
        shared.name(),
        "has {own} heads, which don't divide the query's {heads}"
    );
    Ok(())
}

impl Front for ScaledDotProductAttention {
    type Core = FusedAttention;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let (query, key, value, dtype) = (problem.query, problem.key, problem.value, problem.query.dtype());
        query.check_float()?;
        for tensor in [query, key, value] {
            tensor.check_dtype(&[dtype])?;
            let least = 2 + usize::from(problem.enable_gqa);
            ensure!(
                tensor.rank() >= least,
                tensor.name(),
                "has shape {:?}, but must have at least {least} dimensions",
                tensor.shape()
            );
        }
        ensure!(
            size(&key, 0) == size(&query, 0),
            "key",
            "has {} features, but query has {}",
            size(&key, 0),
            size(&query, 0)
        );
        ensure!(
            size(&value, 1) == size(&key, 1),
            "value",
            "has {} rows, but key has {}",
            size(&value, 1),
            size(&key, 1)
        );
        if problem.dropout_p != 0.0 {
            return Err(Error::unsupported(
                "dropout_p",
                format_args!("is {}, but this operator has no seed: use `attention`", problem.dropout_p),
            ));
        }

        let mut batch = query.shape()[..query.rank() - 2].to_vec();
        for tensor in [key, value] {
            let mut own = tensor.shape()[..tensor.rank() - 2].to_vec();
            if problem.enable_gqa && size(&tensor, 2) != size(&query, 2) {
                check_heads(&tensor, size(&tensor, 2), size(&query, 2))?;
                own[tensor.rank() - 3] = 1;
            }
            let refused = || {
                Error::invalid(
                    tensor.name(),
                    format_args!(
                        "has shape {:?}, which does not broadcast with the batch {batch:?}",
                        tensor.shape()
                    ),
                )
            };
            batch = broadcast_shapes(&batch, &own).ok_or_else(refused)?;
        }
        let with = |batch: &[usize], last: [usize; 2]| [batch, &last].concat();
        problem.out.expect(dtype, Layout::contiguous(&with(&batch, [size(&query, 1), size(&value, 0)]))?)?;
        let scores = with(&batch, [size(&query, 1), size(&key, 1)]);
        if let Some(mask) = problem.attn_mask {
            mask.check_dtype(&[DType::Bool, DType::F32, dtype])?;
            ensure!(
                mask.broadcasted(&scores).is_ok(),
                "attn_mask",
                "has shape {:?}, which does not broadcast to {scores:?}",
                mask.shape()
            );
        }
        let shared = size(&key, 2).max(size(&value, 2));
        if problem.out.is_empty() {
            return Ok(());
        }
        if ![1, shared].contains(&size(&key, 2).min(size(&value, 2))) {
            return Err(Error::unsupported(
                "value",
                format_args!("has {} heads, but key has {}", size(&value, 2), size(&key, 2)),
            ));
        }

        // At least a batch and the heads.
        let batch = [&[1, 1][batch.len().min(2)..], &batch].concat();
        let spread = |tensor: Operand, last| tensor.broadcast_to(&with(&batch, last));
        let shared_batch = [&batch[..batch.len() - 1], &[shared]].concat();
        let [key, value] = [key, value]
            .map(|tensor| tensor.broadcast_to(&with(&shared_batch, [size(&tensor, 1), size(&tensor, 0)])));
        let mask = problem.attn_mask.map(|mask| {
            spread(
                converted_mask(planner, mask, dtype.accumulator())?,
                [size(&query, 1), size(&problem.key, 1)],
            )
        });
        let [query, out] =
            [query, problem.out].map(|tensor| spread(tensor, [size(&tensor, 1), size(&tensor, 0)]));
        let (scale, mask_is_boolean) = (
            scale_or_default(problem.scale, size(&problem.query, 0)),
            problem.attn_mask.is_some_and(|mask| mask.dtype() == DType::Bool),
        );
        let core = FusedAttention::problem(query?, key?, value?, scale, problem.is_causal, mask_is_boolean);
        add_batches(planner, core.mask(mask.transpose()?).out(out?))
    }
}

/// `mask` in `dtype`. What it repeats is converted only once.
pub(super) fn converted_mask(planner: &mut Planner<'_>, mask: Operand, dtype: DType) -> Result<Operand> {
    if mask.dtype() == dtype && mask.is_aligned() {
        return Ok(mask);
    }
    let mut repeated = (0..mask.rank()).filter(|&dim| mask.strides()[dim] == 0 && mask.shape()[dim] > 1);
    planner.as_contiguous(repeated.try_fold(mask, |mask, dim| mask.slice(dim, 0..1, 1))?, dtype)
}

/// The most calls of the core for one batch. Each is a step of the plan.
const MAX_CALLS: usize = 1 << 14;

/// The core has one batch dimension. It gets the largest, and is called once for each index of the others.
fn add_batches(planner: &mut Planner<'_>, mut problem: fused_attention::Problem) -> Result<()> {
    if problem.out.rank() == 4 {
        let shared = problem.key.shape()[1];
        for tensor in [&mut problem.query, &mut problem.out].into_iter().chain(&mut problem.mask) {
            *tensor = tensor.unflatten(1, shared)?;
        }
        return planner.call::<FusedAttention>(problem);
    }
    let batch = &problem.out.shape()[..problem.out.rank() - 3];
    if batch.iter().product::<usize>() / batch.iter().max().unwrap_or(&1) > MAX_CALLS {
        let complaint = format_args!(
            "has the batch {batch:?}, but all its sizes except the largest may multiply to {MAX_CALLS} at most"
        );
        return Err(Error::unsupported("out", complaint));
    }
    let dim = usize::from(batch[1] < batch[0]);
    (0..batch[dim]).try_for_each(|index| {
        let mut one = problem.clone();
        for tensor in
            [&mut one.query, &mut one.key, &mut one.value, &mut one.out].into_iter().chain(&mut one.mask)
        {
            *tensor = tensor.select(dim, index)?;
        }
        add_batches(planner, one)
    })
}
