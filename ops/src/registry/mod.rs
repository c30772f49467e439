//! The operators, back ends and implementations that a process knows, and the way in for every call.

mod autotune;
mod backend;
mod cache;
mod switch;
mod trace;
mod transfer;

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

pub use backend::{Backend, DeviceInfo, Submissions};
pub use cache::CacheInfo;
use cache::{Cache, Key};
use polyop_handle::{Config, Device, DeviceType, Error, Handle, Result, Tensor, TensorSpec, ensure};
pub use trace::is_tracing;
use trace::traced;

use crate::{
    Core, Implementation, Op, Operator, Passed, Plan, Problem, Schema, Value,
    operator::{Make, make},
};

/// Room for every layer of dozens of models. A plan takes a few kilobytes; a long tensor list takes more.
const CACHE_ENTRIES: usize = 4096;
const CACHE_BYTES: usize = 32 << 20;

struct Registered {
    schema: &'static Schema,
    device_type: DeviceType,
    implementation: Implementation,
    make: Make,
}

/// Everything that is known by name or by index, and the cache of what was made from it.
pub struct Registry {
    backends: Vec<Box<dyn Backend>>,
    schemas: RwLock<Vec<&'static Schema>>,
    implementations: RwLock<Vec<Registered>>,
    cache: Cache,
}

fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

/// What there is.
impl Registry {
    /// Knows the built-in operators and `backends` with their kernels.
    #[doc(hidden)]
    pub fn new(backends: Vec<Box<dyn Backend>>) -> Self {
        let (schemas, cache) =
            (RwLock::new(crate::families::schemas()), Cache::new(CACHE_ENTRIES, CACHE_BYTES));
        let registry = Self { backends, schemas, implementations: RwLock::default(), cache };
        for backend in &registry.backends {
            backend.register(&registry).expect("a new registry has every index free");
        }
        registry
    }

    /// Makes an operator of your own known by its name. Typed calls work without this.
    pub fn declare<T: Op>(&self) -> Result<()> {
        let mut schemas = self.schemas.write().unwrap_or_else(PoisonError::into_inner);
        match schemas.iter().find(|known| known.name == T::NAME) {
            Some(&known) => ensure!(known == T::schema(), T::NAME, "is the name of another operator"),
            None => schemas.push(T::schema()),
        }
        Ok(())
    }

    /// Adds an implementation of a core, which serves its fronts too. The cache is cleared, so that it takes effect.
    pub fn register<T: Core, O: Operator<T>>(
        &self,
        device_type: DeviceType,
        implementation: Implementation,
    ) -> Result<()> {
        self.declare::<T>().and_then(|()| self.register_step::<T, O>(device_type, implementation))
    }

    /// As [`Self::register`], for a core that is only a step of fronts, and so is not known by name.
    #[doc(hidden)]
    pub fn register_step<T: Core, O: Operator<T>>(
        &self,
        device_type: DeviceType,
        implementation: Implementation,
    ) -> Result<()> {
        self.add(Registered { schema: T::schema(), device_type, implementation, make: make::<T, O> })
    }

    fn add(&self, new: Registered) -> Result<()> {
        let mut all = self.implementations.write().unwrap_or_else(PoisonError::into_inner);
        let key = |it: &Registered| (it.schema, it.device_type, it.implementation.index());
        let (schema, device_type, index) = key(&new);
        if index == Config::REFERENCE || all.iter().any(|it| key(it) == key(&new)) {
            let complaint = format_args!("{index} is taken on {device_type}");
            return Err(Error::invalid("implementation", complaint).in_operator(schema.name));
        }
        all.push(new);
        self.cache.clear(None);
        Ok(())
    }

