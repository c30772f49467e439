//! A wrong graph or a wrong call gets an error that names the node.

use polyop::{
    DType, Device, ErrorKind, Graph, GraphArgs, Invoke, Layout, Number, Result, Tensor, Transfer, ops::*,
};

use crate::{input, support::devices, weight};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, node: Option<usize>, message: &str) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.node()), (ErrorKind::Invalid, node), "{error}");
    assert!(error.to_string().starts_with(message), "{error}");
}

#[test]
fn a_wrong_call_is_refused_when_it_is_recorded_and_leaves_no_trace() -> Result<()> {
    let (graph, other) = (Graph::new(Device::Cpu), Graph::new(Device::Cpu));
    let (x, foreign, scalar) = (input(&graph, &[2, 3]), input(&other, &[2, 3]), graph.scalar(DType::F64));
    let y = graph.add(Relu::args(x))?.out;
    let plain = Tensor::zeros(DType::F32, &[2, 3])?;

    assert_refused(
        graph.add(Add::args(y, foreign)),
        Some(1),
        "node 1, add: other is a placeholder of another graph",
    );
    assert_refused(graph.add(Mm::args(y, y)), Some(1), "node 1, mm: mat2 has an inner size of 2");
    assert_refused(
        graph.add(Add::args(y, &plain)),
        Some(1),
        "node 1, add: other is a tensor that may change",
    );
    assert_refused(graph.add(Relu::args(y).out(x)), Some(1), "node 1, relu: out can't be written");
    assert_refused(graph.add(Relu::args(scalar)), Some(1), "node 1, relu: self is a scalar of the graph");
    assert_refused(graph.add(Add::args(y, y).alpha(x)), Some(1), "node 1, add: alpha is a tensor");
    assert_refused(
        graph.add(Relu::args(graph.flip(y, 0)?).out(y)),
        Some(1),
        "node 1, relu: out is written, but overlaps self",
    );
    for &device in devices().iter().filter(|&&device| device != Device::Cpu) {
        let elsewhere = plain.to(device)?.into_constant();
        assert_refused(
            graph.add(Add::args(y, &elsewhere)),
            Some(1),
            &format!("node 1, add: other is on {device}, but the graph is on cpu"),
        );
    }
    assert_refused(graph.output(foreign), None, "the output is a placeholder of another graph");
    assert_refused(graph.output_as(y, Layout::contiguous(&[6])?), None, "layout has shape [6]");
    assert_refused(graph.reshape(y, &[5]), None, "shape [5] does not hold 6 elements");
    assert_refused(Relu::args(x).run(), None, "relu: self is a placeholder of a graph");

    graph.output(y)?;
    assert_eq!(graph.make()?.to_string().lines().count(), 1);
    Ok(())
}

#[test]
fn a_call_that_does_not_fit_writes_nothing() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let counter = graph.state(DType::F32, Layout::contiguous(&[1])?)?;
    graph.add(Add::args(counter, 1.0).out(counter))?;
    graph
        .output(graph.add(NativeLayerNorm::args(input(&graph, &[2, 3]), 3, graph.scalar(DType::F64)))?.out)?;
    let instance = graph.make()?;

    let mut count = Tensor::zeros(DType::F32, &[1])?;
    let mut call = |x: &[polyop::View<'_>], scalars: &[Number]| {
        instance.run(GraphArgs::new(x).states(&mut [count.view_mut()]).scalars(scalars))
    };
    let (good, wrong, eps) = (weight(&[2, 3]), weight(&[3, 3]), [Number::Float(1e-5)]);
    assert_refused(call(&[wrong.view()], &eps), Some(1), "node 1, native_layer_norm: input 0 is f32:3x3");
    assert_refused(call(&[], &eps), None, "the call has 0 inputs, but the graph has 1");
    assert_refused(call(&[good.view()], &[]), None, "the call has 0 scalars, but the graph has 1");
    assert_refused(
        call(&[good.view()], &[Number::Float(-1.0)]),
        Some(1),
        "node 1, native_layer_norm: eps is -1",
    );
    call(&[good.view()], &eps)?;
    assert_eq!(count.to_vec::<f32>()?, [1.0]);
    Ok(())
}

#[test]
fn an_index_out_of_range_names_its_node() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let indices = graph.add(Neg::args(graph.input(DType::I64, Layout::contiguous(&[1])?)))?.out;
    graph.output(graph.add(Embedding::args(&weight(&[4, 2]), indices))?.out)?;
    let error =
        graph.make()?.run(GraphArgs::new(&[Tensor::from_vec(vec![-9_i64], &[1])?.view()])).unwrap_err();
    assert_eq!((error.kind(), error.node()), (ErrorKind::IndexOutOfRange, Some(1)));
    Ok(())
}
