//! Binds a Python call's arguments to a schema's parameters, and does the borrow checker's work at run time.

use polyop::{
    Config, Device, Error, ViewMut,
    dynamic::{Access, Attribute, Parameter, Passed, Problem, Schema, Type, Value},
    extend::ensure,
    registry,
};
use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyList, PyString, PyTuple},
};

use crate::{
    error::Outcome,
    held::{Imported, describe},
};

/// One tensor of a call.
pub(crate) struct Given<'py> {
    pub position: usize,
    pub object: Bound<'py, PyAny>,
    pub imported: Imported,
    /// Whether it is passed as one to write.
    lent_mutably: bool,
    /// Whether it is a result that is the same elements as an input, and so is not passed itself.
    in_place: bool,
}

pub(crate) struct Arguments<'py> {
    pub schema: &'static Schema,
    pub tensors: Vec<Given<'py>>,
    /// For each parameter that takes no tensor, or got none.
    attributes: Vec<Value<'static>>,
    pub implementation: Option<Bound<'py, PyAny>>,
}

/// The items of a tuple or a list.
fn items<'py>(object: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let tuple = object.cast::<PyTuple>().map(|tuple| tuple.iter().collect());
    tuple.or_else(|_| object.cast::<PyList>().map(|list| list.iter().collect())).ok()
}

/// polyop's name for a dtype of PyTorch's or NumPy's.
fn dtype_name(object: &Bound<'_, PyAny>) -> Option<String> {
    let text = object.str().ok()?.to_string();
    let name =
        text.trim_start_matches("torch.").replace("float", "f").replace("uint", "u").replace("int", "i");
    name.parse::<polyop::DType>().is_ok().then_some(name)
}

fn attribute(parameter: &Parameter, object: &Bound<'_, PyAny>) -> Outcome<Value<'static>> {
    let flag = |it: &Bound<'_, PyAny>| {
        it.extract().ok().or_else(|| it.extract::<u8>().ok().filter(|&it| it < 2).map(|it| it == 1))
    };
    let integer = |it: &Bound<'_, PyAny>| it.extract::<i64>().ok().filter(|_| !it.is_instance_of::<PyBool>());
    let list = || items(object).or_else(|| object.extract().ok());
    let attribute = match parameter.ty() {
        Type::Scalar => match object.extract() {
            Ok(scalar) => return Ok(Value::Scalar(scalar)),
            Err(_) => None,
        },
        Type::Real => object.extract().ok().map(f64::to_bits).map(Attribute::Real),
        Type::Bool => flag(object).map(Attribute::Bool),
        Type::Int => integer(object).map(Attribute::Int),
        Type::Ints => match items(object) {
            Some(items) => items.iter().map(integer).collect(),
            None => integer(object)
                .map(|one| [one].into_iter().collect())
                .or_else(|| list()?.iter().map(integer).collect()),
        }
        .map(Attribute::Ints),
        Type::Mask => list()
            .and_then(|items| items.iter().map(flag).collect::<Option<Vec<_>>>()?.try_into().ok())
            .map(Attribute::Mask),
        // Whatever is spelled as text on the command line is spelled so here.
        _ => match object.cast::<PyString>().ok().map(|text| text.to_string()).or_else(|| dtype_name(object))
        {
            Some(text) => return Ok(parameter.parse(&text)?),
            None => None,
        },
    };
    let shown = || {
        object
            .repr()
            .ok()
            .map(|text| text.to_string())
            .filter(|text| text.len() < 40)
            .unwrap_or_else(|| describe(object))
    };
    Ok(attribute.map(Value::Attribute).ok_or_else(|| parameter.refuse(shown()))?)
}

impl<'py> Arguments<'py> {
    pub(crate) fn bind(
        schema: &'static Schema,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Self> {
        let parameters = schema.parameters();
        let (count, given) = (parameters.iter().take_while(|it| !it.is_result()).count(), args.len());
        ensure!(
            given <= count,
            "the call",
            "has {given} positional arguments, but the last, {}, is number {count}",
            parameters[count - 1].name()
        );
        let mut objects: Vec<_> =
            args.iter().map(Some).chain(std::iter::repeat(None)).take(parameters.len()).collect();

        let mut implementation = None;
        for (name, object) in kwargs.into_iter().flatten() {
            match &*name.cast::<PyString>().map_err(PyErr::from)?.to_string_lossy() {
                "implementation" => implementation = Some(object).filter(|it| !it.is_none()),
                "out" => Self::bind_results(&parameters[count..], object, &mut objects[count..])?,
                name => {
                    let position = schema.position(name)?;
                    ensure!(position < count, name, "is a result: pass it in out=");
                    ensure!(objects[position].replace(object).is_none(), name, "is given twice");
                }
            }
        }

        let mut arguments = Self {
            schema,
            tensors: Vec::with_capacity(parameters.len()),
            attributes: Vec::with_capacity(parameters.len()),
            implementation,
        };
        for (position, (parameter, object)) in parameters.iter().zip(objects).enumerate() {
            let value = match (object.filter(|it| !it.is_none()), parameter.ty()) {
                (None, _) => parameter.default(),
                (Some(object), Type::Tensor(_)) => arguments.add(position, object).map(|()| Value::None)?,
                (Some(object), Type::Tensors(_)) => {
                    let items = items(&object).ok_or_else(|| parameter.refuse(describe(&object)))?;
                    items.into_iter().try_for_each(|item| arguments.add(position, item))?;
                    if parameter.is_result() { Value::None } else { Value::Inputs(&[]) }
                }
                (Some(object), _) => attribute(parameter, &object)?,
            };
            arguments.attributes.push(value);
        }
        Ok(arguments)
    }

