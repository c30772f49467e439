//! Turns a compiled program back into expressions, so that a graph can join it with its neighbours.

use super::expressions::{Expr, Expressions, Node};
use crate::program::{HostStep, Instruction, Program, Source};

impl Expressions {
    /// Adds what `program` computes, and gives the value that it stores to each tensor. `load` gives the value of each tensor that it
    /// reads. Tensors go by the program's numbers.
    ///
    /// The program must compute in this type. At most one of the programs that are added may draw random numbers.
    pub fn inline<'a>(
        &'a self,
        program: &Program,
        mut load: impl FnMut(usize) -> Expr<'a>,
    ) -> Vec<(usize, Expr<'a>)> {
        self.graph.borrow_mut().checks.extend(&program.checks);
        let mut host: Vec<Expr<'a>> = Vec::new();
        for &step in &program.host {
            let node = |source: u8| host[usize::from(source)].node;
            host.push(match step {
                HostStep::Scalar(scalar) => self.scalar(scalar),
                HostStep::RoundTo(dtype, source) => self.push(Node::RoundTo(dtype, node(source))),
                HostStep::Compute(opcode, sources) => self.push(Node::Compute(opcode, sources.map(node))),
            });
        }

        let (mut registers, mut stored) = (vec![None::<Expr<'a>>; program.registers], Vec::new());
        for &instruction in &program.instructions {
            let value = |source| match source {
                Source::Register(register) => {
                    registers[usize::from(register)].expect("it is written before it is read")
                }
                Source::Uniform(uniform) => host[usize::from(program.uniforms[usize::from(uniform)])],
            };
            let (to, result) = match instruction {
                Instruction::Load { to, tensor } => (to, load(tensor.into())),
                Instruction::Coordinate { to, coordinate } => {
                    let coordinate = &program.coordinates[usize::from(coordinate)];
                    (to, self.coordinate(coordinate.origin, &coordinate.strides))
                }
                Instruction::Random { to, coordinate } => {
                    let coordinate = &program.coordinates[usize::from(coordinate)];
                    (to, self.random(program.stream, coordinate.origin, &coordinate.strides))
                }
                Instruction::Compute { to, opcode, sources } => {
                    (to, self.push(Node::Compute(opcode, sources.map(|source| value(source).node))))
                }
                Instruction::Store { tensor, from } => {
                    stored.push((tensor.into(), value(from)));
                    continue;
                }
            };
            registers[usize::from(to)] = Some(result);
        }
        stored
    }
}
