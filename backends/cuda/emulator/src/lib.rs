//! A stand-in for an NVIDIA GPU, for tests. It sits where the driver does, so the real plans, grids and arguments reach
//! the real `.cu` source, which the host's C++ compiler builds. It needs Linux.
//!
//! It models blocks, shared memory, barriers, warp shuffles, tensor cores, `ldmatrix`, `cp.async`, streams, events, graphs and
//! capture, and it can count sectors and bank conflicts. It does not model the GPU's
//! compiler, its weak memory order, or time.

mod module;
mod streams;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use module::Module;
pub use module::Traffic;
use polyop_cuda::seam::{
    self, Address, Driver, Event, Function, GraphExec, Grid, KernelNode, RawStream, Source,
};
use polyop_gpu::Machine;
use polyop_handle::{Device, Error, ErrorKind, Result};
use streams::{Command, State};
pub use streams::{GraphCounts, Launched};

/// Changes a launch before it is queued, given the kernel's instance: its grid and the bytes of its arguments.
pub type Tamper = fn(&str, &mut Grid, &mut Vec<u8>);

/// What an emulated device is like. Tests of the tests can have it break something.
#[derive(Clone, Copy)]
pub struct Model {
    /// What plans are told.
    pub machine: Machine,
    /// How much memory there is.
    pub bytes: usize,
    /// A file, some text in it, and what to compile in its place.
    pub edit: Option<[&'static str; 3]>,
    /// Called on each launch.
    pub tamper: Tamper,
    /// Whether it counts each kernel's [`Traffic`], which makes it far slower.
    pub counts_traffic: bool,
}

impl Model {
    /// A Hopper GPU with that many multiprocessors, and nothing broken.
    pub fn new(multiprocessors: usize) -> Self {
        Self {
            machine: seam::machine(90, multiprocessors, module::OPT_IN_SHARED_BYTES),
            bytes: 8 << 30,
            edit: None,
            tamper: |_, _, _| (),
            counts_traffic: false,
        }
    }
}

/// The launches of a captured stream.
pub struct Graph(Vec<Command>);

/// A graph that was built from its nodes.
struct Instantiated(Emulator, Vec<KernelNode>);

impl GraphExec for Instantiated {
    unsafe fn set_node(&mut self, index: usize, node: &KernelNode) -> Result<()> {
        self.0.state().graph_counts.updated_nodes += 1;
        self.1[index] = node.clone();
        Ok(())
    }

    unsafe fn launch(&self, stream: RawStream) -> Result<()> {
        self.0.outside_capture(stream, "launch a graph")?.graph_counts.launched += 1;
        // SAFETY: the contract is the same.
        self.1
            .iter()
            .try_for_each(|node| unsafe { self.0.launch(node.function, node.grid, &node.arguments, stream) })
    }
}

/// An emulated device. Clones are the same device.
#[derive(Clone)]
pub struct Emulator(Arc<Inner>);

struct Inner {
    model: Model,
    folder: PathBuf,
    /// Every variant that tests compile with NVRTC. A function is an index of this.
    sources: Vec<Source>,
    /// Compiled at their first launch, since most never run.
    modules: Mutex<HashMap<usize, Arc<Module>>>,
    /// The functions that may have more than the default shared memory.
    opted_in: Mutex<HashSet<usize>>,
    state: Mutex<State>,
}

fn failure(fault: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Device, "the emulator", format_args!("found that {fault}"))
}

impl Emulator {
    /// A new device, which is not listed.
    pub fn attach(model: Model) -> (Self, Device) {
        let folder = module::unpack(|path, text| match model.edit {
            Some([file, old, new]) if file == path => {
                assert!(text.contains(old), "{file} has no `{old}`");
                text.replace(old, new)
            }
            _ => text.into(),
        });
        let sources = seam::variants(&Model::new(1).machine).iter().map(Source::of).collect();
        let emulator = Self(Arc::new(Inner {
            model,
            folder,
            sources,
            modules: Mutex::default(),
            opted_in: Mutex::default(),
            state: Mutex::default(),
        }));
        (emulator.clone(), seam::attach(Box::new(emulator)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("the emulator has not panicked")
    }

    /// The memory that has not been freed yet.
    pub fn allocated_bytes(&self) -> usize {
        self.state().allocated_bytes()
    }

    /// The counts since the device was attached.
    pub fn graph_counts(&self) -> GraphCounts {
        self.state().graph_counts
    }

    /// The kernels that have run since the last call, in order.
    pub fn take_launched(&self) -> Vec<Launched> {
        std::mem::take(&mut self.state().launched)
    }

    /// Captures what `work` launches on `stream`. Anything else on it meanwhile is an error.
    pub fn capture(&self, stream: &polyop_cuda::Stream, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let stream = RawStream(stream.as_raw().addr());
        self.state().queue(stream).captured = Some(Vec::new());
        let result = work();
        let graph = self.state().queue(stream).captured.take();
        result.map(|()| Graph(graph.unwrap_or_default()))
    }

    /// Queues a graph.
    pub fn replay(&self, graph: &Graph, stream: &polyop_cuda::Stream) -> Result<()> {
        graph.0.iter().try_for_each(|command| self.push(RawStream(stream.as_raw().addr()), command.clone()))
    }

    fn push(&self, stream: RawStream, command: Command) -> Result<()> {
        self.state().push(stream, command).map_err(failure)
    }

    /// Refuses what would spoil a capture.
    fn outside_capture(&self, stream: RawStream, doing: &str) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        match state.queue(stream).captured {
            Some(_) => Err(failure(format_args!("a stream that is being captured has to {doing}"))),
            None => Ok(state),
        }
    }

    fn module(&self, function: Function) -> Arc<Module> {
        let modules = || self.0.modules.lock().expect("the emulator has not panicked");
        let known = modules().get(&function.0).cloned();
        known.unwrap_or_else(|| {
            let module = Arc::new(Module::new(
                &self.0.folder,
                &self.0.sources[function.0],
                self.0.model.counts_traffic,
            ));
            modules().entry(function.0).or_insert(module).clone()
        })
    }
}

impl Driver for Emulator {
    fn machine(&self) -> Machine {
        self.0.model.machine
    }

