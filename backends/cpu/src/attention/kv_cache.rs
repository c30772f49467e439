//! Writes new keys and values into a paged KV cache: one row of features for each token and head. The cache stays in its own layout.

use polyop_handle::{Config, Result, with_element};
use polyop_ops::{
    Context, Operator,
    indexing::checked_index,
    kinds::State,
    ops::{ReshapeAndCache, reshape_and_cache},
};

use crate::span::{Extent, SpanMut, start_of};

pub(super) struct CacheWriteKernel;

impl Operator<ReshapeAndCache> for CacheWriteKernel {
    fn make(problem: &mut reshape_and_cache::Problem, _: &Config) -> Result<Self> {
        problem.key.require_rows(problem.key_cache.dtype());
        problem.value.require_rows(problem.value_cache.dtype());
        problem.slots.require_indices();
        Ok(Self)
    }

    /// It runs on one thread, so that even a slot that is given twice has one outcome.
    fn call(&self, operands: reshape_and_cache::Operands<'_>, _: Context<'_>) -> Result<()> {
        let reshape_and_cache::Operands { key, value, key_cache, value_cache, slots, .. } = operands;
        let [blocks, block_size, heads] = [0, 1, 2].map(|dim| key_cache.view().shape()[dim]);
        let slots = slots.as_slice::<i64>()?;
        let used_slots = || slots.iter().copied().enumerate().filter(|&(_, slot)| slot >= 0);
        used_slots().try_for_each(|(_, slot)| checked_index("slots", slot, blocks * block_size).map(drop))?;
        for (new, cache) in
            [(key, key_cache), (value, value_cache)].into_iter().filter(|(new, _)| !new.is_empty())
        {
            let State::Updated(mut cache) = cache else { unreachable!("the check found it writable") };
            let (layout, features) = (*cache.layout(), new.shape()[2]);
            with_element!(new.dtype(), T => {
                let (from, to) = (Extent::<T>::of(Some(&new)).span(), SpanMut::<T>::spanning(&mut cache));
                for (token, slot) in used_slots() {
                    let (block, within) = (slot as usize / block_size, slot as usize % block_size);
                    for head in 0..heads {
                        let row = from.slice(start_of(new.layout(), &[token, head]), features);
                        to.scatter(start_of(&layout, &[block, within, head]), layout.strides()[3], row);
                    }
                }
            });
        }
        Ok(())
    }
}
