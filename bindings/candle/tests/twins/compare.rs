//! Runs one layer from both crates on the same seeded numbers.

use std::collections::HashMap;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::{VarBuilder, VarMap};

/// Builds a layer from the weights, and applies it.
pub type Layer = fn(VarBuilder<'_>, &Tensor) -> Result<Tensor>;

/// The [`Layer`] from candle-nn and the one from polyop-candle. `$body` calls either crate `nn`.
macro_rules! both {
    (|$vb:pat_param, $x:ident| $body:expr) => {{
        let theirs: crate::compare::Layer = |$vb, $x| {
            use candle_nn as nn;
            $body
        };
        let ours: crate::compare::Layer = |$vb, $x| {
            use polyop_candle as nn;
            $body
        };
        [theirs, ours]
    }};
}
pub(crate) use both;

/// What the twin's gradients are compared with.
#[derive(Clone, Copy)]
pub enum Oracle {
    /// candle's own backward pass.
    Autograd,
    /// Central differences of candle's forward pass in f64, where candle's backward pass is missing or wrong.
    Differences,
}

/// Uniform between −`size` and `size`.
pub fn seeded(shape: &[usize], seed: u64, size: f64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_| ((2.0 * random.f64() - 1.0) * size) as f32);
    Tensor::from_vec(values.collect(), shape, &Device::Cpu).unwrap()
}

/// Asserts that no element differs by more than `tolerance` times the largest that is wanted.
#[track_caller]
pub fn assert_close(what: &str, found: &Tensor, wanted: &Tensor, tolerance: f64) {
    assert_eq!(found.dims(), wanted.dims(), "{what}");
    let [found, wanted] = [found, wanted]
        .map(|it| it.to_dtype(DType::F64).unwrap().flatten_all().unwrap().to_vec1::<f64>().unwrap());
    let largest = wanted.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    assert!(largest > 0.0, "{what} is all zeros");
    for (found, wanted) in found.iter().zip(&wanted) {
        assert!((found - wanted).abs() <= tolerance * largest, "{what} has {found}, not {wanted}");
    }
}

/// The same values with the order of the strides reversed.
fn transposed(x: &Tensor) -> Result<Tensor> {
    let order = Vec::from_iter((0..x.rank()).rev());
    x.permute(&order[..])?.contiguous()?.permute(order)
}

/// The same values in the middle of a larger tensor.
fn sliced(x: &Tensor) -> Result<Tensor> {
    let last = x.rank() - 1;
    x.pad_with_zeros(last, 2, 1)?.narrow(last, 2, x.dim(last)?)
}

type LayOut = fn(&Tensor) -> Result<Tensor>;
const LAYOUTS: [LayOut; 3] = [Tensor::contiguous, transposed, sliced];

type Tensors = HashMap<String, Tensor>;

/// The name of the input among the weights.
const INPUT: &str = "the input";

/// A seeded input, and seeded weights under the names that `layer` asks for.
fn seeded_tensors(shape: &[usize], layer: Layer) -> Result<Tensors> {
    let (variables, input) = (VarMap::new(), seeded(shape, 0, 4.0));
    layer(VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu), &input)?;
    let mut tensors = Tensors::from([(INPUT.into(), input)]);
    for (name, variable) in variables.data().lock().unwrap().iter() {
        let values = seeded(variable.dims(), name.bytes().map(u64::from).sum(), 0.5);
        tensors.insert(name.clone(), if name == "running_var" { (values + 1.0)? } else { values });
    }
    Ok(tensors)
}

fn apply(layer: Layer, tensors: &Tensors, dtype: DType, lay_out: LayOut) -> Result<Tensor> {
    layer(
        VarBuilder::from_tensors(tensors.clone(), dtype, &Device::Cpu),
        &lay_out(&tensors[INPUT].to_dtype(dtype)?)?,
    )
}

/// A sum of the output with seeded factors.
fn loss(output: &Tensor) -> Result<Tensor> {
    (output * seeded(output.dims(), 1, 1.0).to_dtype(output.dtype())?)?.sum_all()
}

/// The gradient of each tensor, but for the running statistics.
fn gradients(layer: Layer, tensors: &Tensors, lay_out: LayOut) -> Result<Tensors> {
    let variable =
        |(name, tensor): (&String, &Tensor)| Ok((name.clone(), Var::from_tensor(tensor)?.into_inner()));
    let mut variables = tensors.iter().map(variable).collect::<Result<Tensors>>()?;
    let all = loss(&apply(layer, &variables, DType::F32, lay_out)?)?.backward()?;
    variables.retain(|name, _| !name.starts_with("running_"));
    Ok(variables
        .iter()
        .map(|(name, it)| {
            (name.clone(), all.get(it).unwrap_or_else(|| panic!("{name} has no gradient")).clone())
        })
        .collect())
}

/// The derivative of the loss when the tensor `name` moves in `direction`.
fn central_difference(layer: Layer, tensors: &Tensors, name: &str, direction: &Tensor) -> Result<Tensor> {
    const STEP: f64 = 1e-6;
    let loss_at = |step: f64| {
        let mut moved = tensors.clone();
        moved.insert(
            name.into(),
            (tensors[name].to_dtype(DType::F64)? + (direction.to_dtype(DType::F64)? * step)?)?,
        );
        loss(&apply(layer, &moved, DType::F64, Tensor::contiguous)?)
    };
    (loss_at(STEP)? - loss_at(-STEP)?)? / (2.0 * STEP)
}

/// Compares the results for an input of `shape`, in three layouts and four dtypes.
#[track_caller]
pub fn compare_outputs(shape: &[usize], [theirs, ours]: [Layer; 2]) {
    let tensors = seeded_tensors(shape, theirs).unwrap();
    let wanted = apply(theirs, &tensors, DType::F32, Tensor::contiguous).unwrap();
    for (dtype, tolerance) in [(DType::F64, 1e-5), (DType::F16, 1e-2), (DType::BF16, 8e-2)] {
        let found = apply(ours, &tensors, dtype, Tensor::contiguous).unwrap();
        assert_eq!(found.dtype(), dtype);
        assert_close(dtype.as_str(), &found, &wanted, tolerance);
    }
    for lay_out in LAYOUTS {
        assert_close("the output", &apply(ours, &tensors, DType::F32, lay_out).unwrap(), &wanted, 1e-5);
    }
}

/// Compares the results, and then the gradients of the input and of every weight.
#[track_caller]
pub fn compare(shape: &[usize], oracle: Oracle, [theirs, ours]: [Layer; 2]) {
    compare_outputs(shape, [theirs, ours]);
    let tensors = seeded_tensors(shape, theirs).unwrap();
    for lay_out in LAYOUTS {
        let found = gradients(ours, &tensors, lay_out).unwrap();
        match oracle {
            // On a contiguous input, candle's layer norm and RMS norm have no gradient.
            Oracle::Autograd => {
                for (name, wanted) in gradients(theirs, &tensors, transposed).unwrap() {
                    assert_close(&format!("the gradient of {name}"), &found[&name], &wanted, 1e-4);
                }
            }
            Oracle::Differences => {
                for (name, gradient) in found {
                    // The gradient itself is part of the direction, which keeps the derivative away from zero.
                    let direction = (seeded(gradient.dims(), 2, 0.1) + &gradient).unwrap();
                    let wanted = central_difference(theirs, &tensors, &name, &direction).unwrap();
                    let found = (gradient * direction).unwrap().sum_all().unwrap();
                    assert_close(&format!("the derivative along {name}"), &found, &wanted, 1e-4);
                }
            }
        }
    }
}
