//! What the passes make of the patterns that models have, as the instance displays it.

use polyop::{
    DType, Device, Graph, GraphArgs, GraphInstance, GraphPass, Handle, Layout, Placeholder, Result, Tensor,
    Threads, ops::*,
};

use crate::{input, noise, weight};

/// The operator of each step, with the recorded calls that it stands for.
fn steps(instance: &GraphInstance) -> Vec<String> {
    let step =
        |line: &str| format!("{} #{}", line.split(' ').next().unwrap(), line.split_once('#').unwrap().1);
    instance.to_string().lines().map(step).collect()
}

fn made(graph: &Graph, output: Placeholder) -> Result<GraphInstance> {
    graph.output(output).and_then(|()| graph.make())
}

fn conv(graph: &Graph, x: Placeholder, filters: usize) -> Result<Placeholder> {
    Ok(graph.add(Conv::args(x, &weight(&[filters, x.shape()[1], 3, 3])).padding(1))?.out)
}

fn inference_norm(graph: &Graph, x: Placeholder) -> Result<Placeholder> {
    let (mean, variance) = (
        weight(&x.shape()[1..2]),
        polyop::full(Device::Cpu, DType::F32, &x.shape()[1..2], 2.0)?.into_constant(),
    );
    Ok(graph.add(NativeBatchNorm::args(x, false, 0.1, 1e-5).running_mean(&mean).running_var(&variance))?.out)
}

#[test]
fn a_convolution_takes_in_its_batch_norm_scale_residual_and_activation() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let x = input(&graph, &[2, 8, 6, 6]);
    let y = inference_norm(&graph, conv(&graph, x, 8)?)?;
    let y = graph.add(Mul::args(y, &weight(&[8, 1, 1])))?.out;
    let y = graph.add(Gelu::args(graph.add(Add::args(x, y))?.out))?.out;
    let instance = made(&graph, y)?;
    assert_eq!(steps(&instance), ["conv # 0 conv + 1 native_batch_norm + 2 mul + 3 add + 4 gelu"]);
    assert!(instance.outputs().all(|output| output.is_channels_last()));

    [GraphPass::Fold, GraphPass::Fuse].into_iter().for_each(|pass| graph.skip(pass));
    assert_eq!(steps(&graph.make()?).len(), 5);
    Ok(())
}

#[test]
fn a_pointwise_convolution_takes_in_the_batch_norm_or_the_gate_before_it() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let pointwise = |x| graph.add(Conv::args(x, &weight(&[8, 8, 1, 1]))).map(|conv| conv.out);
    let y = pointwise(graph.add(Relu::args(inference_norm(&graph, input(&graph, &[2, 8, 6, 6]))?))?.out)?;
    let y = pointwise(graph.add(Mul::args(input(&graph, &[2, 8, 1, 1]), y))?.out)?;
    assert_eq!(
        steps(&made(&graph, y)?),
        ["scaled_conv # 0 native_batch_norm + 1 relu + 2 conv", "scaled_conv # 3 mul + 4 conv"]
    );
    Ok(())
}

#[test]
fn a_linear_layer_takes_in_a_scale_and_a_residual_through_views() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let x = graph.input(DType::F32, Layout::channels_last(&[1, 8, 5, 5])?);
    let y =
        graph.add(Linear::args(graph.permute(x, &[0, 2, 3, 1])?, &weight(&[8, 8])).bias(&weight(&[8])))?.out;
    let y = graph.add(Mul::args(graph.permute(y, &[0, 3, 1, 2])?, &weight(&[8, 1, 1])))?.out;
    assert_eq!(steps(&made(&graph, graph.add(Add::args(y, x))?.out)?), ["conv # 0 linear + 1 mul + 2 add"]);
    Ok(())
}

#[test]
fn a_norm_in_training_takes_in_its_activation() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let [mean, variance] =
        [(); 2].map(|()| graph.state(DType::F32, Layout::contiguous(&[4]).unwrap()).unwrap());
    let norm = graph.add(
        NativeBatchNorm::args(input(&graph, &[2, 4, 3]), true, 0.1, 1e-5)
            .running_mean(mean)
            .running_var(variance),
    )?;
    graph.output(norm.save_invstd)?;
    assert_eq!(
        steps(&made(&graph, graph.add(Silu::args(norm.out))?.out)?),
        ["normalization # 0 native_batch_norm + 1 silu"]
    );
    Ok(())
}

#[test]
fn a_layer_norm_takes_in_the_addition_before_it_and_the_activation_behind_it() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let sum = graph.add(Add::args(input(&graph, &[3, 40]), input(&graph, &[3, 40])))?.out;
    let norm = graph.add(NativeLayerNorm::args(sum, 40, 1e-5))?;
    [sum, norm.mean].into_iter().try_for_each(|saved| graph.output(saved))?;
    let instance = made(&graph, graph.add(Silu::args(norm.out))?.out)?;
    assert_eq!(steps(&instance), ["add_norm # 0 add + 1 native_layer_norm + 2 silu"]);
    Ok(())
}

