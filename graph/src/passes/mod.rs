//! The passes of Make, in their order. Each takes time about linear in the nodes.

mod add_norms;
mod cats;
mod chains;
mod dead_code;
mod epilogues;
mod fold;
mod formulas;
mod lay_out;
mod lower;
mod neighbours;
mod place;
mod prologues;
mod scales;
mod siblings;

use std::{fmt, str::FromStr};

pub(crate) use place::Placement;
use polyop_handle::{Error, Result};

use crate::{evaluate::Evaluator, ir::Ir};

/// A stage of a graph's Make. Results differ only by rounding if it is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GraphPass {
    /// Computes what depends on constants alone, moves batch norm and scales into weights, and drops dead nodes and needless copies.
    Fold,
    /// Fuses epilogues into products and norms, prologues into pointwise convolutions, additions into the norms behind them, chains of element-wise operators into one pass, and products that share an input.
    Fuse,
    /// Chooses layouts, mostly channels-last, and has results written straight into the `cat` or the output that they are part of.
    LayOut,
    /// Reuses the memory of dead tensors, and works in place.
    Place,
}

impl GraphPass {
    /// Every pass, in the order in which they run.
    pub const ALL: &[Self] = &[Self::Fold, Self::Fuse, Self::LayOut, Self::Place];
}

impl fmt::Display for GraphPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fold => "fold",
            Self::Fuse => "fuse",
            Self::LayOut => "lay_out",
            Self::Place => "place",
        })
    }
}

impl FromStr for GraphPass {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|pass| pass.to_string() == text);
        found.ok_or_else(|| {
            Error::invalid("pass", format_args!("is `{text}`, but must be fold, fuse, lay_out or place"))
        })
    }
}

/// Rewrites `ir` until every tensor has a location, and gives the places of those in the workspace.
pub(crate) fn run(ir: &mut Ir, evaluator: &mut Evaluator<'_>, skipped: &[GraphPass]) -> Result<Placement> {
    let is_on = |pass| !skipped.contains(&pass);
    if is_on(GraphPass::Fold) {
        dead_code::run(ir);
    }
    lower::run(ir)?;
    if is_on(GraphPass::Fold) {
        fold::run(ir, evaluator)?;
        scales::run(ir, evaluator)?;
    }
    if is_on(GraphPass::Fuse) {
        epilogues::run(ir)?;
        siblings::run(ir, evaluator)?;
        prologues::run(ir, evaluator)?;
    }
    if is_on(GraphPass::Fold) {
        scales::lower_batch_norms(ir, evaluator)?;
    }
    if is_on(GraphPass::Fuse) {
        chains::run(ir);
        add_norms::run(ir);
    }
    if is_on(GraphPass::LayOut) {
        cats::run(ir);
    }
    lay_out::run(ir, evaluator, is_on(GraphPass::LayOut))?;
    place::run(ir, is_on(GraphPass::Place))
}
