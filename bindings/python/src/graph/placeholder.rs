//! The class `polyop.Placeholder`, and its views.

use polyop::{Error, Result};
use pyo3::{prelude::*, types::PyTuple};

use super::recorder::Graph;
use crate::error::Outcome;

/// A tensor or a scalar of a graph, which has no values until the graph is called.
#[pyclass(frozen, module = "polyop")]
pub(crate) struct Placeholder {
    pub graph: Py<Graph>,
    pub inner: polyop::Placeholder,
}

/// `index` among `len` things, where a negative one counts from the end.
fn from_either_end(name: &str, index: isize, len: usize) -> Result<usize> {
    let resolved = if index < 0 { len.checked_add_signed(index) } else { Some(index.unsigned_abs()) };
    resolved.ok_or_else(|| Error::invalid(name, format_args!("is {index}, but there are only {len}")))
}

impl Placeholder {
    fn dim(&self, dim: isize) -> Result<usize> {
        from_either_end("dim", dim, self.inner.rank())
    }

    fn size(&self, dim: usize) -> usize {
        self.inner.shape().get(dim).copied().unwrap_or(0)
    }

    fn view(
        &self,
        py: Python<'_>,
        view: impl FnOnce(&polyop::Graph, polyop::Placeholder) -> Result<polyop::Placeholder>,
    ) -> Outcome<Self> {
        Graph::add(self.graph.bind(py), |graph| view(graph, self.inner))
    }
}

#[pymethods]
impl Placeholder {
    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner.shape())
    }

    /// The type of the elements, such as "f32".
    #[getter]
    fn dtype(&self) -> &'static str {
        self.inner.dtype().name()
    }

    /// The graph that it belongs to.
    #[getter]
    fn graph(&self, py: Python<'_>) -> Py<Graph> {
        self.graph.clone_ref(py)
    }

    /// Dimension `i` of the result is dimension `order[i]`.
    fn permute(&self, py: Python<'_>, order: Vec<isize>) -> Outcome<Self> {
        let order = order.into_iter().map(|dim| self.dim(dim)).collect::<Result<Vec<_>>>()?;
        self.view(py, |graph, tensor| graph.permute(tensor, &order))
    }

    /// The elements in another shape, in which one size may be -1.
    fn reshape(&self, py: Python<'_>, shape: Vec<isize>) -> Outcome<Self> {
        let given = shape
            .iter()
            .filter(|&&size| size != -1)
            .fold(1_usize, |len, size| len.saturating_mul(size.unsigned_abs()));
        let size = |&size: &isize| {
            if size == -1 { self.inner.len().checked_div(given) } else { size.try_into().ok() }
        };
        let refused =
            || Error::invalid("shape", format_args!("{shape:?} does not hold {} elements", self.inner.len()));
        let sizes = shape.iter().map(size).collect::<Option<Vec<_>>>().ok_or_else(refused)?;
        self.view(py, |graph, tensor| graph.reshape(tensor, &sizes))
    }

    /// Every `step`-th index from `start` up to `stop` along `dim`.
    #[pyo3(signature = (dim, start, stop, step=1))]
    fn slice(&self, py: Python<'_>, dim: isize, start: usize, stop: usize, step: usize) -> Outcome<Self> {
        self.view(py, |graph, tensor| graph.slice(tensor, self.dim(dim)?, start..stop, step))
    }

    /// One index along `dim`, which is dropped.
    fn select(&self, py: Python<'_>, dim: isize, index: isize) -> Outcome<Self> {
        let dim = self.dim(dim)?;
        self.view(py, |graph, tensor| {
            graph.select(tensor, dim, from_either_end("index", index, self.size(dim))?)
        })
    }

    /// `dim` backwards.
    fn flip(&self, py: Python<'_>, dim: isize) -> Outcome<Self> {
        self.view(py, |graph, tensor| graph.flip(tensor, self.dim(dim)?))
    }

    /// With a dimension of size 1 inserted at `dim`.
    fn unsqueeze(&self, py: Python<'_>, dim: isize) -> Outcome<Self> {
        self.view(py, |graph, tensor| {
            graph.unsqueeze(tensor, from_either_end("dim", dim, tensor.rank() + 1)?)
        })
    }

    /// Repeated to `shape`, by NumPy's rules.
    fn broadcast_to(&self, py: Python<'_>, shape: Vec<usize>) -> Outcome<Self> {
        self.view(py, |graph, tensor| graph.broadcast_to(tensor, &shape))
    }

    fn __repr__(&self) -> String {
        format!("<polyop.Placeholder {} on {}>", *self.inner, self.inner.device())
    }
}
