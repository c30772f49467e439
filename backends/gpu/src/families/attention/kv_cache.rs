//! `reshape_and_cache`: a scatter of new keys and values into a paged KV cache, with a thread for each element.

use polyop_handle::{Config, Result};
use polyop_ops::{
    Context, Operand, Operator,
    ops::{ReshapeAndCache, reshape_and_cache},
};

use crate::{
    Gpu, Launch, kernel,
    kernel::Divisor,
    launch::LAUNCH_HEAP_BYTES,
    parameters,
    patterns::per_element::{per_element, strides},
};

parameters! {
    /// The strides of the new keys or values.
    struct EntryStrides {
        token: isize,
        head: isize,
        feature: isize,
    }

    /// The strides of a paged cache.
    struct PageStrides {
        block: isize,
        slot: isize,
        head: isize,
        feature: isize,
    }

    /// The new entries are tokens × `heads` × `features`. The cache has `slots` slots in blocks of `block_size`.
    struct CacheScatterParams {
        entries: EntryStrides,
        cache: PageStrides,
        elements: usize,
        heads: Divisor,
        features: Divisor,
        slots: usize,
        block_size: Divisor,
    }
}

kernel! {
    /// A token whose slot is out of range is not written.
    mod scatter_to_cache in attention {
        params: CacheScatterParams,
        tensors { entries: In<Elements>, slots: In<Indices>, cache: Out<Elements>, }
    }
}

/// A launch is absent if it would have nothing to write.
pub(super) struct Plan<G: Gpu> {
    keys: Option<Launch<G, scatter_to_cache::Kernel>>,
    values: Option<Launch<G, scatter_to_cache::Kernel>>,
}

fn launch<G: Gpu>(
    entries: &Operand,
    cache: &Operand,
    slots: &Operand,
) -> Result<Option<Launch<G, scatter_to_cache::Kernel>>> {
    let ([_, heads, features], [blocks, block_size, _, _]) = (entries.sizes("")?, cache.sizes("")?);
    let params = CacheScatterParams {
        entries: {
            let [token, head, feature] = strides(entries);
            EntryStrides { token, head, feature }
        },
        cache: {
            let [block, slot, head, feature] = strides(cache);
            PageStrides { block, slot, head, feature }
        },
        elements: entries.len(),
        heads: Divisor(heads),
        features: Divisor(features),
        slots: blocks * block_size,
        block_size: Divisor(block_size),
    };
    let kernel = |vectorization| scatter_to_cache::Kernel { vectorization };
    let launch = || per_element(&[entries, cache, slots], params.elements, params.slots, kernel, &params);
    (params.elements > 0).then(launch).transpose()
}

impl<G: Gpu> Operator<ReshapeAndCache> for Plan<G> {
    fn make(problem: &mut reshape_and_cache::Problem, _: &Config) -> Result<Self> {
        problem.slots.require_indices();
        for (new, cache) in [(&mut problem.key, problem.key_cache), (&mut problem.value, problem.value_cache)]
        {
            if new.dtype() != cache.dtype() {
                new.require_dtype(cache.dtype());
            }
        }
        Ok(Self {
            keys: launch(&problem.key, &problem.key_cache, &problem.slots)?,
            values: launch(&problem.value, &problem.value_cache, &problem.slots)?,
        })
    }

    fn heap_size_in_bytes(&self) -> usize {
        2 * LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: reshape_and_cache::Operands<'_>, context: Context<'_>) -> Result<()> {
        let slots = operands.slots;
        let keys =
            scatter_to_cache::Arguments { entries: operands.key, slots, cache: operands.key_cache.view() };
        let values = scatter_to_cache::Arguments {
            entries: operands.value,
            slots,
            cache: operands.value_cache.view(),
        };
        if let Some(launch) = &self.values {
            launch.check_binding(Some(values.entries))?;
            launch.check_binding(Some(values.cache))?;
        }
        self.keys.iter().try_for_each(|launch| launch.run(context.stream, &keys))?;
        self.values.iter().try_for_each(|launch| launch.run(context.stream, &values))
    }
}