    fn load(&self, source: &Source) -> Result<Function> {
        let unlisted = || failure(format_args!("{} is not among the variants", source.instance));
        self.0.sources.iter().position(|known| known == source).map(Function).ok_or_else(unlisted)
    }

    unsafe fn allow_shared_memory(&self, function: Function) -> Result<()> {
        self.0.opted_in.lock().expect("the emulator has not panicked").insert(function.0);
        Ok(())
    }

    unsafe fn launch(
        &self,
        function: Function,
        mut grid: Grid,
        arguments: &[u8],
        stream: RawStream,
    ) -> Result<()> {
        let (name, module) = (self.0.sources[function.0].instance.clone(), self.module(function));
        let mut arguments = arguments.to_vec();
        (self.0.model.tamper)(&name, &mut grid, &mut arguments);
        let has_opted_in =
            self.0.opted_in.lock().expect("the emulator has not panicked").contains(&function.0);
        module
            .check(grid, &arguments, has_opted_in)
            .map_err(|fault| failure(format_args!("for {name}, {fault}")))?;
        self.push(stream, Command::Launch { name, module, grid, arguments })
    }

    unsafe fn instantiate(&'static self, nodes: &[KernelNode]) -> Result<Box<dyn GraphExec>> {
        self.state().graph_counts.instantiated += 1;
        Ok(Box::new(Instantiated(self.clone(), nodes.to_vec())))
    }

    unsafe fn allocate(&self, bytes: usize, zeroed: bool, stream: RawStream) -> Result<Address> {
        let mut state = self.outside_capture(stream, "allocate")?;
        if state.allocated_bytes().saturating_add(bytes) > self.0.model.bytes {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                "the emulator",
                format_args!("has no {bytes} bytes left"),
            ));
        }
        let address = state.allocate(bytes)?;
        state.push(stream, Command::Zero(address, if zeroed { bytes } else { 0 })).map_err(failure)?;
        Ok(address)
    }

    unsafe fn free(&self, address: Address, _: usize, stream: RawStream) -> Result<()> {
        // The back end can't report this failure, since it comes in a drop.
        self.push(stream, Command::Free(address)).map_err(|error| panic!("{error}"))
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: RawStream) -> Result<()> {
        self.push(stream, Command::Copy { to, from, bytes })
    }

    unsafe fn copy_from_peer(
        &self,
        to: Address,
        (_, from): (Device, Address),
        bytes: usize,
        stream: RawStream,
    ) -> Result<()> {
        self.push(stream, Command::Copy { to, from, bytes })
    }

    unsafe fn has_stream(&self, stream: RawStream) -> Result<bool> {
        Ok(self.state().queues.contains_key(&stream))
    }

    fn create_stream(&self) -> Result<RawStream> {
        let stream = RawStream(self.state().new_handle());
        self.state().queue(stream);
        Ok(stream)
    }

    unsafe fn destroy_stream(&self, _: RawStream) {}

    unsafe fn is_capturing(&self, stream: RawStream) -> bool {
        self.state().queue(stream).captured.is_some()
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<()> {
        let mut state = self.outside_capture(stream, "be waited for")?;
        let end = state.end_of(stream);
        state.run_to(end).map_err(failure)
    }

    fn synchronize_all(&self) -> Result<()> {
        let streams: Vec<_> = self.state().queues.keys().copied().collect();
        // SAFETY: these streams are never destroyed.
        streams.into_iter().try_for_each(|stream| unsafe { self.synchronize(stream) })
    }

    fn create_event(&self) -> Result<Event> {
        let mut state = self.state();
        let event = Event(state.new_handle());
        state.events.insert(event, None);
        Ok(event)
    }

    unsafe fn destroy_event(&self, event: Event) {
        self.state().events.remove(&event).expect("an event is destroyed once");
    }

    unsafe fn record(&self, event: Event, stream: RawStream) -> Result<()> {
        let mut state = self.outside_capture(stream, "record an event")?;
        let end = state.end_of(stream);
        state.events.insert(event, Some(end));
        Ok(())
    }

    unsafe fn is_complete(&self, event: Event) -> bool {
        let mut state = self.state();
        let point = state.events[&event];
        point.is_none_or(|point| state.has_reached(point))
    }

    unsafe fn wait(&self, stream: RawStream, event: Event) -> Result<()> {
        let point = self.state().events[&event];
        point.map_or(Ok(()), |point| self.push(stream, Command::Wait(point)))
    }
}
