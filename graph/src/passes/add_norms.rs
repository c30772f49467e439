//! Prologue fusion. A layer or RMS norm takes in the addition that gives its input, unless a product or a chain has taken that already.
//! The sum is still stored, since the next residual connection or the backward pass usually reads it.

use polyop_ops::{
    Operand,
    elementwise::BinaryAlgorithm,
    normalization::{AddNorm, AddNormProblem, NormalizationKind},
    ops::{Binary, Normalization},
};

use super::{lower::known, neighbours::Merging};
use crate::ir::{Ir, Node};

/// The two terms, if all that `node` does is to add tensors of its result's shape and dtype.
fn terms(node: &Node) -> Option<[Operand; 2]> {
    let add = node.problem::<Binary>()?;
    let is_plain = add.algorithm == BinaryAlgorithm::Add
        && known(add.alpha) == Some(1.0)
        && add.activation.is_identity();
    let is_like_sum = |term: &Operand| term.shape() == add.out.shape() && term.dtype() == add.out.dtype();
    Some([add.a, add.b]).filter(|terms| is_plain && terms.iter().all(is_like_sum))
}

pub(super) fn run(ir: &mut Ir) {
    let mut merging = Merging::new(ir);
    let Merging { nodes, uses } = &mut merging;
    for position in 0..nodes.len() {
        let Some(norm) =
            nodes[position].as_ref().filter(|node| ir.is_pure(node)).and_then(Node::problem::<Normalization>)
        else {
            continue;
        };
        let sum = ir.tensor_of(norm.input);
        let &[from] = &uses.writers[sum][..] else { continue };
        // The sum comes to exist only at the norm, so nothing else may read it until after that.
        let reads_it_first = uses.readers[sum].iter().take_while(|&&reader| reader <= position).count() == 1;
        if matches!(norm.kind, NormalizationKind::Layer | NormalizationKind::Rms)
            && reads_it_first
            && ir.resolve(norm.input).views.is_empty()
            && let Some(add) =
                nodes[from].take_if(|add| terms(add).is_some() && uses.can_delay(ir, add, from, position))
            && let (Some(terms), Some(sum), Some(node)) =
                (terms(&add), add.tensor("out"), &mut nodes[position])
        {
            node.set_problem::<AddNorm>(AddNormProblem::before(&norm, terms).sum(sum));
            node.absorb(&add);
        }
    }
    merging.finish(ir);
}
