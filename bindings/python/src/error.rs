//! polyop's errors as Python's.

use polyop::{Error, ErrorKind};
use pyo3::{exceptions::PyException, prelude::*};

/// A refusal of polyop's, or an exception that is passing through.
pub(crate) enum Failure {
    Refused(Error),
    /// A refusal to export memory, which consumers expect to be a `BufferError` too.
    Withheld(Error),
    Python(PyErr),
}

pub(crate) type Outcome<T> = Result<T, Failure>;

impl Failure {
    /// An exception of someone else's as a refusal of `argument`. An interrupt stays what it is.
    pub(crate) fn blaming(py: Python<'_>, argument: &str, complaint: &str, cause: PyErr) -> Self {
        if !cause.is_instance_of::<PyException>(py) {
            return Self::Python(cause);
        }
        Error::invalid(argument, format_args!("{complaint}: {}", cause.value(py))).into()
    }

    pub(crate) fn in_operator(self, operator: &'static str) -> Self {
        match self {
            Self::Refused(error) => Self::Refused(error.in_operator(operator)),
            other => other,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let (class, error) = match failure {
            Failure::Python(error) => return error,
            Failure::Withheld(error) => ("ExportError", error),
            Failure::Refused(error) if error.kind() == ErrorKind::Unsupported => ("Unsupported", error),
            Failure::Refused(error) => ("Error", error),
        };
        Python::attach(|py| {
            let class = py.import("polyop._errors").and_then(|module| module.getattr(class));
            let raised =
                class.and_then(|class| class.call1((error.to_string(), error.operator(), error.argument())));
            raised.map_or_else(std::convert::identity, PyErr::from_value)
        })
    }
}
