//! Draws products whose sizes reach every kernel: GEMV and square, tiny and multithreaded, with small K and large.

use polyop_handle::DType;
use polyop_ops::Schema;

use crate::{
    activation,
    draw::{Draw, list},
};

/// The arguments so far.
struct Arguments<'a> {
    draw: &'a mut Draw,
    schema: &'static Schema,
    dtype: DType,
    weight_dtype: DType,
    bias_dtype: DType,
    /// The columns or the filters that were drawn.
    filters: usize,
    channels_last: bool,
    text: String,
}

impl Arguments<'_> {
    /// Adds the argument under the first of `names` that the operator has, if any.
    fn add(&mut self, names: &[&str], value: impl std::fmt::Display) {
        if let Some(name) = names.iter().find(|name| self.schema.position(name).is_ok()) {
            self.text += &format!("{name}={value} ");
        }
    }

    fn tensor(&mut self, names: &[&str], shape: &[usize]) {
        let dtype = if names.contains(&"bias") { self.bias_dtype } else { self.dtype };
        let spec = self.draw.input(dtype, shape, self.channels_last);
        self.add(names, spec);
    }

    fn weight(&mut self, names: &[&str], shape: &[usize]) {
        let channels_last = self.draw.chance(0.3);
        let spec =
            self.draw.input(self.weight_dtype, shape, channels_last).with_constant(self.draw.chance(0.4));
        self.add(names, spec);
    }

    fn perhaps(&mut self, chance: f64, names: &[&str], shape: &[usize]) {
        if self.draw.chance(chance) {
            self.tensor(names, shape);
        }
    }
}

/// How many multiply-adds a problem has, at the most.
fn work(draw: &mut Draw) -> usize {
    if draw.chance(0.06) { 2_000_000 } else { draw.pick(&[2000, 40_000, 200_000]) }
}

/// The tensors and the geometry of an 8-bit product whose factors have these dtypes, and its number of filters.
pub(crate) fn draw_integers(
    schema: &'static Schema,
    draw: &mut Draw,
    [dtype, weight_dtype]: [DType; 2],
) -> Option<(String, usize)> {
    let (channels_last, work) = (schema.name() == "qlinear_conv" && draw.chance(0.7), work(draw));
    let mut line = Arguments {
        draw,
        schema,
        dtype,
        weight_dtype,
        bias_dtype: DType::I32,
        filters: 0,
        channels_last,
        text: String::new(),
    };
    if schema.name() == "qlinear_conv" {
        convolution(&mut line, work)?
    } else {
        matrices(&mut line, work)
    }
    Some((line.text, line.filters))
}

pub(super) fn draw(schema: &'static Schema, draw: &mut Draw) -> Option<String> {
    let (dtype, channels_last, work) = (draw.float(), draw.chance(0.5), work(draw));
    let weight_dtype = if ["gemm", "linear", "inner_product"].contains(&schema.name()) {
        draw.perhaps_narrower(dtype)
    } else {
        dtype
    };
    let mut line = Arguments {
        draw,
        schema,
        dtype,
        weight_dtype,
        bias_dtype: dtype,
        filters: 0,
        channels_last,
        text: String::new(),
    };
    match schema.core().name() {
        _ if schema.name() == "linear_backward" => linear_backward(&mut line, work),
        "gemm" => matrices(&mut line, work),
        "inner_product" | "inner_product_backward" => inner_product(&mut line, work),
        _ => convolution(&mut line, work)?,
    }
    let activation = activation::draw(line.draw, true);
    let mask = [0; 3].map(|_| line.draw.chance(0.75).to_string());
    line.add(&["activation"], activation);
    line.add(&["output_mask"], mask.join(","));
    Some(line.text)
}

fn linear_backward(line: &mut Arguments<'_>, work: usize) {
    let rank = line.draw.between(2, 5);
    let mut shape = line.draw.shape(rank, work);
    line.draw.perhaps_empty(&mut shape);
    let (leading, weight) = shape.split_at(rank - 2);
    line.tensor(&["self"], &[leading, &weight[1..]].concat());
    line.tensor(&["grad_output"], &[leading, &weight[..1]].concat());
    line.weight(&["weight"], weight);
}

