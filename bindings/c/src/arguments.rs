//! Binds an array of `polyop_argument` to a schema's parameters.

use std::ffi::{c_char, c_void};

use dlpark::ffi::DLTensor;
use polyop::{
    Config, Error, Graph, Number, Placeholder, Result,
    dynamic::{Attribute, Parameter, PlaceholderId, Schema, Type, Value},
    extend::ensure,
};
use polyop_foreign::{Arguments, SharedTensor, graph::GraphArgument};

use crate::pointers::{non_null, read_slice, read_str};

const POLYOP_KIND_TENSORS: i32 = 1;
const POLYOP_KIND_CONSTANTS: i32 = 2;
const POLYOP_KIND_INTS: i32 = 3;
const POLYOP_KIND_NUMBER: i32 = 4;
const POLYOP_KIND_TEXT: i32 = 5;
const POLYOP_KIND_PLACEHOLDERS: i32 = 6;

/// `polyop_argument`: a name and a tagged union.
#[repr(C)]
pub(crate) struct CArgument {
    name: *const c_char,
    kind: i32,
    count: usize,
    items: *const c_void,
    number: f64,
}

/// The value of a [`CArgument`], with one variant for each `POLYOP_KIND_*`.
enum CValue<'a> {
    Tensors(&'a [DLTensor]),
    Constants(&'a [Option<&'a SharedTensor>]),
    Ints(&'a [i64]),
    Number(f64),
    Text(&'a str),
    Placeholders(&'a [CPlaceholder]),
}

impl CArgument {
    /// The name and the value.
    ///
    /// # Safety
    /// `name` must be null or a C string, and `items` must be null or point to what `kind` and `count` say.
    unsafe fn read(&self) -> Result<(&str, CValue<'_>)> {
        // SAFETY: the caller guarantees both pointers.
        unsafe {
            let name = read_str("an argument's name", self.name)?;
            let value = match self.kind {
                POLYOP_KIND_TENSORS => CValue::Tensors(read_slice(name, self.items.cast(), self.count)?),
                POLYOP_KIND_CONSTANTS => CValue::Constants(read_slice(name, self.items.cast(), self.count)?),
                POLYOP_KIND_INTS => CValue::Ints(read_slice(name, self.items.cast(), self.count)?),
                POLYOP_KIND_PLACEHOLDERS => {
                    CValue::Placeholders(read_slice(name, self.items.cast(), self.count)?)
                }
                POLYOP_KIND_NUMBER => CValue::Number(self.number),
                POLYOP_KIND_TEXT => CValue::Text(read_str(name, self.items.cast())?),
                kind => return Err(Error::invalid(name, format_args!("has the unknown kind {kind}"))),
            };
            Ok((name, value))
        }
    }
}

/// `number` as an integer, if it is whole and within the range in which a double holds every integer.
fn exact_integer(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() <= (1_u64 << f64::MANTISSA_DIGITS) as f64).then_some(number as i64)
}

fn attribute_from_integers(parameter: &Parameter, integers: &[i64]) -> Result<Value<'static>> {
    let are_flags = integers.iter().all(|integer| matches!(integer, 0 | 1));
    Ok(Value::Attribute(match (parameter.ty(), integers) {
        (Type::Ints, _) => Attribute::Ints(integers.iter().copied().collect()),
        (Type::Int, &[integer]) => Attribute::Int(integer),
        (Type::Bool, &[flag]) if are_flags => Attribute::Bool(flag == 1),
        (Type::Mask, &[a, b, c]) if are_flags => Attribute::Mask([a, b, c].map(|flag| flag == 1)),
        _ => return Err(parameter.refuse(format_args!("{integers:?}"))),
    }))
}

