//! The class `polyop.Graph`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use polyop::{DType, Device, Error, Layout};
use polyop_foreign::argument_layout;
use pyo3::{prelude::*, sync::MutexExt};

use super::{instance::GraphInstance, placeholder::Placeholder};
use crate::{
    attribute::extract_text,
    error::Outcome,
    handle::{dense_copy, with_handle},
    import::import_tensor,
    settings,
    tensor::parse_device,
};

/// Calls that are recorded now and run later, together. The operators of `polyop.ops` record themselves when they are called on its
/// placeholders.
#[pyclass(frozen, module = "polyop")]
pub(crate) struct Graph(Mutex<polyop::Graph>);

fn parse_dtype(dtype: Option<&Bound<'_, PyAny>>, default: DType) -> Outcome<DType> {
    let Some(dtype) = dtype else { return Ok(default) };
    let text = extract_text(dtype)
        .ok_or_else(|| Error::invalid("dtype", format_args!("is {dtype}, which polyop does not have")))?;
    Ok(text.parse()?)
}

fn layout(shape: &[usize], strides: Option<Vec<isize>>) -> Outcome<Layout> {
    Ok(argument_layout("shape", shape, strides.as_deref())?)
}

impl Graph {
    /// The graph, for this thread alone. No Python code may run meanwhile, since it could ask for it again.
    pub(super) fn lock(&self, py: Python<'_>) -> MutexGuard<'_, polyop::Graph> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// The placeholder that `make` adds to `this`.
    pub(super) fn add(
        this: &Bound<'_, Self>,
        make: impl FnOnce(&polyop::Graph) -> polyop::Result<polyop::Placeholder>,
    ) -> Outcome<Placeholder> {
        let inner = make(&this.get().lock(this.py()))?;
        Ok(Placeholder { graph: this.clone().unbind(), inner })
    }
}

#[pymethods]
impl Graph {
    #[new]
    #[pyo3(signature = (device=None))]
    fn new(device: Option<&Bound<'_, PyAny>>) -> Outcome<Self> {
        Ok(Self(Mutex::new(polyop::Graph::new(device.map_or(Ok(Device::Cpu), parse_device)?))))
    }

    /// The device of its tensors.
    #[getter]
    fn device(&self, py: Python<'_>) -> String {
        self.lock(py).device().to_string()
    }

    /// The next of the tensors that each call reads. By default it is f32 and contiguous.
    #[pyo3(signature = (shape, dtype=None, strides=None))]
    fn input(
        this: &Bound<'_, Self>,
        shape: Vec<usize>,
        dtype: Option<&Bound<'_, PyAny>>,
        strides: Option<Vec<isize>>,
    ) -> Outcome<Placeholder> {
        let (dtype, layout) = (parse_dtype(dtype, DType::F32)?, layout(&shape, strides)?);
        Self::add(this, |graph| Ok(graph.input(dtype, layout)))
    }

    /// The next of the tensors that each call may update in place.
    #[pyo3(signature = (shape, dtype=None, strides=None))]
    fn state(
        this: &Bound<'_, Self>,
        shape: Vec<usize>,
        dtype: Option<&Bound<'_, PyAny>>,
        strides: Option<Vec<isize>>,
    ) -> Outcome<Placeholder> {
        let (dtype, layout) = (parse_dtype(dtype, DType::F32)?, layout(&shape, strides)?);
        Self::add(this, |graph| graph.state(dtype, layout))
    }

    /// The next of the numbers that each call passes. By default it is a float.
    #[pyo3(signature = (dtype=None))]
    fn scalar(this: &Bound<'_, Self>, dtype: Option<&Bound<'_, PyAny>>) -> Outcome<Placeholder> {
        let dtype = parse_dtype(dtype, DType::F64)?;
        Self::add(this, |graph| Ok(graph.scalar(dtype)))
    }

    /// A placeholder for a `polyop.constant`, or for a copy of any other array.
    fn constant(this: &Bound<'_, Self>, x: &Bound<'_, PyAny>) -> Outcome<Placeholder> {
        let mut tensor = import_tensor("x", x)?.tensor;
        if !tensor.spec().is_constant() {
            let device = this.get().lock(this.py()).device();
            tensor = dense_copy(this.py(), &tensor, device)?.into_constant().into();
        }
        Self::add(this, |graph| polyop_foreign::graph::constant(graph, "x", &tensor))
    }

    /// Makes `value`, as it is after the last call, the next output. Without `strides`, `make` chooses them.
    #[pyo3(signature = (value, strides=None))]
    fn output(&self, py: Python<'_>, value: &Placeholder, strides: Option<Vec<isize>>) -> Outcome<()> {
        Ok(match strides {
            None => self.lock(py).output(value.inner),
            strides => self.lock(py).output_as(value.inner, layout(value.inner.shape(), strides)?),
        }?)
    }

    /// Has `make` leave out one of its passes: "fold", "fuse", "lay_out" or "place".
    fn skip(&self, py: Python<'_>, name: &str) -> Outcome<()> {
        self.lock(py).skip(name.parse()?);
        Ok(())
    }

    /// Folds, fuses, chooses layouts, places the inner tensors and plans every step.
    fn make(&self, py: Python<'_>) -> Outcome<GraphInstance> {
        let (device, config) = (self.lock(py).device(), settings::config());
        with_handle(py, device, |handle| {
            let graph = &mut *self.lock(py);
            py.detach(move || graph.make_with(handle, &config)).map(GraphInstance)
        })
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<polyop.{:?}>", *self.lock(py))
    }
}
