//! Copies of dense bytes. wgpu's own move only whole words, between buffers that allow it; the `copy` kernel does the rest.

use futures_channel::oneshot;
use polyop_handle::{DType, Device, Layout, Result, Stream, Tensor, View, ViewMut, ensure};
use wgpu::BufferUsages;

use crate::{
    Wgpu,
    adapters::FORK_GUARD,
    batch::{Batch, Command, finish},
    context::lock,
    memory::{allocate, locate, with_retry},
    staging::Staging,
    waiting::block_on,
};

pub(crate) fn refuse_recorder(stream: Option<&dyn Stream>) -> Result<()> {
    ensure!(
        stream.is_none(),
        "the handle",
        "records its calls for later, so it can't wait for them or copy between devices"
    );
    Ok(())
}

/// The buffer and offset at which a copy of wgpu's can write `tensor`, up to the end of its last word.
fn writable(tensor: &View<'_>) -> Result<Option<(wgpu::Buffer, u64)>> {
    let ((allocation, start), bytes) = (locate(tensor)?, tensor.size_in_bytes());
    let is_whole = start.is_multiple_of(4) && (bytes.is_multiple_of(4) || start + bytes == allocation.bytes);
    let allowed = allocation.buffer.usage().contains(BufferUsages::COPY_DST);
    Ok((is_whole && allowed).then(|| (allocation.buffer.clone(), start as u64)))
}

pub(crate) fn copy(from: View<'_>, to: ViewMut<'_>, stream: Option<&dyn Stream>) -> Result<()> {
    FORK_GUARD.check()?;
    let layout = Layout::contiguous(&[from.size_in_bytes()])?;
    let (from, mut to) = (from.reinterpret(DType::U8, layout)?, to.reinterpret(DType::U8, layout)?);
    if from.device() == to.device() {
        return within(from, to, stream);
    }
    refuse_recorder(stream)?;
    match (from.device(), to.device()) {
        (Device::Cpu, _) => upload(from.as_bytes()?, to),
        (_, Device::Cpu) => block_on("download", download(from, to.as_mut_bytes()?)),
        _ => {
            let mut on_host = Tensor::zeros(DType::U8, from.shape())?;
            block_on("download", download(from, on_host.as_mut_bytes()?))?;
            upload(on_host.as_bytes()?, to)
        }
    }
}

fn within(from: View<'_>, to: ViewMut<'_>, stream: Option<&dyn Stream>) -> Result<()> {
    let (source, start) = locate(&from)?;
    let readable = start.is_multiple_of(4) && source.buffer.usage().contains(BufferUsages::COPY_SRC);
    match writable(&to.view())? {
        Some(to) if readable && to.0 != source.buffer => {
            let (bytes, from) =
                (from.len().next_multiple_of(4) as u64, (source.buffer.clone(), start as u64));
            Batch::add(source.context, stream, |_| Ok(Command::Copy { from, to, bytes }))
        }
        _ => polyop_gpu::copy::<Wgpu>(from, to, stream),
    }
}

fn upload(bytes: &[u8], to: ViewMut<'_>) -> Result<()> {
    let context = locate(&to)?.0.context;
    let Some((buffer, start)) = writable(&to.view())? else {
        let mut stop = allocate(context, &to)?;
        return upload(bytes, stop.view_mut()).and_then(|()| within(stop.view(), to, None));
    };
    let staged = with_retry(context, || Staging::new(context, bytes.len()))?.fill(context, bytes)?;
    let copy = Command::Copy { bytes: staged.size(), from: (staged, 0), to: (buffer, start) };
    Batch::add(context, None, |_| Ok(copy))?;
    lock(&context.batch).submit(context)
}

/// Copies the bytes of `from`, which is dense and not empty, to the host.
pub async fn download(from: View<'_>, bytes: &mut [u8]) -> Result<()> {
    let (mut from, mut stop) = (from.reinterpret(DType::U8, Layout::contiguous(&[bytes.len()])?)?, None);
    let source = locate(&from)?.0;
    if !source.buffer.usage().contains(BufferUsages::COPY_SRC) {
        let stop = stop.insert(allocate(source.context, &from)?);
        within(from, stop.view_mut(), None)?;
        from = stop.view();
    }
    let (allocation, start) = locate(&from)?;
    let context = allocation.context;
    let words = start / 4 * 4..(start + bytes.len()).next_multiple_of(4);
    let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
    let mapped = with_retry(context, || context.buffer(words.len(), usage))?;
    lock(&context.batch).submit(context)?;
    let (sender, receiver) = oneshot::channel();
    context.caught("copy from the device", || {
        let mut encoder = context.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&allocation.buffer, words.start as u64, &mapped, 0, mapped.size());
        context.queue.submit([encoder.finish()]);
        mapped.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
    })?;
    finish(context).await?;
    let is_mapped = matches!(receiver.await, Ok(Ok(())));
    let Some(Ok(contents)) = is_mapped.then(|| mapped.get_mapped_range(..)) else {
        return Err(context.lose());
    };
    bytes.copy_from_slice(&contents[start % 4..][..bytes.len()]);
    Ok(())
}
