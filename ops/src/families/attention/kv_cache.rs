//! The write of new keys and values into a paged KV cache.

use polyop_handle::{Result, ensure};

use crate::{
    Core, built_in,
    indexing::{check_indices, checked_index, integers},
    kinds::State,
};

crate::listed!(ReshapeAndCache);

built_in! {
    /// Writes new keys and values into the caches of `paged_attention`: `cache[slot / block size, slot % block size] = new[token]`.
    #[example]
    /// let k = View::new(&[1.0_f32, 2.0], &[2, 1, 1])?;
    /// let v = View::new(&[3.0_f32, 4.0], &[2, 1, 1])?;
    /// let slots = View::new(&[3_i64, 0], &[2])?;
    /// let mut keys = Tensor::zeros(DType::F32, &[2, 2, 1, 1])?;
    /// let mut values = Tensor::zeros(DType::F32, &[2, 2, 1, 1])?;
    /// ReshapeAndCache::call(ReshapeAndCache::args(&k, &v, &mut keys, &mut values, &slots))?;
    /// assert_eq!(keys.to_vec::<f32>()?, [2.0, 0.0, 0.0, 1.0]);
    /// assert_eq!(values.to_vec::<f32>()?, [4.0, 0.0, 0.0, 3.0]);
    pub struct ReshapeAndCache: Core in reshape_and_cache {
        /// Floats, tokens × KV heads × D.
        key: Input,
        /// Likewise, with E features.
        value: Input,
        /// blocks × block size × KV heads × D. It may be f16 or bf16 beside f32 keys.
        key_cache: InOut,
        /// Likewise, with E features.
        value_cache: InOut,
        /// An integer for each token: its block times the block size, plus its place there. A negative one is skipped, and the others differ.
        slots: Input,
    } -> {}
}

impl Core for ReshapeAndCache {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        problem.key.check_float()?;
        let [tokens, heads, _] = problem.key.sizes("tokens × KV heads × D")?;
        let [blocks, block, ..]: [_; 4] = problem.key_cache.sizes("blocks × block size × KV heads × D")?;
        for (new, cache) in [(problem.key, problem.key_cache), (problem.value, problem.value_cache)] {
            let features = new.shape().last().copied().unwrap_or(0);
            new.check_dtype(&[problem.key.dtype()])
                .and_then(|()| new.check_shape(&[tokens, heads, features]))?;
            cache.check_dtype(problem.key.dtype_or_narrower())?;
            cache.check_shape(&[blocks, block, heads, features])?;
            ensure!(cache.is_writable(), cache.name(), "is read-only, but is to be written");
        }
        check_indices(&problem.slots, &[tokens])
    }

    fn reference(_: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let block = operands.key_cache.view().shape()[1];
        let slot = |(token, slot)| {
            Ok((token, checked_index("slots", slot, operands.key_cache.view().shape()[0] * block)?))
        };
        let slots = integers(&operands.slots)?
            .into_iter()
            .enumerate()
            .filter(|&(_, slot)| slot >= 0)
            .map(slot)
            .collect::<Result<Vec<_>>>()?;
        for (new, cache) in [(operands.key, operands.key_cache), (operands.value, operands.value_cache)] {
            let State::Updated(mut cache) = cache else { unreachable!("the check found it writable") };
            for &(token, slot) in &slots {
                cache
                    .view_mut()
                    .select(0, slot / block)?
                    .select(0, slot % block)?
                    .assign_f64(&new.select(0, token)?.to_f64_vec()?)?;
            }
        }
        Ok(())
    }
}