    /// `out` is what a call returns, or just its first tensor.
    fn bind_results(
        results: &[Parameter],
        out: Bound<'py, PyAny>,
        objects: &mut [Option<Bound<'py, PyAny>>],
    ) -> Outcome<()> {
        let is_one_list = matches!(results, [only] if matches!(only.ty(), Type::Tensors(_)));
        let (all, wanted) = (items(&out).filter(|_| !is_one_list), results.len());
        if let Some(all) = &all {
            let names = || results.iter().map(Parameter::name).collect::<Vec<_>>().join(", ");
            ensure!(
                all.len() == wanted,
                "out",
                "has {} items, but there are {wanted} results: {}",
                all.len(),
                names()
            );
        }
        objects
            .iter_mut()
            .zip(all.unwrap_or_else(|| vec![out]))
            .for_each(|(place, object)| *place = Some(object));
        Ok(())
    }

    fn add(&mut self, position: usize, object: Bound<'py, PyAny>) -> Outcome<()> {
        let parameters = self.schema.parameters();
        let (parameter, name) = (&parameters[position], parameters[position].name());
        let imported = Imported::new(name, &object)?;
        let (raw, writable) = (&imported.held.raw, imported.held.writable);
        ensure!(
            writable || !parameter.is_result(),
            name,
            "can't be written: it is read-only, overlaps itself or requires grad"
        );

        let same = |input: &&mut Given<'_>| {
            let theirs = &input.imported.held.raw;
            parameters[input.position].overwritten_by() == Some(position)
                && theirs.memory.address() == raw.memory.address()
                && theirs.spec == raw.spec
                && input.imported.held.writable
        };
        let in_place = self.tensors.iter_mut().find(same).map(|input| input.lent_mutably = true).is_some();
        let lent_mutably = parameter.is_result() || (writable && parameter.access() == Some(Access::Update));
        self.tensors.push(Given { position, object, imported, lent_mutably, in_place });
        Ok(())
    }

    pub(crate) fn device(&self) -> Device {
        self.tensors.first().map_or(Device::Cpu, |first| first.imported.held.raw.spec.device())
    }

    pub(crate) fn config(&self) -> Outcome<Config> {
        let Some(object) = &self.implementation else { return Ok(Config::new()) };
        let all = registry().implementations(self.schema, self.device().device_type());
        let named = || all.iter().find(|it| object.eq(it.name()).unwrap_or(false)).map(|it| it.index());
        let index = object.extract().ok().or_else(named).ok_or_else(|| {
            let all: Vec<_> = all.iter().map(|it| format!("{} or '{}'", it.index(), it.name())).collect();
            Error::invalid("implementation", format_args!("is {object:?}, but must be {}", all.join(", or ")))
        })?;
        Ok(Config::new().with_implementation(index))
    }

    /// Whether every result has a tensor.
    pub(crate) fn has_all_results(&self) -> bool {
        let results =
            self.schema.parameters().iter().enumerate().filter(|(_, parameter)| parameter.is_result());
        results.into_iter().all(|(position, _)| self.tensors.iter().any(|given| given.position == position))
    }

    /// Lends `call` the values.
    ///
    /// # Safety
    /// No kernel may run on them before [`Self::check_overlap`] has passed.
    pub(crate) unsafe fn with_values<R>(&self, call: impl FnOnce(&mut [Value<'_>]) -> R) -> R {
        let attribute = |value: &Value<'_>| match *value {
            Value::Attribute(attribute) => Value::Attribute(attribute),
            Value::Scalar(scalar) => Value::Scalar(scalar),
            Value::Inputs(_) => Value::Inputs(&[]),
            _ => Value::None,
        };
        let mut passed: Vec<_> = self.attributes.iter().map(attribute).map(Passed::Value).collect();
        for group in self.tensors.chunk_by(|a, b| a.position == b.position).filter(|group| !group[0].in_place)
        {
            let held = group.iter().map(|given| &given.imported.held);
            passed[group[0].position] = match group[0].lent_mutably {
                // SAFETY: the elements are held and writable, and the caller has them checked for overlap before use.
                true => Passed::Written(held.map(|held| unsafe { ViewMut::from_raw(held.raw) }).collect()),
                false => Passed::Read(held.map(|held| held.view()).collect()),
            };
        }
        call(&mut self.schema.values(&mut passed))
    }

    /// Refuses a tensor that `problem` writes if it shares memory with another.
    pub(crate) fn check_overlap(&self, problem: &Problem) -> polyop::Result<()> {
        let passed = || self.tensors.iter().filter(|given| !given.in_place);
        let name = |given: &Given<'_>| self.schema.parameters()[given.position].name();
        for written in passed().rev().filter(|given| problem.writes(given.position)) {
            for other in passed().filter(|other| !std::ptr::eq(*other, written)) {
                let apart = !written.imported.held.may_overlap(&other.imported.held);
                ensure!(apart, name(written), "is written, but overlaps {}", name(other));
            }
        }
        Ok(())
    }
}
