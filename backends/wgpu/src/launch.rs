//! Turns planned work into bindings, arguments and a grid.

use std::{ops::Range, sync::Arc};

use polyop_gpu::{Call, Machine, Variant, Work, kernel::MAX_TENSORS};
use polyop_handle::{Device, DeviceType, Error, Result, View};
use wgpu::{BindGroupEntry, BindingResource};

use crate::{
    Wgpu,
    adapters::FORK_GUARD,
    arguments::{self, Arguments},
    batch::{Batch, Command, OPERATIONS},
    bindings::{Bindings, BufferRange, has_aliases},
    context::{Context, binding_alignment, machine},
    memory::locate,
    pipeline::{Pipeline, PipelineKey},
};

pub struct Launch {
    context: &'static Context,
    variant: Variant,
    has_activation: bool,
    /// For aligned tensors that do not overlap. Only a call shows whether it needs another, which is compiled then.
    pipeline: Arc<Pipeline>,
    blocks: u32,
    operations_per_block: usize,
    /// The arguments, but for the tensors and the scalars.
    arguments: Arguments,
}

/// The most bytes of a shared binding, within which kernels count elements in 32 bits.
fn most_bytes(context: &Context) -> u64 {
    context.limits.max_storage_buffer_binding_size.min(u32::MAX.into())
}

/// The range of a buffer that holds `tensor`, and the offset of its first element in that buffer.
fn bind<'a>(context: &Context, tensor: &'a View<'_>) -> Result<(BufferRange<'a>, usize)> {
    let ((allocation, first), extent) = (locate(tensor)?, tensor.extent_in_bytes());
    let alignment = binding_alignment(&context.limits);
    let start = first.wrapping_add_signed(extent.start) / alignment * alignment;
    let end = first.wrapping_add_signed(extent.end).next_multiple_of(4);
    let range = BufferRange { buffer: &allocation.buffer, bytes: start as u64..end as u64 };
    let most = context.limits.max_storage_buffer_binding_size;
    if range.size() > most {
        let complaint = format_args!(
            "takes {} bytes from an aligned offset, but the most that {} binds is {most}",
            range.size(),
            context.id
        );
        return Err(Error::unsupported("a tensor", complaint));
    }
    Ok((range, first))
}

/// The range that is bound for the tensor at `index` if it is absent.
fn bind_nothing(context: &Context, index: usize) -> BufferRange<'_> {
    let alignment = binding_alignment(&context.limits) as u64;
    let start = index as u64 * alignment;
    BufferRange { buffer: &context.nothing, bytes: start..start + alignment }
}

/// The workgroups of each dispatch of a launch. A long launch has several, so that no watchdog ends it.
fn dispatches(blocks: u32, operations_per_block: usize) -> impl Iterator<Item = Range<u32>> {
    let per_dispatch = (OPERATIONS / operations_per_block).clamp(1, blocks.max(1) as usize);
    (0..blocks).step_by(per_dispatch).map(move |first| first..blocks.min(first + per_dispatch as u32))
}

/// A grid of two dimensions with at least so many workgroups.
fn grid_of(context: &Context, blocks: u32) -> [u32; 2] {
    let rows = blocks.div_ceil(context.limits.max_compute_workgroups_per_dimension);
    [blocks.div_ceil(rows), rows]
}

impl polyop_gpu::Gpu for Wgpu {
    const DEVICE_TYPE: DeviceType = DeviceType::Wgpu;
    const LANGUAGE: &'static str = "wgsl";
    type Launch = Launch;

    fn machine(device: Device) -> Result<Machine> {
        Ok(machine(&Context::get(device)?.limits))
    }

    fn prepare(
        device: Device,
        Work { variant, blocks, operations_per_block, has_activation, params, .. }: Work,
    ) -> Result<Launch> {
        // There are fewer blocks than elements, and so fewer than 2³¹: two dimensions hold them.
        let (context, blocks) = (Context::get(device)?, blocks as u32);
        let arguments = Arguments::new(variant.signature, blocks, &params);
        let pipeline = Pipeline::of(
            context,
            PipelineKey { variant: variant.clone(), bindings: Bindings::SEPARATE, has_activation },
        )?;
        Ok(Launch { context, variant, has_activation, pipeline, blocks, operations_per_block, arguments })
    }

    fn check_binding(launch: &Launch, tensor: &View<'_>) -> Result<()> {
        bind(launch.context, tensor).map(drop)
    }

    fn run(launch: &Launch, Call { tensors, scalars, stream, .. }: Call<'_>) -> Result<()> {
        let Launch {
            context, ref variant, has_activation, blocks, operations_per_block, mut arguments, ..
        } = *launch;
        FORK_GUARD.check()?;
        let mut ranges = Vec::with_capacity(tensors.len());
        let mut first_elements = [None; MAX_TENSORS];
        for (index, tensor) in tensors.iter().enumerate() {
            let bound = tensor.as_ref().map(|tensor| bind(context, tensor)).transpose()?;
            first_elements[index] = bound.as_ref().map(|&(_, first)| first);
            ranges.push(bound.map_or_else(|| bind_nothing(context, index), |(range, _)| range));
        }
        let bindings = Bindings::merge(&mut ranges, most_bytes(context));
        let mut aligned = true;
        for (index, (tensor, first)) in variant.tensors().zip(first_elements).enumerate() {
            let Some(first) = first else { continue };
            let offset = first - ranges[bindings.of(index)].bytes.start as usize;
            aligned &= offset.is_multiple_of(tensor.alignment);
            arguments.set_start(index, (offset / tensor.dtype.size_in_bytes()) as u32);
        }
        let mut arguments = arguments.followed_by(scalars);
        let compile = |variant| Pipeline::of(context, PipelineKey { variant, bindings, has_activation });
        let pipeline = match aligned {
            true if bindings == Bindings::SEPARATE => Arc::clone(&launch.pipeline),
            true => compile(variant.clone())?,
            false => compile(variant.without_vector_access())?,
        };

        let mut dispatch = |batch: &mut Batch, blocks: Range<u32>| {
            arguments.set_blocks(tensors.len(), &blocks);
            let entry = |binding, range| BindGroupEntry { binding, resource: BindingResource::Buffer(range) };
            let of_tensors =
                bindings.used(ranges.len()).map(|index| entry(index as u32, ranges[index].binding()));
            let entries: Vec<_> = of_tensors
                .chain([entry(arguments::BINDING, batch.place(context, &arguments.to_bytes())?)])
                .collect();
            debug_assert!(!has_aliases(&entries, most_bytes(context)), "{variant} has overlapping bindings");
            let descriptor =
                wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
            let bindings =
                context.caught("bind the tensors", || context.device.create_bind_group(&descriptor))?;
            let (grid, operations) =
                (grid_of(context, blocks.len() as u32), blocks.len().saturating_mul(operations_per_block));
            Ok(Command::Dispatch { pipeline: Arc::clone(&pipeline), bindings, grid, operations })
        };
        dispatches(blocks, operations_per_block)
            .try_for_each(|blocks| Batch::add(context, stream, |batch| dispatch(batch, blocks)))
    }
}
