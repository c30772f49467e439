//! Binds an array of `polyop_argument` to a schema's parameters.

use std::ffi::{c_char, c_void};

use polyop::{
    Config, Error, Result,
    dynamic::{Attribute, Parameter, Schema, Type, Value},
    extend::ensure,
};
use polyop_foreign::{Arguments, Held, dlpack::DlTensor};

use crate::boundary::{array, required, string};

/// `polyop_argument`.
#[repr(C)]
pub(crate) struct Raw {
    name: *const c_char,
    kind: i32,
    count: usize,
    items: *const c_void,
    number: f64,
}

enum Argument<'a> {
    Tensors(&'a [DlTensor]),
    Constants(&'a [Option<&'a Held>]),
    Ints(&'a [i64]),
    Number(f64),
    Text(&'a str),
}

impl Raw {
    /// # Safety
    /// Its pointers must be null, or as its kind says.
    unsafe fn read(&self) -> Result<(&str, Argument<'_>)> {
        // SAFETY: the caller's promise.
        unsafe {
            let name = string("an argument's name", self.name)?;
            let argument = match self.kind {
                1 => Argument::Tensors(array(name, self.items.cast(), self.count)?),
                2 => Argument::Constants(array(name, self.items.cast(), self.count)?),
                3 => Argument::Ints(array(name, self.items.cast(), self.count)?),
                4 => Argument::Number(self.number),
                5 => Argument::Text(string(name, self.items.cast())?),
                kind => return Err(Error::invalid(name, format_args!("has the unknown kind {kind}"))),
            };
            Ok((name, argument))
        }
    }
}

/// `number` if it is an integer that a double holds exactly.
fn integer(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() <= (1_u64 << 53) as f64).then_some(number as i64)
}

fn from_integers(parameter: &Parameter, integers: &[i64]) -> Result<Value<'static>> {
    let are_flags = integers.iter().all(|it| (0..2).contains(it));
    Ok(Value::Attribute(match (parameter.ty(), integers) {
        (Type::Ints, _) => Attribute::Ints(integers.iter().copied().collect()),
        (Type::Int, &[integer]) => Attribute::Int(integer),
        (Type::Bool, &[flag]) if are_flags => Attribute::Bool(flag == 1),
        (Type::Mask, &[a, b, c]) if are_flags => Attribute::Mask([a, b, c].map(|flag| flag == 1)),
        _ => return Err(parameter.refuse(format_args!("{integers:?}"))),
    }))
}

fn attribute(parameter: &Parameter, argument: &Argument<'_>) -> Result<Value<'static>> {
    match (argument, parameter.ty()) {
        (Argument::Text(text), _) => parameter.parse(text),
        (&Argument::Number(number), Type::Scalar) => Ok(Value::Scalar(number)),
        (Argument::Number(number), Type::Real) => Ok(Value::Attribute(Attribute::Real(*number))),
        (&Argument::Number(number), _) => {
            from_integers(parameter, &[integer(number).ok_or_else(|| parameter.refuse(number))?])
        }
        (Argument::Ints(integers), _) => from_integers(parameter, integers),
        _ => Err(parameter.refuse("a tensor")),
    }
}

/// The arguments and the config of a call. `hold` takes each tensor.
///
/// # Safety
/// `first` must be null or have `count` arguments, each as its kind says.
pub(crate) unsafe fn bind(
    schema: &'static Schema,
    (first, count): (*const Raw, usize),
    hold: impl Fn(&str, &DlTensor) -> Result<Held>,
) -> Result<(Arguments<()>, Config)> {
    let (mut given, mut config) = (Vec::from_iter(schema.parameters().iter().map(|_| None)), Config::new());
    // SAFETY: the caller's promise.
    for named in unsafe { array("arguments", first, count)?.iter().map(|raw| raw.read()) } {
        match named? {
            (name @ "implementation", argument) => {
                let index = if let Argument::Number(number) = argument { integer(number) } else { None };
                let index = index.and_then(|index| index.try_into().ok());
                config = config
                    .with_implementation(index.ok_or_else(|| Error::invalid(name, "must be an index"))?);
            }
            (name, argument) => {
                ensure!(given[schema.position(name)?].replace(argument).is_none(), name, "is given twice")
            }
        }
    }

    let mut arguments = Arguments::new(schema);
    for (position, (parameter, argument)) in schema.parameters().iter().zip(given).enumerate() {
        let name = parameter.name();
        let tensors: Result<Vec<_>> = match (argument, parameter.access()) {
            (None, _) => continue,
            (Some(Argument::Tensors(all)), Some(_)) => all.iter().map(|tensor| hold(name, tensor)).collect(),
            (Some(Argument::Constants(all)), Some(_)) => {
                all.iter().map(|it| required(name, it.cloned())).collect()
            }
            (Some(argument), _) => {
                arguments.attributes[position] = attribute(parameter, &argument)?;
                continue;
            }
        };
        if matches!(parameter.ty(), Type::Tensors(_)) && !parameter.is_result() {
            arguments.attributes[position] = Value::Inputs(&[]);
        }
        tensors?.into_iter().try_for_each(|held| arguments.add(position, held, ()))?;
    }
    Ok((arguments, config))
}
