//! CUDA graphs, built node by node. Stream capture is not used, so other threads and libraries are never in its way.

use std::{ffi::c_void, ptr::null_mut};

use cudarc::driver::sys;
use polyop_handle::Result;

use super::{Nvidia, check, handle, written};
use crate::driver::{FORK_GUARD, GraphExec, KernelNode, RawStream};

pub(super) struct Graph {
    gpu: &'static Nvidia,
    /// It outlives its instantiation, whose nodes are addressed by the handles that they have here.
    template: sys::CUgraph,
    nodes: Vec<sys::CUgraphNode>,
    /// Null until it is instantiated.
    executable: sys::CUgraphExec,
}

// SAFETY: the driver's graph objects may be used on any thread, by one at a time.
unsafe impl Send for Graph {}

/// Calls `call` with `node` as the driver takes it. The driver copies the arguments.
fn with_parameters<R>(node: &KernelNode, call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> R) -> R {
    let mut parameter: *mut c_void = node.arguments.as_ptr().cast_mut().cast();
    call(&sys::CUDA_KERNEL_NODE_PARAMS {
        func: handle(node.function.0),
        gridDimX: node.grid.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: node.grid.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: node.grid.shared_bytes,
        kernelParams: &mut parameter,
        extra: null_mut(),
        // These two are read only if `func` is null.
        kern: null_mut(),
        ctx: null_mut(),
    })
}

impl Graph {
    /// The functions must be `gpu`'s.
    pub(super) fn new(gpu: &'static Nvidia, nodes: &[KernelNode]) -> Result<Self> {
        let template = driver!(gpu.beside_captures, "create a graph", cuGraphCreate(_, 0))?;
        let mut graph = Self { gpu, template, nodes: Vec::new(), executable: null_mut() };
        for node in nodes {
            let previous = &graph.nodes[graph.nodes.len().saturating_sub(1)..];
            let dependencies = previous.first().map_or(std::ptr::null(), std::ptr::from_ref);
            let added = with_parameters(node, |parameters| {
                driver!(
                    gpu.beside_captures,
                    "add a kernel to a graph",
                    cuGraphAddKernelNode_v2(_, template, dependencies, previous.len(), parameters)
                )
            });
            graph.nodes.push(added?);
        }
        graph.executable =
            driver!(gpu.beside_captures, "instantiate a graph", cuGraphInstantiateWithFlags(_, template, 0))?;
        Ok(graph)
    }
}

impl GraphExec for Graph {
    unsafe fn set_node(&mut self, index: usize, node: &KernelNode) -> Result<()> {
        let gpu = self.gpu;
        with_parameters(node, |parameters| {
            driver!(
                gpu.beside_captures,
                "update a graph",
                cuGraphExecKernelNodeSetParams_v2(self.executable, self.nodes[index], parameters)
            )
        })
    }

    unsafe fn launch(&self, stream: RawStream) -> Result<()> {
        let gpu = self.gpu;
        driver!(gpu.beside_captures, "launch a graph", cuGraphLaunch(self.executable, handle(stream.0)))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let gpu = self.gpu;
        if FORK_GUARD.is_inherited() {
            return;
        }
        if !self.executable.is_null() {
            _ = driver!(gpu.beside_captures, "destroy a graph", cuGraphExecDestroy(self.executable));
        }
        _ = driver!(gpu.beside_captures, "destroy a graph", cuGraphDestroy(self.template));
    }
}
