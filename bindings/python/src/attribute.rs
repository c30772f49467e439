//! Converts Python objects to the values of parameters that take no tensor: scalars, flags, integers and text.

use polyop::{
    Number,
    dynamic::{Attribute, Parameter, Type, Value},
};
use pyo3::{
    prelude::*,
    types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple},
};

use crate::error::{Outcome, describe_type};

/// An error message shows an object's `repr` if it is shorter than this, and otherwise only its type.
const MAX_REPR_LEN: usize = 40;

/// The items of a tuple or a list. Other sequences don't count, since an array is a sequence too.
pub(crate) fn tuple_or_list_items<'py>(object: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let tuple = object.cast::<PyTuple>().map(|tuple| tuple.iter().collect());
    tuple.or_else(|_| object.cast::<PyList>().map(|list| list.iter().collect())).ok()
}

/// A `bool`, or the integer 0 or 1.
fn extract_flag(object: &Bound<'_, PyAny>) -> Option<bool> {
    object.extract().ok().or_else(|| match object.extract::<u8>() {
        Ok(0) => Some(false),
        Ok(1) => Some(true),
        _ => None,
    })
}

/// An integer that is no `bool`.
fn extract_integer(object: &Bound<'_, PyAny>) -> Option<i64> {
    object.extract().ok().filter(|_| !object.is_instance_of::<PyBool>())
}

/// Whether it is a `bool`, an `int` or a `float`, and so no tensor.
pub(crate) fn is_number(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyFloat>() || object.is_instance_of::<PyInt>()
}

/// A number with its category. An integer beyond i64, such as a seed, wraps around.
pub(crate) fn extract_number(object: &Bound<'_, PyAny>) -> Option<Number> {
    if let Ok(float) = object.cast::<PyFloat>() {
        return Some(Number::Float(float.value()));
    }
    let integer =
        || object.extract().or_else(|_| object.extract().map(u64::cast_signed)).ok().map(Number::Int);
    match object.cast::<PyBool>() {
        Ok(flag) => Some(Number::Bool(flag.is_true())),
        Err(_) => integer().or_else(|| object.extract().ok().map(Number::Float)),
    }
}

/// One integer, or any sequence of them. The common cases come first, since a failed extraction builds an exception.
fn extract_integers(object: &Bound<'_, PyAny>) -> Option<Attribute> {
    let integers = if let Some(items) = tuple_or_list_items(object) {
        items.iter().map(extract_integer).collect()
    } else if let Some(integer) = extract_integer(object) {
        Some([integer].into_iter().collect())
    } else {
        object.extract::<Vec<Bound<'_, PyAny>>>().ok()?.iter().map(extract_integer).collect()
    };
    Option::map(integers, Attribute::Ints)
}

/// Any sequence of as many flags as a mask has.
fn extract_mask(object: &Bound<'_, PyAny>) -> Option<Attribute> {
    let items = tuple_or_list_items(object).or_else(|| object.extract().ok())?;
    let flags: Vec<_> = items.iter().map(extract_flag).collect::<Option<_>>()?;
    flags.try_into().ok().map(Attribute::Mask)
}

/// A string, or polyop's name for a dtype of PyTorch's or NumPy's: `torch.bfloat16` gives `bf16`.
pub(crate) fn extract_text(object: &Bound<'_, PyAny>) -> Option<String> {
    if let Ok(text) = object.cast::<PyString>() {
        return Some(text.to_string());
    }
    let text = object.str().ok()?.to_string();
    let name =
        text.trim_start_matches("torch.").replace("float", "f").replace("uint", "u").replace("int", "i");
    name.parse::<polyop::DType>().is_ok().then_some(name)
}

/// Converts `object` to the type of `parameter`.
pub(crate) fn extract_attribute(parameter: &Parameter, object: &Bound<'_, PyAny>) -> Outcome<Value<'static>> {
    let value = match parameter.ty() {
        Type::Scalar => object.extract().ok().map(Value::Scalar),
        Type::Number | Type::Tensor(_) => extract_number(object).map(Value::Number),
        Type::Real => object.extract().ok().map(Attribute::Real).map(Value::Attribute),
        Type::Bool => extract_flag(object).map(Attribute::Bool).map(Value::Attribute),
        Type::Int => extract_integer(object).map(Attribute::Int).map(Value::Attribute),
        Type::Ints => extract_integers(object).map(Value::Attribute),
        Type::Mask => extract_mask(object).map(Value::Attribute),
        // The other types, such as algorithms and dtypes, are spelled as on the command line.
        _ => extract_text(object).map(|text| parameter.parse(&text)).transpose()?,
    };
    value.ok_or_else(|| {
        let repr = object.repr().ok().map(|repr| repr.to_string()).filter(|repr| repr.len() < MAX_REPR_LEN);
        parameter.refuse(repr.unwrap_or_else(|| describe_type(object))).into()
    })
}