/// Some of the last of `shape`, with some sizes 1.
fn broadcasting(draw: &mut Draw, shape: &[usize]) -> Vec<usize> {
    let dropped = if draw.chance(0.4) { draw.between(0, shape.len()) } else { 0 };
    shape[dropped..].iter().map(|&size| if draw.chance(0.2) { 1 } else { size }).collect()
}

fn matrices(line: &mut Arguments<'_>, work: usize) {
    let (name, draw) = (line.schema.name(), &mut *line.draw);
    let batches = match name {
        "mm" | "addmm" => 0,
        "bmm" => 1,
        _ => draw.pick(&[0, 0, 0, 1, 1, 2, 6]),
    };
    let mut sizes = draw.shape(3 + batches, work);
    while sizes[0] * sizes[1..].iter().product::<usize>() / sizes[..3].iter().min().unwrap_or(&1) > 150_000 {
        sizes = draw.shape(3 + batches, work);
    }
    draw.perhaps_empty(&mut sizes);
    let (&[m, k, n], batch) = sizes.split_first_chunk().expect("there are three");
    let [mut a, mut b] = [[m, k], [k, n]].map(|matrix| {
        [if name == "bmm" { batch.to_vec() } else { broadcasting(draw, batch) }, matrix.to_vec()].concat()
    });
    if name == "linear" {
        b = vec![n, k];
    }
    for (operand, flag) in [(&mut a, "trans_a"), (&mut b, "trans_b")] {
        let rank = operand.len();
        if name == "gemm" && line.draw.chance(0.5) {
            operand.swap(rank - 2, rank - 1);
            line.add(&[flag], true);
        } else if matches!(name, "matmul" | "linear" | "qlinear_matmul") && line.draw.chance(0.15) {
            *operand = vec![k];
        }
    }
    // The result has the larger of each pair of batch sizes, and lacks what a vector does.
    let batch_of = |operand: &[usize]| Vec::from_iter(operand.iter().rev().skip(2).copied());
    let (of_a, of_b) = (batch_of(&a), batch_of(&b));
    let joint = |at: usize| {
        [&of_a, &of_b]
            .into_iter()
            .filter_map(|sizes| sizes.get(at).copied())
            .find(|&size| size != 1)
            .unwrap_or(1)
    };
    let matrix =
        [(&a, m), (&b, n)].into_iter().filter(|(operand, _)| operand.len() > 1).map(|(_, size)| size);
    let out = Vec::from_iter((0..of_a.len().max(of_b.len())).rev().map(joint).chain(matrix));
    let c = broadcasting(line.draw, &out);
    line.filters = if b.len() > 1 { n } else { 1 };
    line.tensor(&["a", "mat1", "input", "self"], &a);
    line.weight(&["b", "mat2", "other", "weight"], &b);
    match name {
        "addmm" => line.tensor(&["self"], &c),
        _ => line.perhaps(0.6, &["c", "bias"], &c),
    }
    for scalar in ["alpha", "beta"] {
        let value = line.draw.pick(&[1.0, 1.0, 1.0, 0.0, -0.5, 3.0]);
        line.add(&[scalar], value);
    }
}

fn inner_product(line: &mut Arguments<'_>, work: usize) {
    let rank = line.draw.between(3, 6);
    let mut sizes = line.draw.shape(rank, work.min(200_000));
    line.draw.perhaps_empty(&mut sizes);
    line.tensor(&["grad_output"], &sizes[..2]);
    line.tensor(&["input"], &[&sizes[..1], &sizes[2..]].concat());
    line.weight(&["weight"], &sizes[1..]);
    line.perhaps(0.6, &["bias"], &sizes[1..2]);
}

