//! The dimensions along which each core's call can be cut into independent calls.

use std::{ops::Range, sync::Arc};

use polyop_handle::Result;
use polyop_ops::{Argument, Attribute, Operand, Schema};

/// Pieces start at multiples of this where they can, which keeps their vectors aligned.
const GRAIN: usize = 8;

/// A dimension of a call, along which its results are independent.
pub(super) struct Cut {
    /// The arguments that have it, each with the dimension's index there. A negative one counts from the end.
    dims: Vec<(&'static str, isize)>,
    /// How many indices it has. A tensor may have a multiple of that, as channels are a multiple of groups.
    size: usize,
    /// The attribute that holds `size`, if there is one.
    attribute: Option<&'static str>,
}

impl Cut {
    /// Its dimension in `operand`, which is the argument `name`. It is `None` if every piece needs all of the operand.
    pub(super) fn dim_of(&self, name: &str, operand: &Operand) -> Option<usize> {
        let &(_, dim) = self.dims.iter().find(|(own, _)| *own == name)?;
        let dim = if dim < 0 { operand.rank().checked_add_signed(dim)? } else { dim as usize };
        (*operand.shape().get(dim)? > 1).then_some(dim)
    }

    /// The calls for its two halves.
    pub(super) fn halves(&self, schema: &Schema, arguments: &[Argument]) -> Result<Vec<Vec<Argument>>> {
        let middle = if self.size >= 2 * GRAIN { self.size / 2 / GRAIN * GRAIN } else { self.size / 2 };
        [0..middle, middle..self.size].into_iter().map(|range| self.piece(schema, arguments, range)).collect()
    }

    fn piece(&self, schema: &Schema, arguments: &[Argument], range: Range<usize>) -> Result<Vec<Argument>> {
        let mut piece = arguments.to_vec();
        for (parameter, argument) in schema.parameters().iter().zip(&mut piece) {
            if self.attribute == Some(parameter.name()) {
                *argument = Argument::Attribute(Attribute::Int(range.len() as i64));
            }
            if let Argument::Program(program) = argument
                && let Some(coordinate) = program.coordinates.first()
            {
                let dim = coordinate.strides.len().wrapping_add_signed(self.dims[0].1);
                *program =
                    Arc::new(program.starting_at(dim, range.start).expect("only such programs have cuts"));
            }
            for operand in argument.operands_mut() {
                if let Some(dim) = self.dim_of(parameter.name(), operand) {
                    let per_index = operand.shape()[dim] / self.size;
                    *operand = operand.slice(dim, range.start * per_index..range.end * per_index, 1)?;
                }
            }
        }
        Ok(piece)
    }
}

/// A call, whose arguments are looked up by name.
#[derive(Clone, Copy)]
struct Call<'a> {
    schema: &'a Schema,
    arguments: &'a [Argument],
}

/// Some arguments, and the index that a dimension has in each of them.
type Dims<'a> = &'a [(&'a [&'static str], isize)];

