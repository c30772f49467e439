//! Converts polyop's errors to the exceptions of `polyop._errors`.

use polyop::{Error, ErrorKind};
use pyo3::{exceptions::PyException, prelude::*};

/// Why a function of this module failed. Each variant is raised as another class of exception.
pub(crate) enum Failure {
    /// Raised as `polyop.Error` or `polyop.Unsupported`.
    Polyop(Error),
    /// A tensor can't be exported as a consumer asked. Raised as `ExportError`, which is the `BufferError` that DLPack and
    /// the buffer protocol prescribe.
    Export(Error),
    /// An exception from Python code, which propagates unchanged.
    Python(PyErr),
}

/// The result of a function that can fail either in polyop or in Python.
pub(crate) type Outcome<T> = Result<T, Failure>;

impl Failure {
    /// A refusal to export a tensor.
    pub(crate) fn export(argument: &str, message: &str) -> Self {
        Self::Export(Error::unsupported(argument, message))
    }

    /// Reports another library's exception as an invalid `argument`. `KeyboardInterrupt` and the like propagate unchanged.
    pub(crate) fn caused_by(py: Python<'_>, argument: &str, message: &str, cause: PyErr) -> Self {
        if !cause.is_instance_of::<PyException>(py) {
            return Self::Python(cause);
        }
        Error::invalid(argument, format_args!("{message}: {}", cause.value(py))).into()
    }

    /// Adds the operator's name to an error of polyop's.
    pub(crate) fn in_operator(self, operator: &'static str) -> Self {
        self.map(|error| error.in_operator(operator))
    }

    /// Changes it if it is polyop's own error.
    pub(crate) fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Polyop(error) => Self::Polyop(change(error)),
            other => other,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Polyop(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let (class_name, error) = match failure {
            Failure::Python(error) => return error,
            Failure::Export(error) => ("ExportError", error),
            Failure::Polyop(error) if error.kind() == ErrorKind::Unsupported => ("Unsupported", error),
            Failure::Polyop(error) => ("Error", error),
        };
        let exception = Python::attach(|py| {
            let class = py.import("polyop._errors")?.getattr(class_name)?;
            class
                .call1((error.to_string(), error.operator(), error.argument(), error.node()))
                .map(PyErr::from_value)
        });
        exception.unwrap_or_else(|error_while_creating| error_while_creating)
    }
}

/// Says what an object of the wrong type is, for a message: `None`, or `of type list`.
pub(crate) fn describe_type(object: &Bound<'_, PyAny>) -> String {
    let name = object.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    if object.is_none() { "None".into() } else { format!("of type {name}") }
}
