//! Streams that run as late as they can: work waits until the host, or work that is running, needs it. So an order that
//! nobody asked for never comes about by luck.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use polyop_cuda::seam::{Address, Event, Grid, RawStream};
use polyop_handle::{DType, Tensor};

use crate::module::{Module, Traffic};

const ALIGNMENT: usize = 256;

/// So many commands of a stream.
pub(crate) type Point = (RawStream, usize);

#[derive(Clone)]
pub(crate) enum Command {
    Launch { name: String, module: Arc<Module>, grid: Grid, arguments: Vec<u8> },
    Zero(Address, usize),
    Copy { to: Address, from: Address, bytes: usize },
    Free(Address),
    Wait(Point),
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: VecDeque<Command>,
    done: usize,
    /// The graph so far, while the stream is being captured.
    pub captured: Option<Vec<Command>>,
}

/// What the back end has done with CUDA graphs of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GraphCounts {
    /// Graphs that were built.
    pub instantiated: usize,
    /// Kernel nodes that were replaced.
    pub updated_nodes: usize,
    /// Launches of whole graphs.
    pub launched: usize,
}

/// A kernel that has run.
#[derive(Clone, Debug)]
pub struct Launched {
    /// Its instance, such as `pool<Variant<…>>`.
    pub name: String,
    /// Its blocks.
    pub grid: Grid,
    /// It is all zeros unless the device's [`Model`](crate::Model) counts traffic.
    pub traffic: Traffic,
}

#[derive(Default)]
pub(crate) struct State {
    pub graph_counts: GraphCounts,
    pub launched: Vec<Launched>,
    pub queues: HashMap<RawStream, Queue>,
    pub events: HashMap<Event, Option<Point>>,
    /// The size of each allocation, and the host's memory that it lies in.
    memory: BTreeMap<Address, (usize, Tensor)>,
    handles: usize,
    launches: u32,
}

impl State {
    /// Beyond those that the driver gives a meaning.
    pub(crate) fn new_handle(&mut self) -> usize {
        self.handles += 1;
        self.handles + 2
    }

    pub(crate) fn allocated_bytes(&self) -> usize {
        self.memory.values().map(|(bytes, _)| bytes).sum()
    }

    /// Filled with NaN.
    pub(crate) fn allocate(&mut self, bytes: usize) -> polyop_handle::Result<Address> {
        let mut memory = Tensor::zeros(DType::U8, &[bytes + ALIGNMENT])?;
        memory.as_mut_bytes()?.fill(0xff);
        let address =
            memory.as_raw().memory.address().expose_provenance().next_multiple_of(ALIGNMENT) as Address;
        self.memory.insert(address, (bytes, memory));
        Ok(address)
    }

    pub(crate) fn queue(&mut self, stream: RawStream) -> &mut Queue {
        self.queues.entry(stream).or_default()
    }

    pub(crate) fn end_of(&mut self, stream: RawStream) -> Point {
        let queue = self.queue(stream);
        (stream, queue.done + queue.waiting.len())
    }

    pub(crate) fn has_reached(&mut self, (stream, end): Point) -> bool {
        self.queue(stream).done >= end
    }

    /// Queues a command. A capture takes nothing but launches.
    pub(crate) fn push(&mut self, stream: RawStream, command: Command) -> Result<(), String> {
        let queue = self.queue(stream);
        match (&mut queue.captured, command) {
            (Some(graph), command @ Command::Launch { .. }) => graph.push(command),
            (Some(_), _) => return Err("a stream that is being captured got more than a launch".into()),
            (None, command) => queue.waiting.push_back(command),
        }
        Ok(())
    }

    pub(crate) fn run_to(&mut self, (stream, end): Point) -> Result<(), String> {
        while self.queue(stream).done < end {
            let queue = self.queue(stream);
            let command = queue.waiting.pop_front().expect("a point is never beyond its stream's end");
            queue.done += 1;
            self.run(command)?;
        }
        Ok(())
    }

    fn is_allocated(&self, address: Address) -> bool {
        self.memory
            .range(..=address)
            .next_back()
            .is_some_and(|(start, (bytes, _))| address - start < *bytes as Address)
    }

    fn run(&mut self, command: Command) -> Result<(), String> {
        let pointer = |address| std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
        match command {
            Command::Wait(point) => self.run_to(point)?,
            Command::Free(address) => _ = self.memory.remove(&address).ok_or("memory is freed twice")?,
            // SAFETY: the driver's caller promised that the memory is valid.
            Command::Zero(address, bytes) => unsafe { pointer(address).write_bytes(0, bytes) },
            // SAFETY: as for `Zero`.
            Command::Copy { to, from, bytes } => unsafe { pointer(to).copy_from(pointer(from), bytes) },
            Command::Launch { name, module, grid, arguments } => {
                let mut addresses =
                    arguments.as_chunks().0[..module.pointers].iter().copied().map(Address::from_le_bytes);
                if addresses.any(|address| address != 0 && !self.is_allocated(address)) {
                    return Err(format!("{name} has a pointer to no memory of the device"));
                }
                self.launches = self.launches.wrapping_add(1);
                // SAFETY: the launch was checked when it was queued, and as for `Zero`.
                let traffic = unsafe {
                    module.run(grid, &arguments, self.launches, &|address| self.is_allocated(address))
                };
                self.launched.push(Launched {
                    traffic: traffic.map_err(|fault| format!("in {name}, {fault}"))?,
                    name,
                    grid,
                });
            }
        }
        Ok(())
    }
}
