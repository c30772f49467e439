//! Plans by problem: bounded in entries and in bytes, and least recently used out first.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash, Hasher},
    sync::{
        Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::fast::FixedState;
use polyop_handle::Config;

use crate::{Attribute, Plan, Schema, Value};

/// The state of the cache of instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheInfo {
    /// Calls that found their instance, since the whole cache was last cleared.
    pub hits: u64,
    /// Calls that did not.
    pub misses: u64,
    /// Instances held now.
    pub entries: usize,
    /// The memory that they take.
    pub bytes: usize,
    /// The bound on `entries`.
    pub max_entries: usize,
    /// The bound on `bytes`.
    pub max_bytes: usize,
}

/// A call's whole key, borrowed, so that looking it up allocates nothing.
pub(crate) struct Key<'a> {
    schema: &'static Schema,
    config: &'a Config,
    values: &'a [Value<'a>],
    /// It leaves out the parameters of an element-wise activation, since one plan serves all their values.
    hash: u64,
}

impl<'a> Key<'a> {
    #[inline]
    pub(crate) fn new(schema: &'static Schema, config: &'a Config, values: &'a [Value<'a>]) -> Self {
        let mut hasher = FixedState::default().build_hasher();
        (std::ptr::from_ref(schema), config).hash(&mut hasher);
        for (value, parameter) in values.iter().zip(schema.parameters) {
            match value {
                _ if !parameter.shapes_activation => value.hash_problem(&mut hasher),
                Value::Attribute(Attribute::Activation(activation)) => {
                    activation.function().hash(&mut hasher)
                }
                _ => {}
            }
        }
        Self { schema, config, values, hash: hasher.finish() }
    }

    /// The hash with those parameters, for the plan of an outside kernel, which serves only one set of them.
    #[cold]
    fn exact_hash(&self) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        self.hash.hash(&mut hasher);
        self.values.iter().for_each(|value| value.hash_problem(&mut hasher));
        hasher.finish()
    }

    fn has_activation(&self) -> bool {
        self.schema.parameters.iter().any(|parameter| parameter.shapes_activation)
    }
}

struct Entry {
    config: Config,
    plan: Arc<Plan>,
    /// The time of its last use, by [`State::clock`].
    used_at: AtomicU64,
    /// Its key in [`State::queue`].
    queued_at: u64,
}

struct State {
    /// By hash. A hit also compares the whole key, so two keys with one hash only evict each other.
    entries: HashMap<u64, Entry, FixedState>,
    /// The hashes in the order of their use. A hit only notes its time in the entry, and eviction catches up with that.
    queue: BTreeMap<u64, u64>,
    /// Counts the hits and the stores.
    clock: AtomicU64,
    stores: u64,
    misses: AtomicU64,
    bytes: usize,
    max_entries: usize,
    max_bytes: usize,
    /// Counts the clearings, so that a plan begun before one is not stored after it.
    generation: u64,
    /// The index that won each race of autotuning, by a hash. They outlast every clearing, so that results keep their bits.
    winners: HashMap<u64, u32, FixedState>,
}

impl State {
    fn remove(&mut self, hash: u64) {
        if let Some(entry) = self.entries.remove(&hash) {
            self.queue.remove(&entry.queued_at);
            self.bytes -= entry.plan.size_in_bytes();
        }
    }

    fn remove_least_recently_used(&mut self) {
        while let Some((_, hash)) = self.queue.pop_first() {
            let entry = self.entries.get_mut(&hash).expect("the queue has the hashes of the entries");
            if entry.queued_at == *entry.used_at.get_mut() {
                return self.remove(hash);
            }
            entry.queued_at = *entry.used_at.get_mut();
            self.queue.insert(entry.queued_at, hash);
        }
    }
}

/// Lookups share the lock, so threads that find their plans never wait for each other. It is never held to make or run a plan.
pub(crate) struct Cache(RwLock<State>);

impl Cache {
    pub(crate) fn new(max_entries: usize, max_bytes: usize) -> Self {
        Self(RwLock::new(State {
            entries: HashMap::default(),
            queue: BTreeMap::new(),
            clock: 0.into(),
            stores: 0,
            misses: 0.into(),
            bytes: 0,
            max_entries,
            max_bytes,
            generation: 0,
            winners: HashMap::default(),
        }))
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The plan whose problem the key's values fit, or else the generation to pass to [`Self::store`].
    #[inline]
    pub(crate) fn find(&self, key: &Key<'_>) -> Result<Arc<Plan>, u64> {
        let state = self.read();
        let under = |hash: u64| {
            state.entries.get(&hash).filter(|Entry { config, plan, .. }| {
                plan.problem().schema() == key.schema
                    && config == key.config
                    && plan.first_misfit(key.values).is_none()
            })
        };
        let Some(entry) = under(key.hash).or_else(|| under(key.has_activation().then(|| key.exact_hash())?))
        else {
            state.misses.fetch_add(1, Relaxed);
            return Err(state.generation);
        };
        entry.used_at.store(state.clock.fetch_add(1, Relaxed), Relaxed);
        Ok(Arc::clone(&entry.plan))
    }

    pub(crate) fn store(&self, key: &Key<'_>, plan: Arc<Plan>, generation: u64) {
        let (bytes, mut state) = (plan.size_in_bytes(), self.write());
        if generation != state.generation || bytes > state.max_bytes {
            return;
        }
        let hash = if key.has_activation() && !plan.reads_activation { key.exact_hash() } else { key.hash };
        state.remove(hash);
        let now = state.clock.fetch_add(1, Relaxed);
        state.stores += 1;
        state.bytes += bytes;
        state.entries.insert(hash, Entry { config: *key.config, plan, used_at: now.into(), queued_at: now });
        state.queue.insert(now, hash);
        while state.entries.len() > state.max_entries || state.bytes > state.max_bytes {
            state.remove_least_recently_used();
        }
    }

    /// Drops one operator's plans, or else all plans and the counts.
    pub(crate) fn clear(&self, only: Option<&Schema>) {
        let mut state = self.write();
        let doomed = state
            .entries
            .iter()
            .filter(|(_, entry)| only.is_none_or(|it| it == entry.plan.problem().schema()));
        for hash in doomed.map(|(&hash, _)| hash).collect::<Vec<_>>() {
            state.remove(hash);
        }
        if only.is_none() {
            (state.clock, state.stores, state.misses) = (0.into(), 0, 0.into());
        }
        state.generation += 1;
    }

    pub(crate) fn winner(&self, race: u64) -> Option<u32> {
        self.read().winners.get(&race).copied()
    }

    /// Gives the winner that stands, which is another thread's if that was first.
    pub(crate) fn keep_winner(&self, race: u64, index: u32) -> u32 {
        *self.write().winners.entry(race).or_insert(index)
    }

    /// Holds the lock until the result is dropped.
    pub(crate) fn pause(&self) -> impl Sized {
        self.write()
    }

    pub(crate) fn info(&self) -> CacheInfo {
        let state = self.read();
        CacheInfo {
            hits: state.clock.load(Relaxed) - state.stores,
            misses: state.misses.load(Relaxed),
            entries: state.entries.len(),
            bytes: state.bytes,
            max_entries: state.max_entries,
            max_bytes: state.max_bytes,
        }
    }
}
