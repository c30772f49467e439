//! Cases for `scaled_dot_product_attention` and the paged attentions: prefill and decode, grouped-query attention, and
//! masks that hide whole rows.

use polyop_handle::{DType, Layout, Result, TensorSpec};
use polyop_ops::{Attribute, Problem, Registry, Schema};

use crate::{
    arguments::Named, case::Case, draw::Draw, generator::Family, tensors::Tensors, tolerance::Tolerance,
};

pub(crate) struct Attention;

/// An error in a score is a relative error in its softmax weight. So the bound is this many roundings of the
/// largest value, times the largest score that the query and the keys could give.
const ROUNDINGS: f64 = 4.0;

/// A tensor of B × H × rows × features: in any layout, or as a slice of a fused QKV projection.
pub(super) fn heads(draw: &mut Draw, dtype: DType, shape: &[usize]) -> Result<TensorSpec> {
    Ok(match *shape {
        [_, heads, rows, value_dim] if draw.chance(0.3) => {
            let strides =
                [3 * rows * heads * value_dim, value_dim, 3 * heads * value_dim, 1].map(usize::cast_signed);
            TensorSpec::new(dtype, Layout::new(shape, &strides)?)
        }
        _ => draw.input(dtype, shape, false),
    })
}

/// The most keys that a query attends to.
fn keys(problem: &Problem) -> usize {
    match problem.tensor("key") {
        Some(key) => key.shape()[key.rank() - 2],
        None => ["block_tables", "key_cache"]
            .iter()
            .filter_map(|name| problem.tensor(name))
            .map(|it| it.shape()[1])
            .product(),
    }
}

/// The first packed token of each sequence, and the end of the last. No sequence gets more than its `most` keys, and the rest is padding.
fn query_starts(case: &Case, most: usize) -> Vec<usize> {
    let Some(spec) = case.problem().tensor("query_starts") else { return Vec::new() };
    let (mut draw, mut starts) = (case.draw("packing"), vec![0]);
    // A broadcast tensor holds only one value.
    let tokens = if spec.may_overlap_itself() { 0 } else { case.problem().first().shape()[0] };
    for left in (1..spec.len()).rev() {
        let start = starts[starts.len() - 1];
        let count = if case.hostile && draw.chance(0.5) {
            draw.between(0, tokens - start)
        } else {
            (tokens - start) / left
        };
        starts.push(start + count.min(most));
    }
    starts
}

impl Family for Attention {
    fn draw(&self, _: &Registry, schema: &'static Schema, draw: &mut Draw) -> Result<Option<String>> {
        let dtype = draw.float();
        let most = draw.pick(&[20, 20, 70, 300]);
        let is_long = most <= 70 && draw.chance(0.15);
        let head_dim = draw.size(most);
        let queries = if is_long || most > 70 || draw.chance(0.4) {
            draw.between(1, 5)
        } else {
            draw.size(2800 / most)
        };
        let mut sizes = [
            draw.between(1, 2),
            queries,
            draw.size(if is_long { 1200 } else { 4400 / most.max(30) }),
            head_dim,
            if draw.chance(0.7) { head_dim } else { draw.size(most) },
        ];
        draw.perhaps_empty(&mut sizes);
        let [batch, queries, keys, head_dim, value_dim] = sizes;
        let kv_heads = draw.between(1, 2);
        let query_heads = kv_heads * draw.pick(&[1, 1, 2, if queries == 1 { 9 } else { 1 }]);
        let scale =
            if draw.chance(0.3) { format!("scale={}", draw.pick(&[0.3, -0.1, 0.0])) } else { String::new() };

        if schema.name().starts_with("paged_attention") {
            let (block, blocks, cache_dtype) =
                (draw.pick(&[1, 5, 16, 16]), draw.between(1, 9), draw.perhaps_narrower(dtype));
            let [key_cache, value_cache] = [head_dim, value_dim]
                .map(|last| draw.input(cache_dtype, &[blocks, block, kv_heads, last], false));
            let (mut tokens, mut packing) = (batch, String::new());
            if schema.name() == "paged_attention_prefill" {
                tokens = queries;
                let window = if draw.chance(0.5) { draw.size(keys.max(1)) } else { 0 };
                packing = format!("query_starts={} window={window}", draw.indices(&[batch + 1]));
            }
            let query = draw.input(dtype, &[tokens, query_heads, head_dim], false);
            let (tables, lengths) = (draw.indices(&[batch, keys.div_ceil(block)]), draw.indices(&[batch]));
            return Ok(Some(format!(
                "query={query} key_cache={key_cache} value_cache={value_cache} block_tables={tables} lengths={lengths} {scale} {packing}"
            )));
        }
        let leading = draw.pick(&[&[batch][..], &[batch], &[batch], &[], &[2, batch]]).to_vec();
        let shape = |draw: &mut Draw, last: [usize; 3]| {
            [&leading[if draw.chance(0.1) { leading.len() } else { 0 }..], &last].concat()
        };
        let shapes = [
            [&leading[..], &[query_heads, queries, head_dim]].concat(),
            shape(draw, [kv_heads, keys, head_dim]),
            shape(draw, [kv_heads, keys, value_dim]),
        ];
        let [query, key, value] = shapes.map(|shape| heads(draw, dtype, &shape));
        let mut line = format!(
            "query={} key={} value={} is_causal={} enable_gqa={} {scale}",
            query?,
            key?,
            value?,
            draw.chance(0.35),
            query_heads > kv_heads
        );
        if draw.chance(0.4) {
            let dtype = draw.pick(&[DType::Bool, DType::Bool, dtype, DType::F32]);
            let shape = shape(draw, [query_heads, queries, keys]);
            let shape = Vec::from_iter(shape.into_iter().map(|size| if draw.chance(0.3) { 1 } else { size }));
            line += &format!(" attn_mask={}", draw.input(dtype, &shape, false));
        }
        Ok(Some(line))
    }

