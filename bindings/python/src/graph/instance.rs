//! The class `polyop.GraphInstance`.

use polyop::{Error, Handle, extend::ensure, registry};
use polyop_foreign::{SharedTensor, graph::GraphTensors};
use pyo3::{prelude::*, types::PyTuple};

use crate::{
    attribute::extract_number,
    error::{Outcome, describe_type},
    handle::with_handle,
    import::import_tensor,
    openmp::OpenMp,
    tensor::Tensor,
};

/// What `Graph.make` gives. Its `str` has one line for each step.
#[pyclass(frozen, module = "polyop")]
pub(crate) struct GraphInstance(pub(super) polyop::GraphInstance);

type Objects<'py> = Vec<Bound<'py, PyAny>>;

fn import_all<'py>(
    role: &str,
    objects: impl IntoIterator<Item = Bound<'py, PyAny>>,
) -> Outcome<Vec<SharedTensor>> {
    let import = |(index, object)| {
        let named = |error: Error| error.about(&format!("{role} {index}"));
        let imported = import_tensor(role, &object).map_err(|failure| failure.map(named))?;
        ensure!(
            imported.copied_from.is_none(),
            &format!("{role} {index}"),
            "has strides that are no whole elements"
        );
        Ok(imported.tensor)
    };
    objects.into_iter().enumerate().map(import).collect()
}

#[pymethods]
impl GraphInstance {
    /// Runs on the inputs, and returns a tuple of the outputs. They are allocated, unless `out` has them.
    #[pyo3(signature = (*inputs, states=Vec::new(), scalars=Vec::new(), out=None))]
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        states: Objects<'py>,
        scalars: Objects<'py>,
        out: Option<Objects<'py>>,
    ) -> Outcome<Bound<'py, PyTuple>> {
        let py = inputs.py();
        let number = |object: &Bound<'_, PyAny>| {
            extract_number(object).ok_or_else(|| {
                Error::invalid(
                    "scalars",
                    format_args!("has an item {}, which is no number", describe_type(object)),
                )
            })
        };
        let mut tensors = GraphTensors {
            inputs: import_all("input", inputs)?,
            states: import_all("state", states)?,
            outputs: import_all("output", out.iter().flatten().cloned())?,
            scalars: scalars.iter().map(number).collect::<Result<_, _>>()?,
        };
        with_handle(py, self.0.device(), |handle| {
            if out.is_none() {
                let allocate = |spec| registry().allocate_for_writing(handle, &spec).map(SharedTensor::from);
                tensors.outputs = self.0.outputs().map(allocate).collect::<Result<_, _>>()?;
            }
            py.detach(|| tensors.call(&self.0, handle))
        })?;
        Ok(PyTuple::new(py, tensors.outputs.into_iter().map(Tensor::new))?)
    }

    /// For `polyop.torch`: a call with `out`, which returns nothing, on the threads of PyTorch if they are given.
    fn _call_on<'py>(
        &self,
        py: Python<'py>,
        threads: Option<&OpenMp>,
        inputs: Objects<'py>,
        out: Objects<'py>,
    ) -> Outcome<()> {
        let tensors = GraphTensors {
            inputs: import_all("input", inputs)?,
            outputs: import_all("output", out)?,
            ..GraphTensors::default()
        };
        let call = |handle: &Handle| py.detach(|| tensors.call(&self.0, handle));
        match threads {
            Some(threads) => Ok(call(&threads.handle)?),
            None => with_handle(py, self.0.device(), call),
        }
    }

    /// The shape, the strides and the dtype of each output.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        self.0
            .outputs()
            .map(|spec| {
                (PyTuple::new(py, spec.shape())?, PyTuple::new(py, spec.strides())?, spec.dtype().name())
                    .into_pyobject(py)
            })
            .collect()
    }

    /// The device of the tensors.
    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    /// The scratch memory that a call needs, which holds all inner tensors.
    #[getter]
    fn workspace_size_in_bytes(&self) -> usize {
        self.0.workspace_size_in_bytes()
    }

    /// For tests: the bytes of the largest set of inner tensors that are live at once.
    #[getter]
    fn _live_bytes(&self) -> usize {
        self.0.live_bytes()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<polyop.{:?}>", self.0)
    }
}
