//! Binds a Python call's positional and keyword arguments to a schema's parameters.

use std::ops::Deref;

use polyop::{
    Config, Error,
    dynamic::{Parameter, Problem, Schema, Type, Value},
    extend::ensure,
    registry,
};
use pyo3::{
    prelude::*,
    types::{PyDict, PyString, PyTuple},
};

use crate::{
    attribute::{extract_attribute, is_number, tuple_or_list_items},
    buffer::ForeignBuffer,
    error::{Outcome, describe_type},
    import::{Imported, import_tensor},
    settings,
};

/// Where a tensor argument came from.
pub(crate) struct Source<'py> {
    /// The object that the caller passed.
    pub object: Bound<'py, PyAny>,
    /// As [`Imported::copied_from`].
    pub copied_from: Option<ForeignBuffer>,
}

/// The objects of one call, sorted by parameter.
pub(crate) struct Slots<'py> {
    /// One for each parameter.
    pub objects: Vec<Option<Bound<'py, PyAny>>>,
    /// The value of `implementation=`.
    pub implementation: Option<Bound<'py, PyAny>>,
}

impl<'py> Slots<'py> {
    /// Inputs and attributes are passed by position or by name, and results only through `out=`.
    pub(crate) fn new(
        schema: &'static Schema,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Self> {
        let parameters = schema.parameters();
        let first_result = parameters.iter().take_while(|parameter| !parameter.is_result()).count();
        ensure!(
            args.len() <= first_result,
            "the call",
            "has {} positional arguments, but the last, {}, is number {first_result}",
            args.len(),
            parameters[first_result - 1].name()
        );
        let mut objects: Vec<_> =
            args.iter().map(Some).chain(std::iter::repeat(None)).take(parameters.len()).collect();

        let mut implementation = None;
        for (name, object) in kwargs.into_iter().flatten() {
            match &*name.cast::<PyString>().map_err(PyErr::from)?.to_string_lossy() {
                "implementation" => implementation = Some(object).filter(|object| !object.is_none()),
                "out" => unpack_out(object, &parameters[first_result..], &mut objects[first_result..])?,
                name => {
                    let position = schema.position(name)?;
                    ensure!(position < first_result, name, "is a result: pass it in out=");
                    ensure!(objects[position].replace(object).is_none(), name, "is given twice");
                }
            }
        }

        Ok(Self { objects, implementation })
    }
}

/// The arguments of one call from Python.
pub(crate) struct Arguments<'py> {
    bound: polyop_foreign::Arguments<Source<'py>>,
    /// The value of `implementation=`, an index or a name.
    implementation: Option<Bound<'py, PyAny>>,
}

impl<'py> Deref for Arguments<'py> {
    type Target = polyop_foreign::Arguments<Source<'py>>;

    fn deref(&self) -> &Self::Target {
        &self.bound
    }
}

impl<'py> Arguments<'py> {
    /// Imports the tensors and converts the rest. `None` means the default.
    pub(crate) fn bind(
        schema: &'static Schema,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Self> {
        let parameters = schema.parameters();
        let Slots { objects, implementation } = Slots::new(schema, args, kwargs)?;
        let mut arguments = Self { bound: polyop_foreign::Arguments::new(schema), implementation };
        for (position, (parameter, object)) in parameters.iter().zip(objects).enumerate() {
            let Some(object) = object.filter(|object| !object.is_none()) else { continue };
            arguments.bound.attributes[position] = match parameter.ty() {
                Type::Tensor(_) if parameter.takes_numbers() && is_number(&object) => {
                    extract_attribute(parameter, &object)?
                }
                Type::Tensor(_) => {
                    arguments.add_tensor(position, object)?;
                    Value::None
                }
                Type::Tensors(_) => {
                    let items = tuple_or_list_items(&object);
                    for item in items.ok_or_else(|| parameter.refuse(describe_type(&object)))? {
                        arguments.add_tensor(position, item)?;
                    }
                    // A list of inputs that is empty still counts as given.
                    if parameter.is_result() { Value::None } else { Value::Inputs(&[]) }
                }
                _ => extract_attribute(parameter, &object)?,
            };
        }
        Ok(arguments)
    }

    fn add_tensor(&mut self, position: usize, object: Bound<'py, PyAny>) -> Outcome<()> {
        let parameter = &self.schema.parameters()[position];
        let Imported { tensor, copied_from } = import_tensor(parameter.name(), &object)?;
        ensure!(
            tensor.is_writable() || !polyop_foreign::must_be_writable(parameter),
            parameter.name(),
            "can't be written: it is read-only, overlaps itself or requires grad"
        );
        Ok(self.bound.add_tensor(position, tensor, Source { object, copied_from })?)
    }

    /// The config that `implementation=` asks for, or else the process's settings.
    pub(crate) fn config(&self) -> Outcome<Config> {
        let Some(requested) = &self.implementation else { return Ok(settings::config()) };
        let implementations = registry().implementations(self.schema, self.device().device_type());
        let index_by_name = || {
            let named =
                implementations.iter().find(|candidate| requested.eq(candidate.name()).unwrap_or(false));
            named.map(|implementation| implementation.index())
        };
        let index = requested.extract().ok().or_else(index_by_name).ok_or_else(|| {
            let choices: Vec<_> = implementations
                .iter()
                .map(|choice| format!("{} or '{}'", choice.index(), choice.name()))
                .collect();
            Error::invalid(
                "implementation",
                format!("is {requested:?}, but must be {}", choices.join(", or ")),
            )
        })?;
        Ok(Config::new().with_implementation(index))
    }

    /// The validated problem of the call. Results that were left out are as polyop would allocate them.
    pub(crate) fn problem(&self) -> Outcome<Problem> {
        // SAFETY: no kernel runs here.
        let problem = unsafe { self.with_values(|values| Problem::of(self.schema, values)) }?;
        Ok(problem.with_results(true)?)
    }
}

/// Distributes `out=` over the `slots` of the `results`. It has the structure that a call returns, or is only the first result.
fn unpack_out<'py>(
    out: Bound<'py, PyAny>,
    results: &[Parameter],
    slots: &mut [Option<Bound<'py, PyAny>>],
) -> Outcome<()> {
    // If the only result is a list of tensors, then a list is that result and not a list of results.
    let returns_one_list = matches!(results, [only] if matches!(only.ty(), Type::Tensors(_)));
    let objects = match tuple_or_list_items(&out).filter(|_| !returns_one_list) {
        Some(items) => {
            ensure!(
                items.len() == results.len(),
                "out",
                "has {} items, but there are {} results: {}",
                items.len(),
                results.len(),
                results.iter().map(Parameter::name).collect::<Vec<_>>().join(", ")
            );
            items
        }
        None => vec![out],
    };
    for (slot, object) in slots.iter_mut().zip(objects) {
        *slot = Some(object);
    }
    Ok(())
}