/// `None` if the padding leaves no input, or a front would have no filters.
fn convolution(line: &mut Arguments<'_>, work: usize) -> Option<()> {
    let (name, draw) = (line.schema.name(), &mut *line.draw);
    let is_front = name.starts_with("convolution");
    let transposed = name.starts_with("de") || is_front && draw.chance(0.4);
    let dims = draw.pick(&[1, 2, 2, 2, 2, 3]);
    // The shape that Winograd's algorithm takes.
    let is_3x3 = dims == 2 && draw.chance(0.35);
    let mut each = |common: usize, choices: &[usize]| {
        Vec::from_iter((0..dims).map(|_| if is_3x3 { common } else { draw.pick(choices) }))
    };
    let mut kernel = each(3, &[1, 1, 2, 3, 3, 4, 7]);
    let strides = each(1, &[1, 1, 1, 2, 2, 3, 5]);
    let mut dilation = each(1, &[1, 1, 1, 1, 2, 3]);
    // Kernels and dilations as large as the input, most of whose taps meet padding.
    let is_huge = !is_3x3 && draw.chance(0.1);
    if is_huge {
        *[&mut kernel, &mut dilation][draw.between(0, 1)].last_mut().expect("there is a dimension") =
            draw.between(8, 40);
    }
    let mut each = |choices: &[usize]| Vec::from_iter((0..dims).map(|_| draw.pick(choices)));
    let mut begin = each(&[0, 0, 1, 1, 1, 2, 6]);
    let mut end = each(&[0, 0, 1, 1, 3]);
    let mut output_padding = each(&[0, 0, 1, 2]);
    if is_huge && draw.chance(0.5) {
        begin[dims - 1] = (kernel[dims - 1] - 1) * dilation[dims - 1] / 2;
        end[dims - 1] = begin[dims - 1];
    }
    end = if is_front { begin.clone() } else { end };
    output_padding.iter_mut().enumerate().for_each(|(dim, output_padding)| {
        *output_padding %= if transposed { strides[dim].max(dilation[dim]) } else { 1 }
    });

    // The work is shared among the groups, a group's channels, the batch and the output. "In" and "out" are those
    // of the convolution, so a transposed one swaps them.
    let mut left = (work / kernel.iter().product::<usize>()).max(1);
    let mut take = |draw: &mut Draw, most: usize| {
        let size = draw.size(most.min(left));
        left /= size;
        size
    };
    let [groups, in_channels, out_channels] = match draw.between(0, 5) {
        0 | 1 => [take(draw, 150), 1, draw.pick(&[1, 1, 1, 2])],
        2 => [take(draw, 5), take(draw, 20), take(draw, 20)],
        _ => [1, take(draw, 80), take(draw, 80)],
    };
    let mut sizes = [take(draw, 4), in_channels, out_channels];
    let out_sizes = draw.shape(
        dims,
        left.min(
            60_000 / (groups * in_channels.max(out_channels) * sizes[0] * strides.iter().product::<usize>()),
        )
        .max(1),
    );
    draw.perhaps_empty(&mut sizes);
    let [batch, in_channels, out_channels] = sizes;
    let reach = |dim: usize| (out_sizes[dim] - 1) * strides[dim] + (kernel[dim] - 1) * dilation[dim] + 1;
    let mut beyond =
        |dim: usize| if transposed { output_padding[dim] } else { draw.between(0, strides[dim] - 1) };
    let in_sizes =
        Vec::from_iter((0..dims).map(|dim| (reach(dim) + beyond(dim)).saturating_sub(begin[dim] + end[dim])));
    if in_sizes.contains(&0) || is_front && (out_channels == 0 || transposed && in_channels == 0) {
        return None;
    }

    let shapes = [
        [&[batch, groups * in_channels], &in_sizes[..]].concat(),
        [&[batch, groups * out_channels], &out_sizes[..]].concat(),
    ];
    let (input, output) = (&shapes[usize::from(transposed)], &shapes[usize::from(!transposed)]);
    line.filters = output[1];
    line.tensor(&["grad_output"], output);
    line.tensor(&["input"], input);
    line.weight(&["weight"], &[&[groups * out_channels, in_channels], &kernel[..]].concat());
    line.perhaps(0.6, &["bias"], &output[1..2]);
    line.perhaps(0.3, &["residual"], output);
    line.add(&["strides", "stride"], list(&strides));
    line.add(&["padding_begin", "padding"], list(&begin));
    line.add(&["padding_end"], list(&end));
    line.add(&["dilation"], list(&dilation));
    line.add(&["output_padding"], list(&output_padding));
    line.add(&["transposed"], transposed);
    line.add(&["groups"], groups);
    Some(())
}
