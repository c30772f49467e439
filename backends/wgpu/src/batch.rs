//! Work that has been called for but not submitted. A submission costs far more than a dispatch, so many share one.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures_channel::oneshot;
use polyop_handle::{Error, Result, Stream};

use crate::{
    Recorder,
    adapters::FORK_GUARD,
    arguments::ARGUMENT_BYTES,
    context::{Context, lock},
    pipeline::Pipeline,
    staging::Staging,
    waiting::IN_BROWSER,
};

/// The default stream is submitted when it has this many commands, so that the GPU does not idle through a long model.
const COMMANDS: usize = 64;

/// Or when this much has been allocated since, since a command keeps even its dropped tensors.
const ALLOCATED_BYTES: usize = 64 << 20;

/// Or when its dispatches have half this many operations. No dispatch has more, unless it is one workgroup. A GPU of 100 GFLOPS does them in 0.1 s,
/// and Windows resets one that spends 2 s on a submission.
pub(crate) const OPERATIONS: usize = u32::MAX as usize;

pub(crate) enum Command {
    Dispatch { pipeline: Arc<Pipeline>, bindings: wgpu::BindGroup, grid: [u32; 2], operations: usize },
    Copy { from: (wgpu::Buffer, u64), to: (wgpu::Buffer, u64), bytes: u64 },
}

/// The arguments of up to [`COMMANDS`] dispatches.
struct ArgumentBuffer {
    uniform: wgpu::Buffer,
    /// Allocated with `uniform`, while a failure is still an error of one call.
    staging: Staging,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Batch {
    commands: Vec<Command>,
    allocated_bytes: usize,
    operations: usize,
    arguments: Vec<ArgumentBuffer>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        // A forked child must free none of its parent's buffers and bind groups.
        if FORK_GUARD.is_inherited() {
            std::mem::forget((std::mem::take(&mut self.commands), std::mem::take(&mut self.arguments)));
        }
    }
}

impl Batch {
    /// Adds the command that `make` gives to the caller's stream, or to the default one.
    pub(crate) fn add(
        context: &Context,
        stream: Option<&dyn Stream>,
        make: impl FnOnce(&mut Self) -> Result<Command>,
    ) -> Result<()> {
        context.check()?;
        let recorder = stream.map(|stream| (stream as &dyn Any).downcast_ref::<Recorder>());
        let mut batch = lock(match recorder {
            None => &context.batch,
            Some(Some(recorder)) => &recorder.batch,
            Some(None) => return Err(Error::invalid("the handle", "has a stream that is no `Recorder`")),
        });
        let command = make(&mut batch)?;
        if let Command::Dispatch { operations, .. } = command {
            batch.operations = batch.operations.saturating_add(operations);
        }
        batch.commands.push(command);
        let is_full = batch.commands.len() >= COMMANDS || batch.operations >= OPERATIONS / 2;
        if recorder.is_none() && is_full { batch.submit(context) } else { Ok(()) }
    }

    /// Before an allocation on the default stream.
    pub(crate) fn make_room(&mut self, context: &Context, bytes: usize) -> Result<()> {
        self.allocated_bytes = self.allocated_bytes.saturating_add(bytes);
        if self.allocated_bytes > ALLOCATED_BYTES { self.submit(context) } else { Ok(()) }
    }

    /// Where a dispatch finds `arguments`.
    pub(crate) fn place(
        &mut self,
        context: &Context,
        arguments: &[u8; ARGUMENT_BYTES],
    ) -> Result<wgpu::BufferBinding<'_>> {
        const BYTES: usize = COMMANDS * ARGUMENT_BYTES;
        if self.arguments.last().is_none_or(|last| last.bytes.len() == BYTES) {
            self.arguments.push(ArgumentBuffer {
                uniform: context.buffer(BYTES, wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST)?,
                staging: Staging::new(context, BYTES)?,
                bytes: Vec::with_capacity(BYTES),
            });
        }
        let ArgumentBuffer { uniform: buffer, bytes, .. } =
            self.arguments.last_mut().expect("there is one with room");
        let offset = bytes.len() as u64;
        bytes.extend(arguments);
        Ok(wgpu::BufferBinding { buffer, offset, size: wgpu::BufferSize::new(ARGUMENT_BYTES as u64) })
    }

    /// Moves the commands into `encoder`.
    pub(crate) fn encode(&mut self, context: &Context, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        for ArgumentBuffer { uniform, staging, bytes } in self.arguments.drain(..) {
            encoder.copy_buffer_to_buffer(
                &staging.fill(context, &bytes)?,
                0,
                &uniform,
                0,
                bytes.len() as u64,
            );
        }
        let mut pass = None;
        for command in self.commands.drain(..) {
            match command {
                Command::Dispatch { pipeline, bindings, grid, .. } => {
                    let descriptor =
                        wgpu::ComputePassDescriptor { label: Some("polyop"), timestamp_writes: None };
                    let pass =
                        pass.get_or_insert_with(|| encoder.begin_compute_pass(&descriptor).forget_lifetime());
                    pass.set_pipeline(&pipeline.pipeline);
                    pass.set_bind_group(0, &bindings, &[]);
                    pass.dispatch_workgroups(grid[0], grid[1], 1);
                }
                Command::Copy { from, to, bytes } => {
                    pass = None;
                    encoder.copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, bytes);
                }
            }
        }
        Ok(())
    }

    /// Does not wait. If it fails, calls that have returned are lost, and so the device is.
    pub(crate) fn submit(&mut self, context: &Context) -> Result<()> {
        (self.allocated_bytes, self.operations) = (0, 0);
        let submit = || {
            if !self.commands.is_empty() {
                let mut encoder = context.device.create_command_encoder(&Default::default());
                self.encode(context, &mut encoder)?;
                context.queue.submit([encoder.finish()]);
            }
            Ok(())
        };
        context.caught("submit work", submit).flatten().map_err(|error| context.fail(error))
    }
}

/// Submits the default stream, and waits for all work on the device.
pub(crate) async fn finish(context: &Context) -> Result<()> {
    lock(&context.batch).submit(context)?;
    let is_done = if IN_BROWSER {
        let (sender, receiver) = oneshot::channel();
        context.queue.on_submitted_work_done(move || _ = sender.send(()));
        receiver.await.is_ok()
    } else {
        // wgpu panics if the device is lost while it waits.
        let wait = || context.device.poll(wgpu::PollType::wait_indefinitely());
        matches!(catch_unwind(AssertUnwindSafe(wait)), Ok(Ok(_)))
    };
    if is_done { context.check_all_work().await } else { Err(context.lose()) }
}
