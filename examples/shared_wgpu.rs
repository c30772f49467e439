//! A wgpu program that has polyop work between two shaders of its own: on its device, in its buffers and in its encoder.
//! Nothing passes through the host but the final result, to be printed.

use std::error::Error;

use polyop::{Call, Config, DType, Handle, Layout, ops::MaxPool2d, wgpu::Recorder};
use wgpu::BufferUsages;

const SHADERS: &str = "
    @group(0) @binding(0) var<storage, read_write> pixels: array<f32>;

    @compute @workgroup_size(64)
    fn draw(@builtin(local_invocation_index) index: u32) { pixels[index] = f32(index); }

    @compute @workgroup_size(16)
    fn darken(@builtin(local_invocation_index) index: u32) { pixels[index] *= 0.5; }";

/// Records one of the program's own shaders.
fn shade(device: &wgpu::Device, encoder: &mut wgpu::CommandEncoder, name: &str, pixels: &wgpu::Buffer) {
    let source = wgpu::ShaderSource::Wgsl(SHADERS.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: Some(name),
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = &[wgpu::BindGroupEntry { binding: 0, resource: pixels.as_entire_binding() }];
    let layout = &pipeline.get_bind_group_layout(0);
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(
        0,
        &device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries }),
        &[],
    );
    pass.dispatch_workgroups(1, 1, 1);
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let buffer = |floats: u64, usage| {
        device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 4 * floats,
            usage,
            mapped_at_creation: false,
        })
    };
    let (image, thumbnail) =
        (buffer(64, BufferUsages::STORAGE), buffer(16, BufferUsages::STORAGE | BufferUsages::COPY_SRC));

    // polyop sees the same device and the same buffers, and keeps its calls for the program's encoder.
    let shared = polyop::wgpu::attach(&device, &queue)?;
    let x = polyop::wgpu::tensor_over(shared, &image, DType::F32, Layout::contiguous(&[1, 8, 8])?)?;
    let mut y = polyop::wgpu::tensor_over(shared, &thumbnail, DType::F32, Layout::contiguous(&[1, 4, 4])?)?;
    let (recorder, mut handle) = (Recorder::new(shared)?, Handle::new());
    handle.set_stream(recorder.clone());

    let mut encoder = device.create_command_encoder(&Default::default());
    shade(&device, &mut encoder, "draw", &image);
    MaxPool2d::call_with(&handle, &Config::new(), MaxPool2d::args(&x, 2).out(&mut y))?;
    recorder.encode(&mut encoder)?;
    shade(&device, &mut encoder, "darken", &thumbnail);
    queue.submit([encoder.finish()]);

    let pixels = polyop::Transfer::to(&y, polyop::Device::Cpu)?.to_vec::<f32>()?;
    println!("on {}: {pixels:?}", adapter.get_info().name);
    assert_eq!(pixels[..5], [4.5, 5.5, 6.5, 7.5, 12.5]);
    Ok(())
}
