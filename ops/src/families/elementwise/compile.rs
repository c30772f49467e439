//! From an expression graph to a `Map` step: hoists what is uniform to the host, and allocates registers by a linear scan.

use std::sync::Arc;

use polyop_handle::{DType, Result, ensure};

use super::{
    expressions::{Expressions, Graph, Node},
    map::{Map, map},
};
use crate::{
    Operand, Planner, Scalar,
    program::{
        HostStep, Instruction, MAX_COORDINATES, MAX_HOST_STEPS, MAX_INSTRUCTIONS, MAX_REGISTERS, MAX_TENSORS,
        MAX_UNIFORMS, Program, Source,
    },
};

/// Where a node's value is.
#[derive(Clone, Copy)]
enum Location {
    Unused,
    Host(u8),
    Register(u8),
}

struct Compiler {
    program: Program,
    locations: Vec<Location>,
    /// The last node that reads each node. A stored node counts as read after all.
    last_use: Vec<Option<usize>>,
    free_registers: Vec<u8>,
}

fn sources(node: Node) -> impl Iterator<Item = usize> {
    let all = match node {
        Node::Compute(_, sources) => Some(sources),
        Node::RoundTo(_, source) => Some([source; 3]),
        _ => None,
    };
    all.into_iter().flatten()
}

impl Compiler {
    fn on_host(&self, node: usize) -> Option<u8> {
        if let Location::Host(step) = self.locations[node] { Some(step) } else { None }
    }

    /// A host step becomes a uniform when an instruction first reads it.
    fn source(&mut self, node: usize) -> Source {
        let uniforms = &mut self.program.uniforms;
        match self.locations[node] {
            Location::Register(register) => Source::Register(register),
            Location::Host(step) => {
                Source::Uniform(uniforms.iter().position(|&known| known == step).unwrap_or_else(|| {
                    uniforms.push(step);
                    uniforms.len() - 1
                }) as u8)
            }
            Location::Unused => unreachable!("it is read"),
        }
    }

    /// Frees the registers that the node `index` is the last to read, and gives one for its result.
    fn allocate(&mut self, index: usize, node: Node) -> u8 {
        for source in sources(node) {
            if let Location::Register(register) = self.locations[source]
                && self.last_use[source] == Some(index)
                && !self.free_registers.contains(&register)
            {
                self.free_registers.push(register);
            }
        }
        let register = self.free_registers.pop().unwrap_or_else(|| {
            self.program.registers += 1;
            (self.program.registers - 1) as u8
        });
        self.locations[index] = Location::Register(register);
        register
    }

    /// `numbers` has the number that each tensor of the graph gets in the program.
    fn add(&mut self, index: usize, node: Node, numbers: &[u8]) {
        let host_step = match node {
            Node::Scalar(scalar) => Some(HostStep::Scalar(scalar)),
            Node::RoundTo(dtype, source) => {
                self.on_host(source).map(|source| HostStep::RoundTo(dtype, source))
            }
            Node::Compute(opcode, sources) => match sources.map(|source| self.on_host(source)) {
                [Some(a), Some(b), Some(c)] => Some(HostStep::Compute(opcode, [a, b, c])),
                _ => None,
            },
            _ => None,
        };
        if let Some(step) = host_step {
            self.locations[index] = Location::Host(self.program.host.len() as u8);
            return self.program.host.push(step);
        }
        let to = self.allocate(index, node);
        let instruction = match node {
            Node::Load(tensor) => Instruction::Load { to, tensor: numbers[tensor] },
            Node::Coordinate(coordinate) => Instruction::Coordinate { to, coordinate: coordinate as u8 },
            Node::Random(coordinate) => Instruction::Random { to, coordinate: coordinate as u8 },
            Node::Compute(opcode, sources) => {
                Instruction::Compute { to, opcode, sources: sources.map(|source| self.source(source)) }
            }
            Node::Scalar(_) | Node::RoundTo(..) => unreachable!("they are on the host"),
        };
        self.program.instructions.push(instruction);
    }
}

impl Expressions {
    /// The pass that computes all that was written.
    ///
    /// # Errors
    /// `Invalid` if it exceeds a limit of [`Program`].
    pub fn compile(self) -> Result<map::Problem> {
        let Graph { nodes, tensors, stores, coordinates, checks, stream } = self.graph.into_inner();

        let mut last_use = vec![None; nodes.len()];
        stores.iter().for_each(|&(_, node)| last_use[node] = Some(usize::MAX));
        for (index, &node) in nodes.iter().enumerate().rev() {
            for source in sources(node).filter(|_| last_use[index].is_some()).collect::<Vec<_>>() {
                last_use[source].get_or_insert(index);
            }
        }
        let live = || nodes.iter().copied().enumerate().filter(|&(index, _)| last_use[index].is_some());

        // The program numbers the inputs first, then the updated tensors, and then the outputs.
        let is_read = |tensor| live().any(|(_, node)| matches!(node, Node::Load(loaded) if loaded == tensor));
        let is_written = |tensor| stores.iter().any(|&(stored, _)| stored == tensor);
        let (mut numbers, mut count) = (vec![0; tensors.len()], 0);
        let [inputs, updated, outputs] = [(true, false), (true, true), (false, true)].map(|role| {
            let members = (0..tensors.len()).filter(|&tensor| (is_read(tensor), is_written(tensor)) == role);
            Vec::<Operand>::from_iter(members.map(|tensor| {
                (numbers[tensor], count) = (count, count + 1);
                tensors[tensor]
            }))
        });

        let program = Program {
            dtype: self.dtype,
            instructions: Vec::new(),
            registers: 0,
            coordinates,
            host: Vec::new(),
            uniforms: Vec::new(),
            checks,
            stream: stream.unwrap_or([Scalar::fixed(0.0); 2]),
        };
        let mut compiler = Compiler {
            program,
            locations: vec![Location::Unused; nodes.len()],
            last_use: last_use.clone(),
            free_registers: Vec::new(),
        };
        live().for_each(|(index, node)| compiler.add(index, node, &numbers));
        for &(tensor, node) in &stores {
            let from = compiler.source(node);
            compiler.program.instructions.push(Instruction::Store { tensor: numbers[tensor], from });
        }

        let program = compiler.program;
        let has_mask =
            inputs.iter().chain(&updated).chain(&outputs).any(|tensor| tensor.dtype() == DType::Bool);
        let sizes = [
            (program.instructions.len(), MAX_INSTRUCTIONS),
            (program.registers, MAX_REGISTERS),
            (program.uniforms.len(), MAX_UNIFORMS),
            (program.host.len(), MAX_HOST_STEPS),
            (program.coordinates.len(), MAX_COORDINATES),
            (count.into(), MAX_TENSORS + usize::from(has_mask)),
        ];
        ensure!(sizes.iter().all(|(size, most)| size <= most), "the formula", "is too large for one pass");
        Ok(Map::problem(Arc::new(program), inputs, updated).outputs(outputs))
    }
}

impl Planner<'_> {
    /// Adds one pass that computes what `build` writes, in the type that suits values of `dtype`.
    pub(crate) fn map(&mut self, dtype: DType, build: impl FnOnce(&Expressions)) -> Result<()> {
        let expressions = Expressions::new(dtype);
        build(&expressions);
        self.call::<Map>(expressions.compile()?)
    }

    /// Sets every element of `out` to `value`.
    pub(crate) fn fill(&mut self, out: Operand, value: Scalar) -> Result<()> {
        self.map(out.dtype(), |map| map.write(out, map.scalar_as(value, out.dtype())))
    }
}
