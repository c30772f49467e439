//! A call of a graph is one launch of a CUDA graph, with the addresses and scalars of that call.

use polyop::{
    DType, Device, Graph, GraphArgs, GraphInstance, Handle, Layout, Number, Result, Tensor, Transfer,
    cuda::Stream,
    ops::{AvgPool1d, Mul},
};
use polyop_emulator::{Emulator, GraphCounts, Model};

/// The mean of 16 values, in four launches, times a scalar.
fn scaled_mean(device: Device) -> Result<GraphInstance> {
    let graph = Graph::new(device);
    let pool = |x, _| Ok(graph.add(AvgPool1d::args(x, 2))?.out);
    let mean = (0..4).try_fold(graph.input(DType::F32, Layout::contiguous(&[1, 16])?), pool)?;
    graph.output(graph.add(Mul::args(mean, graph.scalar(DType::F64)))?.out)?;
    graph.make()
}

fn filled(device: Device, value: f32, len: usize) -> Result<Tensor> {
    Tensor::from_vec(vec![value; len], &[1, len])?.to(device)
}

fn call(instance: &GraphInstance, handle: &Handle, x: &Tensor, scale: f64, y: &mut Tensor) -> Result<()> {
    instance.call_with(
        handle,
        GraphArgs::new(&[x.view()]).scalars(&[Number::Float(scale)]).outputs(&mut [y.view_mut()]),
    )
}

fn value(tensor: &Tensor) -> Result<f32> {
    Ok(tensor.to(Device::Cpu)?.to_vec()?[0])
}

#[test]
fn only_the_nodes_that_differ_are_updated_and_queued_launches_stay_as_they_were() -> Result<()> {
    let (emulator, device) = Emulator::attach(Model::new(2));
    let (instance, handle) = (scaled_mean(device)?, Handle::new());
    let (twos, threes) = (filled(device, 2.0, 16)?, filled(device, 3.0, 16)?);
    let (mut first, mut second) = (filled(device, 0.0, 1)?, filled(device, 0.0, 1)?);
    call(&instance, &handle, &twos, 10.0, &mut first)?;
    call(&instance, &handle, &twos, 10.0, &mut first)?;
    assert_eq!(emulator.graph_counts(), GraphCounts { instantiated: 1, updated_nodes: 0, launched: 2 });
    call(&instance, &handle, &threes, -1.0, &mut second)?;
    assert_eq!(emulator.graph_counts(), GraphCounts { instantiated: 1, updated_nodes: 2, launched: 3 });
    assert_eq!([value(&first)?, value(&second)?], [20.0, -3.0]);
    Ok(())
}

#[test]
fn each_stream_has_a_cuda_graph_and_a_capture_takes_the_kernels_themselves() -> Result<()> {
    let (emulator, device) = Emulator::attach(Model::new(2));
    let (instance, stream, mut handle) = (scaled_mean(device)?, Stream::new(device)?, Handle::new());
    handle.set_stream(stream.clone());
    let (x, mut y) = (filled(device, 2.0, 16)?, filled(device, 0.0, 1)?);
    call(&instance, &Handle::new(), &x, 1.0, &mut y)?;
    call(&instance, &handle, &x, 2.0, &mut y)?;
    assert_eq!(value(&y)?, 4.0);

    let captured = emulator.capture(&stream, || call(&instance, &handle, &x, 3.0, &mut y))?;
    emulator.replay(&captured, &stream)?;
    assert_eq!(value(&y)?, 6.0);
    assert_eq!(emulator.graph_counts(), GraphCounts { instantiated: 2, updated_nodes: 0, launched: 2 });
    Ok(())
}