#[test]
fn a_chain_with_broadcasts_and_a_diamond_is_one_pass() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let y = graph.add(Mul::args(input(&graph, &[4, 5]), input(&graph, &[5])))?.out;
    let (gate, is_positive) = (graph.add(Sigmoid::args(y))?.out, graph.add(Greater::args(y, 0.0))?.out);
    let y = graph.add(Where::args(is_positive, gate, input(&graph, &[4, 1])))?.out;
    assert_eq!(steps(&made(&graph, y)?), ["map # 0 mul + 1 sigmoid + 2 gt + 3 where"]);
    Ok(())
}

#[test]
fn attention_has_one_projection_and_no_copy() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let x = input(&graph, &[2, 5, 12]);
    let [query, key, value] = [(); 3].map(|()| {
        graph.permute(
            graph.reshape(graph.add(Linear::args(x, &weight(&[12, 12])))?.out, &[2, 5, 3, 4])?,
            &[0, 2, 1, 3],
        )
    });
    let seen = graph.add(ScaledDotProductAttention::args(query?, key?, value?))?.out;
    let rows = graph.reshape(graph.permute(seen, &[0, 2, 1, 3])?, &[2, 5, 12])?;
    let instance = made(&graph, graph.add(Linear::args(rows, &weight(&[12, 12])))?.out)?;
    let attention = "scaled_dot_product_attention # 3 scaled_dot_product_attention";
    assert_eq!(steps(&instance), ["conv # 0 linear + 1 linear + 2 linear", attention, "conv # 4 linear"]);
    Ok(())
}

#[test]
fn a_dense_block_copies_nothing() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let mut maps = vec![conv(&graph, input(&graph, &[1, 3, 6, 6]), 8)?];
    for _ in 0..4 {
        let all = graph.add(Cat::args(&maps[..]).dim(1))?.out;
        maps.push(conv(&graph, graph.add(Relu::args(inference_norm(&graph, all)?))?.out, 4)?);
    }
    let instance = made(&graph, graph.add(Cat::args(&maps[..]).dim(1))?.out)?;
    assert!(
        steps(&instance).iter().all(|step| step.starts_with("conv") || step.starts_with("map")),
        "{instance}"
    );
    assert_eq!(steps(&instance).len(), 9);
    Ok(())
}

#[test]
fn constants_are_folded_and_dead_nodes_dropped() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let x = input(&graph, &[3, 3]);
    graph.add(Exp::args(x))?;
    let square = graph.add(Mm::args(&weight(&[3, 3]), &weight(&[3, 3])))?.out;
    assert_eq!(steps(&made(&graph, graph.add(Maximum::args(x, square))?.out)?), ["map # 2 maximum"]);
    Ok(())
}

#[test]
fn graphs_for_two_sizes_share_a_folded_weight() -> Result<()> {
    let (filters, scale) = (weight(&[4, 4, 1, 1]), weight(&[4, 1, 1]));
    let for_size = |size| {
        let graph = Graph::new(Device::Cpu);
        let y = graph.add(Conv::args(input(&graph, &[1, 4, size, size]), &filters))?.out;
        made(&graph, graph.add(Mul::args(y, &scale))?.out)
    };
    let (first, second) = (for_size(5)?, for_size(7)?);
    assert_eq!(first.constant_serial_numbers(), second.constant_serial_numbers());
    assert_ne!(first.constant_serial_numbers(), [filters.serial_number()]);
    Ok(())
}

/// Blocks of five nodes, in which each feature map is dead two blocks later.
fn deep_network(blocks: usize) -> Result<(Graph, Placeholder)> {
    let graph = Graph::new(Device::Cpu);
    let mut x = input(&graph, &[1, 16, 12, 12]);
    for _ in 0..blocks {
        let y = graph.add(Relu::args(inference_norm(&graph, conv(&graph, x, 16)?)?))?.out;
        x = graph.add(Tanh::args(graph.add(Sub::args(y, x))?.out))?.out;
    }
    Ok((graph, x))
}

#[test]
fn ten_thousand_nodes_need_the_workspace_of_twenty() -> Result<()> {
    let workspace = |blocks| {
        deep_network(blocks).and_then(|(graph, y)| made(&graph, y)).map(|it| it.workspace_size_in_bytes())
    };
    assert_eq!(workspace(2000)?, workspace(4)?);
    Ok(())
}

#[test]
fn threads_share_an_instance_and_get_the_same_bits_on_any_pool() -> Result<()> {
    let graph = Graph::new(Device::Cpu);
    let y = graph.add(Silu::args(conv(&graph, input(&graph, &[4, 24, 20, 20]), 40)?))?.out;
    let instance = made(&graph, graph.add(Mean::args(y).dim([0, 2]))?.out)?;
    let x = noise(&mut fastrand::Rng::with_seed(0), &[4, 24, 20, 20], 1.0);
    let on_threads = |threads| {
        let mut handle = Handle::new();
        handle
            .set_stream(Threads::new(rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()));
        instance
            .run_with(&handle, GraphArgs::new(&[x.view()]))
            .and_then(|outputs: Vec<Tensor>| outputs[0].to_vec::<f32>())
            .unwrap()
    };
    let results = std::thread::scope(|scope| {
        [1, 2, 5].map(|threads| scope.spawn(move || on_threads(threads))).map(|it| it.join().unwrap())
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
    Ok(())
}