/// Converts `value` to the type of a parameter that takes no tensor.
fn attribute(parameter: &Parameter, value: &CValue<'_>) -> Result<Value<'static>> {
    let takes_number = parameter.takes_numbers() || matches!(parameter.ty(), Type::Number);
    match (value, parameter.ty()) {
        (&CValue::Number(number), _) if takes_number => Ok(Value::Number(Number::Float(number))),
        (&CValue::Ints(&[integer]), _) if takes_number => Ok(Value::Number(Number::Int(integer))),
        (CValue::Text(text), _) => parameter.parse(text),
        (&CValue::Number(number), Type::Scalar) => Ok(Value::Scalar(number)),
        (&CValue::Number(number), Type::Real) => Ok(Value::Attribute(Attribute::Real(number))),
        (&CValue::Number(number), _) => {
            let integer = exact_integer(number).ok_or_else(|| parameter.refuse(number))?;
            attribute_from_integers(parameter, &[integer])
        }
        (CValue::Ints(integers), _) => attribute_from_integers(parameter, integers),
        (CValue::Placeholders(_), _) => Err(parameter.refuse("a placeholder of a graph")),
        _ => Err(parameter.refuse("a tensor")),
    }
}

fn implementation_index(value: &CValue<'_>) -> Result<u32> {
    let index = match *value {
        CValue::Number(number) => exact_integer(number).and_then(|index| index.try_into().ok()),
        _ => None,
    };
    index.ok_or_else(|| Error::invalid("implementation", "must be an index"))
}

/// The arguments and the config of a call. `import` converts each `DLTensor`, given its parameter's name.
///
/// # Safety
/// `c_arguments` must be null or point to `count` arguments, each of which meets the conditions of [`CArgument::read`].
pub(crate) unsafe fn bind(
    schema: &'static Schema,
    c_arguments: *const CArgument,
    count: usize,
    import: impl Fn(&str, &DLTensor) -> Result<SharedTensor>,
) -> Result<(Arguments<()>, Config)> {
    // SAFETY: the caller guarantees the array.
    let (values, config) = unsafe { by_parameter(schema, c_arguments, count) }?;
    let mut arguments = Arguments::new(schema);
    for (position, (parameter, value)) in schema.parameters().iter().zip(values).enumerate() {
        let Some(value) = value else { continue };
        let name = parameter.name();
        let takes_tensors = parameter.access().is_some();
        let tensors: Result<Vec<_>> = match value {
            CValue::Tensors(tensors) if takes_tensors => {
                tensors.iter().map(|tensor| import(name, tensor)).collect()
            }
            CValue::Constants(constants) if takes_tensors => {
                constants.iter().map(|constant| non_null(name, constant.cloned())).collect()
            }
            _ => {
                arguments.attributes[position] = attribute(parameter, &value)?;
                continue;
            }
        };
        // A list of inputs that turns out to be empty still counts as given.
        if matches!(parameter.ty(), Type::Tensors(_)) && !parameter.is_result() {
            arguments.attributes[position] = Value::Inputs(&[]);
        }
        for tensor in tensors? {
            arguments.add_tensor(position, tensor, ())?;
        }
    }
    Ok((arguments, config))
}

/// The value for each parameter, since C passes them in any order, and the config that "implementation" asks for.
///
/// # Safety
/// The array and the pointers in it must be valid for `'a`.
unsafe fn by_parameter<'a>(
    schema: &Schema,
    c_arguments: *const CArgument,
    count: usize,
) -> Result<(Vec<Option<CValue<'a>>>, Config)> {
    let mut values: Vec<_> = schema.parameters().iter().map(|_| None).collect();
    let mut config = Config::new();
    // SAFETY: the caller guarantees the array.
    for argument in unsafe { read_slice("arguments", c_arguments, count) }? {
        // SAFETY: the caller guarantees each argument's pointers.
        let (name, value) = unsafe { argument.read() }?;
        if name == "implementation" {
            config = config.with_implementation(implementation_index(&value)?);
        } else {
            let earlier = values[schema.position(name)?].replace(value);
            ensure!(earlier.is_none(), name, "is given twice");
        }
    }

    Ok((values, config))
}

/// `polyop_placeholder`. No graph has the number 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct CPlaceholder {
    graph: u64,
    index: u64,
}

impl CPlaceholder {
    pub(crate) fn resolve(self, graph: &Graph, name: &str) -> Result<Placeholder> {
        graph.placeholder(
            name,
            PlaceholderId { graph: self.graph, index: self.index.try_into().unwrap_or(usize::MAX) },
        )
    }
}

impl From<Placeholder> for CPlaceholder {
    fn from(placeholder: Placeholder) -> Self {
        Self { graph: placeholder.id().graph, index: placeholder.id().index as u64 }
    }
}

/// As [`bind`], for a call that `graph` records.
///
/// # Safety
/// The array and the pointers in it must be valid.
pub(crate) unsafe fn bind_for_graph(
    graph: &Graph,
    schema: &Schema,
    c_arguments: *const CArgument,
    count: usize,
) -> Result<Vec<GraphArgument>> {
    // SAFETY: the caller guarantees the array.
    let (values, config) = unsafe { by_parameter(schema, c_arguments, count) }?;
    ensure!(config == Config::new(), "implementation", "can't be chosen for one node of a graph");
    let argument = |(parameter, value): (&Parameter, Option<CValue<'_>>)| {
        let name = parameter.name();
        let constant = |tensor: &Option<&SharedTensor>| {
            polyop_foreign::graph::constant(graph, name, non_null(name, *tensor)?)
        };
        let placeholders: Result<_> = match value {
            None | Some(CValue::Tensors([])) => return Ok(GraphArgument::Value(parameter.default())),
            Some(CValue::Tensors(_)) => Err(Error::invalid(
                name,
                "is a tensor that may change, but a graph takes placeholders and constants",
            )),
            Some(CValue::Constants(constants)) => constants.iter().map(constant).collect(),
            Some(CValue::Placeholders(list)) => {
                list.iter().map(|placeholder| placeholder.resolve(graph, name)).collect()
            }
            Some(value) => return attribute(parameter, &value).map(GraphArgument::Value),
        };
        placeholders.map(GraphArgument::Placeholders)
    };
    schema.parameters().iter().zip(values).map(argument).collect()
}
