//! Loop fusion. An element-wise node is merged into the first node that reads its result, if that is element-wise over the same shape.
//! The two become one `map`, in which the value stays in a register. It is still stored if a later node reads it.
//!
//! A chain ends where its program would exceed the limits of `map`. A 16-bit value that stays in a register is not rounded.

use std::cell::RefCell;

use polyop_handle::DType;
use polyop_ops::{
    Operand,
    elementwise::{Expr, Expressions, Map},
    ops::{Binary, Copy, Eltwise, EltwiseBackward},
    program::Instruction,
};

use super::{formulas, neighbours::Merging};
use crate::ir::{Ir, Node, TensorRef};

/// The type that `node` computes in, if it is element-wise.
pub(super) fn compute_type(node: &Node) -> Option<DType> {
    if let Some(map) = node.problem::<Map>() {
        return Some(map.program.dtype);
    }
    let is_narrow_cast = node.is::<Copy>()
        && node.reads().all(|it| matches!(it.dtype(), DType::F32 | DType::F16 | DType::BF16 | DType::Bool))
        && node.writes().all(|it| matches!(it.dtype(), DType::F32 | DType::F16 | DType::BF16));
    let is_elementwise =
        is_narrow_cast || node.is::<Eltwise>() || node.is::<EltwiseBackward>() || node.is::<Binary>();
    node.writes().next().filter(|_| is_elementwise).map(|result| Expressions::new(result.dtype()).dtype())
}

/// The results of an element-wise node, each with its formula. `read` gives the value of an argument.
fn formulas_of<'a>(
    node: &Node,
    map: &'a Expressions,
    read: impl Fn(Operand) -> Expr<'a>,
) -> Vec<(Operand, Expr<'a>)> {
    if let Some(problem) = node.problem::<Map>() {
        let tensors = [&problem.inputs[..], &problem.updated, &problem.outputs].concat();
        let stored = map.inline(&problem.program, |tensor| read(tensors[tensor]));
        stored.into_iter().map(|(tensor, value)| (tensors[tensor], value)).collect()
    } else if let Some(it) = node.problem::<Eltwise>() {
        vec![(it.out, formulas::activation(it.activation, read(it.input)))]
    } else if let Some(it) = node.problem::<EltwiseBackward>() {
        vec![(it.grad_input, formulas::gradient(it.activation, read(it.input), read(it.grad_output)))]
    } else if let Some(it) = node.problem::<Binary>() {
        let combined = formulas::binary(it.algorithm, read(it.a), read(it.b) * map.scalar(it.alpha));
        vec![(it.out, formulas::activation(it.activation, combined))]
    } else {
        let cast = node.problem::<Copy>().expect("it is the only other element-wise core");
        vec![(cast.out, read(cast.input))]
    }
}

fn draws_random_numbers(node: &Node) -> bool {
    node.problem::<Map>()
        .is_some_and(|map| map.program.instructions.iter().any(|it| matches!(it, Instruction::Random { .. })))
}

/// One `map` that does the work of both nodes, if they are compatible and it is not too large. It stores those results of `producer`
/// for which `is_needed_later` holds.
fn merged(
    ir: &Ir,
    producer: &Node,
    consumer: &Node,
    is_needed_later: impl Fn(Operand) -> bool,
) -> Option<Node> {
    let (dtype, shape) = (compute_type(consumer)?, consumer.writes().next()?.to_contiguous());
    let fits_a_register = |result: Operand| match result.dtype() {
        DType::Bool => true,
        own => own == dtype || dtype == DType::F32 && matches!(own, DType::F16 | DType::BF16),
    };
    let reads_it_whole = |result: Operand| {
        consumer.reads().all(|operand| {
            ir.tensor_of(operand) != ir.tensor_of(result) || ir.resolve(operand).views.is_empty()
        })
    };
    let is_compatible = compute_type(producer)? == dtype
        && producer.writes().all(|result| {
            result.shape() == shape.shape() && fits_a_register(result) && reads_it_whole(result)
        })
        && !(draws_random_numbers(producer) && draws_random_numbers(consumer));
    if !is_compatible {
        return None;
    }

    let map = Expressions::new(dtype);
    // Each tensor is loaded once, or not at all if the producer computes it.
    let values = RefCell::new(Vec::<(&TensorRef, Expr<'_>)>::new());
    let read = |operand: Operand| {
        let (reference, mut values) = (ir.resolve(operand), values.borrow_mut());
        let known = values.iter().find(|(known, _)| *known == reference).map(|&(_, value)| value);
        known.unwrap_or_else(|| {
            values.push((reference, map.read(operand)));
            values[values.len() - 1].1
        })
    };
    for (result, value) in formulas_of(producer, &map, read) {
        // A store would have turned any other value than 0 into 1.
        values
            .borrow_mut()
            .push((ir.resolve(result), if result.dtype() == DType::Bool { value.ne(0.0) } else { value }));
        if is_needed_later(result) {
            map.write(result, value);
        }
    }
    formulas_of(consumer, &map, read).into_iter().for_each(|(result, value)| map.write(result, value));
    drop(values);

    let mut node = consumer.clone();
    node.set_problem::<Map>(map.compile().ok()?);
    node.absorb(producer);
    Some(node)
}

/// The position of the node that now does the work of the one that was at `position`.
fn current_position(merged_into: &mut [usize], position: usize) -> usize {
    let mut current = position;
    while merged_into[current] != current {
        current = merged_into[current];
    }
    merged_into[position] = current;
    current
}

pub(super) fn run(ir: &mut Ir) {
    let mut merging = Merging::new(ir);
    let Merging { nodes, uses } = &mut merging;
    let mut merged_into = Vec::from_iter(0..nodes.len());
    for position in 0..nodes.len() {
        let Some(mut consumer) = nodes[position].take() else { continue };
        let can_fuse = compute_type(&consumer).is_some()
            && ir.is_pure(&consumer)
            && consumer.writes().all(|it| !it.is_empty());
        let mut candidates = Vec::from_iter(consumer.reads().filter(|_| can_fuse));
        while let Some(operand) = candidates.pop() {
            let &[writer] = &uses.writers[ir.tensor_of(operand)][..] else { continue };
            let from = current_position(&mut merged_into, writer);
            let Some(producer) = nodes[from].as_ref().filter(|_| from < position) else { continue };
            let readers = |result: Operand| &uses.readers[ir.tensor_of(result)];
            let is_read_between = producer.writes().any(|result| {
                let mut earlier = readers(result).iter().take_while(|&&reader| reader < position);
                earlier.any(|&reader| ![from, position].contains(&current_position(&mut merged_into, reader)))
            });
            if is_read_between || !uses.can_delay(ir, producer, from, position) {
                continue;
            }
            let is_needed_later = |result| readers(result).last().is_some_and(|&reader| reader > position);
            if let Some(node) = merged(ir, producer, &consumer, is_needed_later) {
                // A producer that an earlier reader held back may be free now.
                candidates = node.reads().collect();
                (consumer, nodes[from], merged_into[from]) = (node, None, position);
            }
        }
        nodes[position] = Some(consumer);
    }
    merging.finish(ir);
}
