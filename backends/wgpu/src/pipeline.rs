//! The compiled pipeline of a variant.

use std::sync::Arc;

use polyop_gpu::Variant;
use polyop_handle::Result;

use crate::{
    adapters, arguments,
    bindings::Bindings,
    context::{Context, lock},
    shader::source_with,
};

/// All that a shader is compiled for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PipelineKey {
    pub variant: Variant,
    pub bindings: Bindings,
    pub has_activation: bool,
}

pub(crate) struct Pipeline {
    pub layout: wgpu::BindGroupLayout,
    pub pipeline: wgpu::ComputePipeline,
}

impl Pipeline {
    /// No lock is held while it compiles, so two threads may both compile a new variant.
    pub(crate) fn of(context: &Context, key: PipelineKey) -> Result<Arc<Self>> {
        if let Some(pipeline) = lock(&context.pipelines).get(&key) {
            return Ok(Arc::clone(pipeline));
        }
        let pipeline = context.caught("compile a shader", || Self::new(&context.device, &key))?;
        Ok(Arc::clone(lock(&context.pipelines).entry(key).or_insert(Arc::new(pipeline))))
    }

    fn new(device: &wgpu::Device, key: &PipelineKey) -> Self {
        let &PipelineKey { ref variant, bindings, has_activation } = key;
        let entry = |binding, ty| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let tensors = bindings
            .used(variant.signature.tensors.len())
            .map(|index| entry(index as u32, wgpu::BufferBindingType::Storage { read_only: false }));
        let entries: Vec<_> =
            tensors.chain([entry(arguments::BINDING, wgpu::BufferBindingType::Uniform)]).collect();
        let name = variant.to_string();
        let label = Some(&name[..]);
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });

        let source = wgpu::ShaderSource::Wgsl(
            source_with(variant, bindings, has_activation, adapters::used(device.features())).into(),
        );
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: every loop of the kernels ends. The counter that wgpu would add to each keeps it from being unrolled.
        let module = unsafe {
            device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks)
        };
        let layouts =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Self { layout, pipeline }
    }
}