    fn values(&self, _: &Registry, case: &Case, name: &str, spec: &TensorSpec) -> Result<Vec<f64>> {
        let mut draw = case.draw(name);
        let cache = case.problem().tensor("key_cache").map_or(&[][..], |cache| cache.shape());
        let masked_fraction = draw.pick(&[0.0, 0.3, 0.95]);
        let most = case.problem().tensor("block_tables").map_or(0, |tables| tables.shape()[1] * cache[1]);
        let starts = query_starts(case, most);
        let new_tokens = |sequence: usize| starts.get(sequence + 1).map_or(0, |end| end - starts[sequence]);
        let value = |index: usize| match name {
            "query_starts" => starts[index] as f64,
            "block_tables" => draw.between(0, cache[0].saturating_sub(1)) as f64,
            "lengths" if case.hostile => draw.between(new_tokens(index), most) as f64,
            "lengths" => most as f64,
            "attn_mask" if spec.dtype() == DType::Bool => f64::from(!draw.chance(masked_fraction)),
            "attn_mask" if draw.chance(masked_fraction) => f64::NEG_INFINITY,
            _ => draw.noise(),
        };
        Ok((0..spec.len()).map(value).collect())
    }

    fn tolerance(&self, _: &Registry, inputs: &Tensors, _: &str, expected: &[f64]) -> Result<Tolerance> {
        let problem = inputs.problem();
        let head_dim = *inputs.problem().first().shape().last().unwrap_or(&0) as f64;
        let largest = |name: &str| {
            let values = inputs.get(name).or_else(|_| inputs.get(&format!("{name}_cache")));
            values.map(|values| values.iter().fold(0.0, |largest: f64, value| largest.max(value.abs())))
        };
        // Independent errors grow as the square root of their number.
        let score = problem.number("scale").map_or(1.0, |scale| scale.abs() * head_dim.sqrt())
            * largest("query")?
            * largest("key")?;
        let roundings = ROUNDINGS * (4.0 + score) + (keys(problem) as f64).sqrt();
        Ok(Tolerance::Roundings(vec![roundings * largest("value")?; expected.len()]))
    }

    fn work(&self, problem: &Problem) -> (Option<usize>, usize) {
        let both = problem.first().len() + problem.tensor("out").map_or(0, |out| out.len());
        (
            None,
            both * keys(problem)
                * if problem.attribute("is_causal") == Some(Attribute::Bool(true)) { 1 } else { 2 },
        )
    }
}