impl<'a> Call<'a> {
    fn argument(self, name: &str) -> Option<&'a Argument> {
        self.schema.position(name).ok().map(|position| &self.arguments[position])
    }

    fn tensor(self, name: &str) -> Option<&'a Operand> {
        self.argument(name)?.operands().first().filter(|operand| operand.is_present())
    }

    fn rank(self, name: &str) -> isize {
        self.tensor(name).map_or(0, |tensor| tensor.rank() as isize)
    }

    fn is(self, name: &str, attribute: Attribute) -> bool {
        matches!(self.argument(name), Some(Argument::Attribute(own)) if *own == attribute)
    }

    fn int(self, name: &str) -> Option<isize> {
        match self.argument(name)? {
            Argument::Attribute(Attribute::Int(value)) => Some(*value as isize),
            _ => None,
        }
    }

    /// The cut along a dimension that the listed arguments have, or are broadcast along.
    fn cut(self, dims: Dims<'_>) -> Cut {
        let dims = dims.iter().flat_map(|&(names, dim)| names.iter().map(move |&name| (name, dim)));
        let cut = Cut { dims: dims.collect(), size: 1, attribute: None };
        let sizes = cut.dims.iter().flat_map(|&(name, _)| {
            let operands = self.argument(name).map_or(&[][..], Argument::operands);
            operands.iter().filter_map(|operand| Some(operand.shape()[cut.dim_of(name, operand)?]))
        });
        Cut { size: sizes.max().unwrap_or(1), ..cut }
    }

    /// The cut between the groups that `attribute` counts.
    fn between_groups(self, attribute: &'static str, dims: Dims<'_>) -> Cut {
        Cut { size: self.int(attribute).unwrap_or(1) as usize, attribute: Some(attribute), ..self.cut(dims) }
    }

    /// A cut for each of `dims`, which all tensors have.
    fn of_all_tensors(self, dims: impl Iterator<Item = isize>) -> Vec<Cut> {
        let names = Vec::from_iter(self.schema.parameters().iter().map(|parameter| parameter.name()));
        dims.map(|dim| self.cut(&[(&names, dim)])).collect()
    }

    /// A cut for each dimension but the one that the attribute `axis` names.
    fn across(self, axis: &str, rank: isize) -> Vec<Cut> {
        let axis = self.int(axis).expect("the core has that attribute").rem_euclid(rank.max(1));
        self.of_all_tensors((0..rank).filter(|&dim| dim != axis))
    }

    fn gemm(self) -> Vec<Cut> {
        let [a_rows, b_rows] =
            ["trans_a", "trans_b"].map(|flag| if self.is(flag, Attribute::Bool(true)) { -1 } else { -2 });
        let mut cuts = self.of_all_tensors(-self.rank("out")..-2);
        cuts.push(self.cut(&[(&["a"], a_rows), (&["c", "out"], -2)]));
        cuts.push(self.cut(&[(&["b"], -3 - b_rows), (&["c", "out"], -1)]));
        cuts
    }

    /// A convolution, a deconvolution, a fully connected layer, or one gradient of those.
    fn layer(self, is_transposed: bool) -> Vec<Cut> {
        const INPUTS: &[&str] = &["input", "grad_input"];
        const OUTPUTS: &[&str] = &["out", "residual", "grad_output"];
        const WEIGHTS: &[&str] = &["weight", "grad_weight"];
        const BIASES: &[&str] = &["bias", "grad_bias"];
        let has = |name| self.tensor(name).is_some();
        let mut cuts = Vec::new();
        if has("out") || has("grad_input") {
            cuts.push(self.cut(&[(INPUTS, 0), (OUTPUTS, 0)]));
        }
        if self.int("groups").is_some_and(|groups| groups > 1) {
            cuts.push(self.between_groups("groups", &[(INPUTS, 1), (OUTPUTS, 1), (WEIGHTS, 0), (BIASES, 0)]));
            return cuts;
        }
        // No result may be a sum along the cut.
        if !has("grad_input") {
            cuts.push(self.cut(&[(OUTPUTS, 1), (WEIGHTS, is_transposed.into()), (BIASES, 0)]));
        }
        if !has("out") {
            cuts.push(self.cut(&[(INPUTS, 1), (WEIGHTS, (!is_transposed).into())]));
        }
        cuts
    }

    fn normalization(self) -> Vec<Cut> {
        const LARGE: &[&str] = &["input", "residual", "out", "sum", "grad_out", "grad_output", "grad_input"];
        const STATISTICS: &[&str] = &["mean", "variance", "invstd", "save_mean", "save_invstd"];
        const PARAMETERS: &[&str] = &["gamma", "beta", "grad_gamma", "grad_beta"];
        const PER_CHANNEL: &[&str] =
            &["weight", "bias", "grad_weight", "grad_bias", "running_mean", "running_var"];
        const MOVING: &[&str] = &["moving_mean", "moving_variance"];
        let (has, is_kind) =
            (|name| self.tensor(name).is_some(), |kind| self.is("kind", Attribute::Choice(kind)));
        let sums_over_images = has("grad_gamma") || has("grad_beta") || has("moving_mean");
        let images = |dim| self.cut(&[(LARGE, dim), (STATISTICS, dim)]);
        if is_kind("layer") || is_kind("rms") {
            let (rank, axis) = (self.rank("input"), self.int("normalization_axis").unwrap_or(0));
            let axis = axis.rem_euclid(rank);
            return match sums_over_images {
                true => (axis - rank..0).map(|dim| self.cut(&[(LARGE, dim), (PARAMETERS, dim)])).collect(),
                false => (0..axis).map(images).collect(),
            };
        }
        let channels: Dims<'_> =
            &[(LARGE, 1), (STATISTICS, -1), (PARAMETERS, 0), (PER_CHANNEL, 0), (MOVING, 0), (&["means"], 1)];
        let mut cuts = vec![if is_kind("group") {
            self.between_groups("num_groups", channels)
        } else {
            self.cut(channels)
        }];
        if (is_kind("group") || is_kind("instance")) && !sums_over_images {
            cuts.push(images(0));
        } else if self.is("training", Attribute::Bool(false)) && self.schema.name() == "native_batch_norm" {
            cuts.push(self.cut(&[(LARGE, 0)]));
        }
        cuts
    }
}

