//! Products with quantized or narrow weights, and dequantization. The kernels read a weight as the file holds it.

mod dequantize;
mod integer_conv;
mod weight_only;

use polyop_ops::quantized::{DequantizeRows, IntegerConv, WeightOnlyLinear};

use crate::{Machine, Variant};

implement! {
    ; steps
    DequantizeRows => dequantize::Plan<G>,
    IntegerConv => integer_conv::Plan<G>,
    WeightOnlyLinear => weight_only::Plan<G>,
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    [dequantize::variants(machine), integer_conv::variants(machine), weight_only::variants(machine)].concat()
}
