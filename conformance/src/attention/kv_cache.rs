//! Cases for `reshape_and_cache`.

use crate::{
    per_token::{PerToken, Sizes},
    tolerance::Tolerance,
};

pub(crate) const RESHAPE_AND_CACHE: PerToken = PerToken {
    arguments: |draw, dtype, Sizes { tokens, heads, features }| {
        let block = draw.pick(&[1, 4, 16]);
        let value_features = if draw.chance(0.8) { features } else { draw.size(9) };
        let blocks = tokens.div_ceil(block) + draw.between(0, 2);
        let cache_dtype = draw.perhaps_narrower(dtype);
        let [keys, values] = [("key", features), ("value", value_features)].map(|(name, features)| {
            let new = draw.input(dtype, &[tokens, heads, features], false);
            let cache = draw.output(cache_dtype, &[blocks, block, heads, features], false);
            format!("{name}={new} {name}_cache={cache}")
        });
        Some(format!("{keys} {values} slots={}", draw.indices(&[tokens])))
    },
    tolerance: |_, _, _| Tolerance::Exact,
};