    /// Every declared operator.
    pub fn schemas(&self) -> Vec<&'static Schema> {
        read(&self.schemas).clone()
    }

    /// The operator called `name`.
    pub fn schema(&self, name: &str) -> Result<&'static Schema> {
        let found = read(&self.schemas).iter().copied().find(|schema| schema.name == name);
        found.ok_or_else(|| {
            let names = self.schemas().into_iter().map(Schema::name);
            let nearest =
                names.min_by_key(|known| strsim::damerau_levenshtein(name, known)).unwrap_or_default();
            Error::invalid(
                &format!("`{name}`"),
                format_args!("is not an operator. The nearest name is {nearest}"),
            )
        })
    }

    /// Reads a line of the problem notation, with its tensors on `device`.
    pub fn parse(&self, line: &str, device: Device) -> Result<Problem> {
        Problem::parse(line, device, |name| self.schema(name))
    }

    /// An operator's implementations on a type of device, by index. A front has its core's.
    pub fn implementations(&self, schema: &Schema, device_type: DeviceType) -> Vec<Implementation> {
        self.makers(schema.core(), device_type)
            .into_iter()
            .map(|(implementation, _)| implementation)
            .collect()
    }

    pub(crate) fn makers(&self, core: &Schema, device_type: DeviceType) -> Vec<(Implementation, Make)> {
        let all = read(&self.implementations);
        let registered = all.iter().filter(|it| it.schema == core && it.device_type == device_type);
        let reference = core.role.reference.filter(|_| device_type == DeviceType::Cpu);
        let reference = reference.map(|make| (Implementation::REFERENCE, make));
        let mut makers: Vec<_> = registered.map(|it| (it.implementation, it.make)).chain(reference).collect();
        makers.sort_by_key(|(implementation, _)| implementation.index());
        makers
    }

    pub(crate) fn backend(&self, device_type: DeviceType) -> Result<&dyn Backend> {
        let found = self.backends.iter().find(|backend| backend.device_type() == device_type);
        let absent =
            || Error::unsupported(&device_type.to_string(), "has no back end in this build of polyop");
        found.map(AsRef::as_ref).ok_or_else(absent)
    }

    /// The devices of one type on this machine, or why there are none.
    pub fn devices(&self, device_type: DeviceType) -> Result<Vec<DeviceInfo>> {
        self.backend(device_type)?.devices()
    }

    /// An aligned tensor of zeros on the spec's device.
    #[doc(hidden)]
    pub fn allocate(&self, spec: &TensorSpec) -> Result<Tensor> {
        self.backend(spec.device().device_type())?.allocate(spec)
    }

    /// Keeps other threads out of the cache until the result is dropped.
    #[doc(hidden)]
    pub fn pause(&self) -> impl Sized {
        self.cache.pause()
    }

    /// The state of the cache.
    #[doc(hidden)]
    pub fn cache_info(&self) -> CacheInfo {
        self.cache.info()
    }

    /// Drops one operator's cached instances, or all. Instances that callers hold go on working.
    #[doc(hidden)]
    pub fn clear_cache(&self, only: Option<&Schema>) {
        self.cache.clear(only);
    }
}

/// Make and Call, for operators that are known only at run time.
impl Registry {
    /// Validates and plans a problem, past the cache. Results that it leaves out are as [`Problem::completed`] has them.
    pub fn make(&self, problem: &Problem, config: &Config) -> Result<Plan> {
        self.plan(problem.completed()?, *config)
    }

    /// Runs a made plan on `values`, which must pose its problem.
    #[inline]
    pub fn call_plan(&self, plan: &Plan, handle: &Handle, values: &mut [Value<'_>]) -> Result<()> {
        traced(plan, "unused", values, |values| plan.call(self, handle, values))
    }

    /// Finds the plan for `values` in the cache, or makes it, and runs it.
    pub fn call(
        &self,
        schema: &'static Schema,
        handle: &Handle,
        config: &Config,
        values: &mut [Value<'_>],
    ) -> Result<()> {
        self.call_through(schema, handle, config, values, |_, run| run())
    }

    /// As [`Self::call`], but leaves it to `around` to start the kernels, when all locks are free again.
    /// A binding can release its interpreter there.
    #[inline]
    #[doc(hidden)]
    pub fn call_through(
        &self,
        schema: &'static Schema,
        handle: &Handle,
        config: &Config,
        values: &mut [Value<'_>],
        around: impl FnOnce(&Plan, &mut (dyn FnMut() -> Result<()> + Send)) -> Result<()>,
    ) -> Result<()> {
        let key = Key::new(schema, config, values);
        let (plan, cache) = match self.cache.find(&key) {
            Ok(plan) => (plan, "hit"),
            Err(generation) => {
                let plan = Arc::new(self.plan(Problem::of(schema, values)?, *config)?);
                self.cache.store(&key, Arc::clone(&plan), generation);
                (plan, "miss")
            }
        };
        // SAFETY: the cache compared the values with the plan's problem, or the problem was just made from them.
        let run = |values: &mut [Value<'_>]| unsafe { plan.run(self, handle, values) };
        around(&plan, &mut || traced(&plan, cache, values, run))
    }

    /// The returning form. Allocates the results that `problem` has and `values` leave out, and does `call` with
    /// them in place. Gives the new tensors of each parameter.
    pub fn returning(
        &self,
        problem: &Problem,
        handle: &Handle,
        values: &mut [Value<'_>],
        call: impl FnOnce(&mut [Value<'_>]) -> Result<()>,
    ) -> Result<Vec<Vec<Tensor>>> {
        let parameters = problem.schema().parameters;
        let mut results: Vec<Vec<Tensor>> = parameters.iter().map(|_| Vec::new()).collect();
        for (position, value) in values.iter().enumerate().take(parameters.len()) {
            if parameters[position].is_result() && value.is_none() {
                let allocated = problem.arguments()[position]
                    .operands()
                    .iter()
                    .map(|result| self.allocate_for_writing(handle, result));
                let allocated: Result<_> = allocated.collect();
                results[position] = allocated.map_err(|error| error.in_operator(problem.schema().name))?;
            }
        }
        let mut new: Vec<_> = results
            .iter_mut()
            .map(|all| Passed::Written(all.iter_mut().map(Tensor::view_mut).collect()))
            .collect();
        let mut all: Vec<_> = values.iter_mut().map(Value::reborrow).collect();
        for ((value, new), parameter) in all.iter_mut().zip(&mut new).zip(parameters) {
            if !matches!(new, Passed::Written(views) if views.is_empty()) {
                *value = new.value(parameter);
            }
        }
        call(&mut all)?;
        Ok(results)
    }
}