/// The cuts of a call that has at most one kind of gradient. Each has at least two indices.
pub(super) fn cuts(schema: &Schema, arguments: &[Argument]) -> Vec<Cut> {
    let call = Call { schema, arguments };
    let rank = arguments
        .iter()
        .flat_map(Argument::operands)
        .map(|operand| operand.rank() as isize)
        .max()
        .unwrap_or(0);
    let mut cuts = match schema.name() {
        "map" if matches!(&arguments[0], Argument::Program(program) if program.starting_at(0, 0).is_none()) => {
            Vec::new()
        }
        "copy" | "eltwise" | "eltwise_backward" | "binary" | "map" => call.of_all_tensors(-rank..0),
        "causal_mask" => call.of_all_tensors(0..rank - 2),
        "softmax" | "softmax_backward" => call.across("axis", rank),
        "scan_along" | "sort_along" | "scatter_along" => call.across("dim", rank),
        "gather_along" => {
            let along_axis = call.cut(&[(&["index", "out"], call.int("dim").unwrap_or(0))]);
            call.across("dim", rank).into_iter().chain([along_axis]).collect()
        }
        "reduce_axes" => call.of_all_tensors((0..rank).filter(|&dim| call.cut(&[(&["out"], dim)]).size > 1)),
        "embedding" => (0..call.rank("indices")).map(|dim| call.cut(&[(&["indices", "out"], dim)])).collect(),
        "dequantize_rows" => {
            vec![
                call.cut(&[(
                    &[if call.tensor("indices").is_some() { "indices" } else { "weight" }, "out"],
                    0,
                )]),
            ]
        }
        "weight_only_linear" => vec![
            call.cut(&[(&["input", "experts", "out"], 0)]),
            call.cut(&[(&["weight"], 1), (&["bias", "out"], -1)]),
        ],
        "integer_conv" => vec![call.cut(&[(&["input", "out"], 0)])],
        "rotary_embedding" => vec![call.cut(&[(&["input", "positions", "out"], 0)])],
        "fused_attention" | "fused_attention_backward" if call.tensor("tables").is_none() => {
            call.of_all_tensors(0..2)
        }
        "lrn" | "lrn_backward" => call.of_all_tensors(0..1),
        "gemm" => call.gemm(),
        "conv" | "conv_backward" | "inner_product" | "inner_product_backward" => call.layer(false),
        "deconv" | "deconv_backward" => call.layer(true),
        name if name.contains("pooling") || name == "resample" => call.of_all_tensors(0..2),
        name if name.contains("norm") || name == "input_gradient" => call.normalization(),
        _ => Vec::new(),
    };
    cuts.retain(|cut| cut.size > 1);
    cuts
}

/// The gradients of the parameters and that of the input as a call each, if the call has both. They are sums along different
/// dimensions, so no cut serves both. The input's comes last, because it may overwrite the gradient of the output.
pub(super) fn separate_gradients(schema: &Schema, arguments: &[Argument]) -> Option<Vec<Vec<Argument>>> {
    let position = schema.position("output_mask").ok()?;
    let Argument::Attribute(Attribute::Mask([true, weight, bias])) = arguments[position] else { return None };
    let with_mask = |mask: [bool; 3]| {
        let mut call = arguments.to_vec();
        call[position] = Argument::Attribute(Attribute::Mask(mask));
        let results =
            schema.parameters().iter().zip(&mut call).filter(|(parameter, _)| parameter.is_result());
        results
            .zip(mask)
            .filter(|(_, is_wanted)| !is_wanted)
            .for_each(|((_, result), _)| *result = Argument::None);
        call
    };
    (weight || bias).then(|| vec![with_mask([false, weight, bias]), with_mask([true, false, false])])
}

/// Whether the core's plan binds the argument `name` a part at a time by itself.
pub(super) fn is_bound_in_parts(schema: &Schema, name: &str) -> bool {
    matches!((schema.name(), name), ("embedding" | "dequantize_rows", "weight"))
}
