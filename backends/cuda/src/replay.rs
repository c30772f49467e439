//! Replays a call of a polyop graph as one CUDA graph.
//!
//! The call walks its steps as ever, but each launch is only compared with the kernel node at the same position of the last call. The
//! nodes whose addresses or scalars differ are updated, and then the CUDA graph is launched. Tensors that lie in the workspace, and
//! constants, stay where they are, so usually only the nodes at the graph's boundary differ.

use std::{cell::RefCell, collections::VecDeque, sync::Mutex};

use polyop_handle::{Result, View};
use polyop_ops::Submissions;

use crate::{
    Stream,
    device::lock,
    driver::{Function, GraphExec, Grid, KernelNode, RawStream},
    memory::{Loan, loan_of},
};

/// Fewer kernels than this are launched one by one, since building a CUDA graph would cost more than it saves.
const MIN_NODES: usize = 4;

/// The launches of one CUDA graph never overlap, so each stream has its own. So many are kept, for the streams that were used last.
const MAX_STREAMS: usize = 8;

type Kept = Mutex<VecDeque<(RawStream, Recording)>>;

/// The launches of the last call, which the current call overwrites.
#[derive(Default)]
struct Recording {
    nodes: Vec<KernelNode>,
    /// It has as many nodes as the last call had launches.
    graph: Option<Box<dyn GraphExec>>,
    /// The launches of the current call so far.
    len: usize,
    /// The positions of those that differ from the last call's.
    changed: Vec<usize>,
    /// The lenders of their tensors, who are told once the work is queued.
    loans: Vec<Loan>,
}

thread_local! {
    static CURRENT: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Takes a launch if this thread is in [`submit_at_once`], and says whether it did.
pub(crate) fn record(function: Function, grid: Grid, arguments: &[u8], tensors: &[Option<View<'_>>]) -> bool {
    let push = |recording: &mut Recording| recording.push(function, grid, arguments, tensors);
    // A call from the destructor of another thread-local is in no recording.
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(push).is_some()).unwrap_or(false)
}

impl Recording {
    fn push(&mut self, function: Function, grid: Grid, arguments: &[u8], tensors: &[Option<View<'_>>]) {
        match self.nodes.get_mut(self.len) {
            Some(node) if (node.function, node.grid, &node.arguments[..]) == (function, grid, arguments) => {}
            Some(node) => {
                (node.function, node.grid) = (function, grid);
                arguments.clone_into(&mut node.arguments);
                self.changed.push(self.len);
            }
            None => {
                self.nodes.push(KernelNode { function, grid, arguments: arguments.to_vec() });
                self.graph = None;
            }
        }
        self.len += 1;
        for loan in tensors.iter().flatten().filter_map(loan_of) {
            if !self.loans.contains(loan) {
                self.loans.push(loan.clone());
            }
        }
    }

    /// Queues the launches of the current call, and is then ready for the next.
    ///
    /// # Safety
    /// Their tensors must have been claimed for `stream`, and must still be borrowed.
    unsafe fn submit(&mut self, stream: &Stream) -> Result<()> {
        let (driver, len) = (&stream.gpu().driver, std::mem::take(&mut self.len));
        if len < self.nodes.len() {
            self.nodes.truncate(len);
            self.graph = None;
        }
        // SAFETY: the plans made the arguments for these tensors, whose claims keep them alive until the kernels have run.
        unsafe {
            if let Some(graph) = &mut self.graph {
                self.changed.iter().try_for_each(|&index| graph.set_node(index, &self.nodes[index]))?;
            } else if len >= MIN_NODES {
                self.graph = Some(driver.instantiate(&self.nodes)?);
            }
            self.changed.clear();
            let one_by_one =
                |node: &KernelNode| driver.launch(node.function, node.grid, &node.arguments, stream.raw());
            let queued = match &self.graph {
                Some(graph) => graph.launch(stream.raw()),
                None => self.nodes.iter().try_for_each(one_by_one),
            };
            queued.and(self.loans.drain(..).try_for_each(|loan| loan.notify(stream)))
        }
    }
}

/// Ends this thread's recording, also if a step panics.
struct EndOfRecording;

impl Drop for EndOfRecording {
    fn drop(&mut self) {
        CURRENT.take();
    }
}

/// Does `launches`, and queues them on `stream` when it has ended. If it fails, none is queued.
pub(crate) fn submit_at_once(
    stream: &Stream,
    earlier: &Submissions,
    launches: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    // The caller's own capture takes the kernels themselves, and then needs nothing that this graph keeps.
    if stream.is_capturing() {
        return launches();
    }
    let kept: &Kept =
        earlier.get_or_init(|| Box::<Kept>::default()).downcast_ref().expect("a graph has one back end");
    let last = {
        let mut kept = lock(kept);
        kept.iter().position(|(raw, _)| *raw == stream.raw()).and_then(|index| kept.remove(index))
    };
    CURRENT.set(Some(last.map(|(_, recording)| recording).unwrap_or_default()));
    let _end = EndOfRecording;
    launches()?;
    let mut recording = CURRENT.take().expect("it was set above");
    // SAFETY: each launch claimed its tensors, which the graph's call borrows until it returns.
    unsafe { recording.submit(stream) }?;

    let mut kept = lock(kept);
    kept.truncate(MAX_STREAMS - 1);
    kept.push_front((stream.raw(), recording));
    Ok(())
}
