//! The class of the callables in `polyop.ops`.

use polyop::{dynamic::Schema, registry};
use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::{
    arguments::Arguments,
    call::{call, run},
    error::Outcome,
    graph,
    signature::OperatorInfo,
};

/// One of `polyop.ops`.
#[pyclass(frozen, dict, module = "polyop.ops")]
pub(crate) struct Operator(&'static Schema);

#[pymethods]
impl Operator {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let results = match graph::of_call(args, kwargs) {
            Some(graph) => graph::record(&graph, self.0, args, kwargs),
            None => {
                Arguments::bind(self.0, args, kwargs).and_then(|arguments| call(args.py(), &arguments, None))
            }
        };
        results.map_err(|failure| failure.in_operator(self.0.name()))
    }

    /// The shape of each result that a call would have, or `None`.
    #[pyo3(signature = (*args, **kwargs))]
    fn _shapes<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Vec<Option<Vec<usize>>>> {
        let problem = Arguments::bind(self.0, args, kwargs).and_then(|arguments| arguments.problem());
        let problem = problem.map_err(|failure| failure.in_operator(self.0.name()))?;
        let results = self.0.parameters().iter().zip(problem.arguments()).filter(|it| it.0.is_result());
        Ok(results.map(|(_, result)| result.operands().first().map(|it| it.shape().to_vec())).collect())
    }

    /// For the bridge: a call that computes only the results in `out=`, and returns nothing.
    #[pyo3(signature = (*args, **kwargs))]
    fn _into<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> Outcome<()> {
        let done = Arguments::bind(self.0, args, kwargs)
            .and_then(|arguments| run(args.py(), &arguments, None, false));
        done.map(drop).map_err(|failure| failure.in_operator(self.0.name()))
    }

    /// The operator's name, documentation, core and parameters, as a dictionary.
    fn _describe<'py>(&self, py: Python<'py>) -> PyResult<OperatorInfo<'py>> {
        OperatorInfo::new(py, self.0)
    }

    /// An operator is pickled by its name, as a function is.
    fn __reduce__(&self) -> &'static str {
        self.0.name()
    }

    fn __repr__(&self) -> String {
        format!("<polyop operator {}>", self.0.name())
    }
}

#[pyfunction]
pub(crate) fn operators() -> Vec<Operator> {
    registry().schemas().into_iter().map(Operator).collect()
}
