//! `polyop._native`, the extension module. It works from the operators' schemas, so it has no code for any one operator.
//!
//! A call enters at `operator` or `instance`. `arguments` binds its Python objects to the schema's parameters, with `import`
//! for tensors and `attribute` for the rest, and `call` runs it. `buffer` and `dlpack` are the two protocols by which memory
//! is shared, each in both directions. A call on placeholders goes to `graph` instead, which records it.

mod arguments;
mod attribute;
mod buffer;
mod call;
mod constructors;
mod cuda;
mod dlpack;
mod error;
mod graph;
mod handle;
mod import;
mod instance;
mod openmp;
mod operator;
mod settings;
mod signature;
mod tensor;

use pyo3::pymodule;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        constructors::{constant, from_dlpack, new_tensor, restore_tensor},
        cuda::CudaStream,
        graph::{Graph, GraphInstance, Placeholder},
        instance::{Instance, make},
        openmp::{OpenMp, borrow_openmp},
        operator::{Operator, operators},
        settings::set_winograd,
        tensor::Tensor,
    };
    use crate::{error::Outcome, handle::with_handle, tensor::parse_device};

    /// Has the CUDA back end look for NVIDIA's libraries in the pip packages on `sys.path`.
    #[pymodule_init]
    fn initialize(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let path = module.py().import("sys")?.getattr("path")?;
        polyop::cuda::search_packages_in(
            path.try_iter()?.flatten().filter_map(|folder| folder.extract().ok()),
        );
        Ok(())
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The names of the devices on this machine.
    #[pyfunction]
    fn devices() -> Vec<String> {
        polyop::devices().iter().map(|info| info.device.to_string()).collect()
    }

    /// Sets how many threads a CPU call uses, the calling one included. Results do not depend on it.
    #[pyfunction]
    fn set_num_threads(n: &Bound<'_, PyAny>) -> Outcome<()> {
        let refuse = |_| polyop::Error::invalid("n", format!("is {n}, but must be a positive integer"));
        Ok(polyop::set_num_threads(n.extract().map_err(refuse)?)?)
    }

    /// How many threads a CPU call uses.
    #[pyfunction]
    fn num_threads() -> Outcome<usize> {
        Ok(polyop::num_threads()?)
    }

    /// Python receives this as a dictionary, with the fields of `polyop.CacheInfo`.
    #[derive(IntoPyObject)]
    struct CacheInfo {
        hits: u64,
        misses: u64,
        entries: usize,
        bytes: usize,
        max_entries: usize,
        max_bytes: usize,
    }

    #[pyfunction]
    fn cache_info() -> CacheInfo {
        let polyop::CacheInfo { hits, misses, entries, bytes, max_entries, max_bytes, .. } =
            polyop::cache_info();
        CacheInfo { hits, misses, entries, bytes, max_entries, max_bytes }
    }

    /// Waits for the work that calls have queued on `device`, and reports a fault in it.
    #[pyfunction]
    fn synchronize(device: &Bound<'_, PyAny>) -> Outcome<()> {
        let py = device.py();
        let device = parse_device(device)?;
        with_handle(py, device, |handle| py.detach(|| polyop::registry().synchronize(handle, device)))
    }

    #[pyfunction]
    fn clear_cache() {
        polyop::clear_cache();
    }
}
