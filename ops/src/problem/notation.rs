//! The one text form of a problem: `pooling input=f32:1x64x112x112 algorithm=max kernel=3 strides=2`.
//!
//! Tensors are written as [`TensorSpec`]s, joined by `+` in a list, with `:in_place` after an input that its result
//! replaces and `:read_only` after one that could otherwise be updated. Defaults are left out, and a `#` starts a comment. No character needs quoting in a shell.

use std::fmt;

use polyop_handle::{Device, Error, Result, TensorSpec, ensure};

use super::{Argument, Operand, Problem};
use crate::{Access, Number, Parameter, Schema, Type, Value};

const IN_PLACE: &str = ":in_place";
const READ_ONLY: &str = ":read_only";

impl Argument {
    /// The text after `name=`.
    #[doc(hidden)]
    pub fn text(&self, parameter: &Parameter) -> String {
        match self {
            Self::None => "none".into(),
            Self::Attribute(attribute) => attribute.to_string(),
            Self::Scalar(scalar) | Self::Number(scalar) => scalar.value.to_string(),
            Self::Tensor(Operand { number: Some(number), .. }) => number.value.to_string(),
            Self::Tensor(tensor) => match (parameter.access(), tensor.writable) {
                (Some(Access::Overwrite), true) => format!("{}{IN_PLACE}", tensor.spec),
                (Some(Access::Update), false) => format!("{}{READ_ONLY}", tensor.spec),
                _ => tensor.spec.to_string(),
            },
            _ => self.operands().iter().map(|operand| operand.spec.to_string()).collect::<Vec<_>>().join("+"),
        }
    }

    fn parse(parameter: &Parameter, position: usize, text: &str, device: Device) -> Result<Self> {
        let is_number = parameter.takes_numbers && text.parse::<Number>().is_ok();
        let Some(access) = parameter.access().filter(|_| text != "none" && !is_number) else {
            let value = if parameter.is_result() { Value::None } else { parameter.parse(text)? };
            return Self::of(parameter, position, &value);
        };
        let name = parameter.name();
        let in_place = text.strip_suffix(IN_PLACE);
        ensure!(in_place.is_none() || access == Access::Overwrite, name, "can't be used in place");
        let read_only =
            text.strip_suffix(READ_ONLY).filter(|_| matches!(parameter.ty, Type::Tensor(Access::Update)));
        let updated = access == Access::Update && read_only.is_none();
        let writable = in_place.is_some() || updated || parameter.is_result();

        let items = in_place.or(read_only).unwrap_or(text).split_terminator('+');
        let specs = items.map(str::parse).collect::<Result<Vec<TensorSpec>>>();
        let specs = specs.map_err(|error| Error::invalid(name, format_args!("is unreadable: {error}")))?;
        if specs.len() != 1 && !matches!(parameter.ty, Type::Tensors(_)) {
            return Err(parameter.refuse(format_args!("`{text}`")));
        }
        let overlaps = writable && specs.iter().any(|spec| spec.may_overlap_itself());
        ensure!(!overlaps, name, "overlaps itself, so it can't be written");
        ensure!(
            !writable || !specs.iter().any(TensorSpec::is_constant),
            name,
            "is a constant, so it can't be written"
        );
        Ok(Self::tensors(
            parameter,
            position,
            specs.into_iter().map(|spec| spec.with_device(device)),
            writable,
        ))
    }
}

impl Problem {
    /// Reads a line of the notation, with its tensors on `device`. `find` gives the schema for the first word.
    pub(crate) fn parse(
        line: &str,
        device: Device,
        find: impl Fn(&str) -> Result<&'static Schema>,
    ) -> Result<Self> {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let schema = find(words.next().unwrap_or_default())?;
        let parse = || {
            let texts = schema.assign(words)?;
            let arguments = schema.parameters.iter().zip(texts).enumerate().map(
                |(position, (parameter, text))| match text {
                    Some(text) => Argument::parse(parameter, position, text, device),
                    None => Argument::of(parameter, position, &parameter.default()),
                },
            );
            Self::new(schema, arguments.collect::<Result<_>>()?)
        };
        parse().map_err(|error| error.in_operator(schema.name))
    }
}

impl Schema {
    /// Sorts words of the form `name=text` by parameter: the text for each, if it has one.
    #[doc(hidden)]
    pub fn assign<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> Result<Vec<Option<&'a str>>> {
        let refuse = |name: &str, complaint| Error::invalid(name, complaint).in_operator(self.name);
        let mut texts = vec![None; self.parameters.len()];
        for word in words {
            let (name, text) =
                word.split_once('=').ok_or_else(|| refuse(word, "is not of the form name=value"))?;
            if texts[self.position(name)?].replace(text).is_some() {
                return Err(refuse(name, "is given twice"));
            }
        }
        Ok(texts)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.schema.name)?;
        for (parameter, argument) in self.schema.parameters.iter().zip(&self.arguments) {
            if matches!(argument, Argument::Scalar(_) | Argument::Number(_))
                || !argument.fits(&parameter.default())
            {
                write!(f, " {}={}", parameter.name(), argument.text(parameter))?;
            }
        }
        Ok(())
    }
}
