//! Rewrites a `cat` that repeats an earlier one: after `y = cat(a, b)`, `cat(a, b, c)` becomes `cat(y, c)`.
//!
//! A DenseNet joins all earlier feature maps anew for each layer. After this pass each `cat` is the first part of the next, so `lay_out`
//! puts them all in one buffer, and nothing is copied.

use std::collections::HashMap;

use polyop_ops::{Operand, ops::Cat};

use crate::ir::{Ir, TensorRef};

pub(super) fn run(ir: &mut Ir) {
    // For each first part and dimension, the parts and the result of the latest `cat`.
    let mut latest: HashMap<(TensorRef, i64), (Vec<TensorRef>, Operand)> = HashMap::new();
    let mut nodes = std::mem::take(&mut ir.nodes);
    for node in &mut nodes {
        let Some(mut cat) = node.problem::<Cat>() else { continue };
        if node.tensors().any(|(_, operand)| ir.is_mutable(operand)) {
            continue;
        }
        let parts = Vec::from_iter(cat.tensors.iter().map(|&part| ir.resolve(part).clone()));
        let earlier = latest.insert((parts[0].clone(), cat.dim), (parts.clone(), cat.out));
        if let Some((prefix, joined)) = earlier.filter(|(prefix, _)| parts.starts_with(prefix)) {
            cat.tensors.splice(..prefix.len(), [joined]);
            node.set_problem::<Cat>(cat);
        }
    }
    ir.nodes = nodes;
}
