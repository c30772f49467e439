//! `map`: a thread for each element or for four interprets the program, which is among the kernel's parameters. So a new formula compiles
//! nothing. All tensors have the variant's dtype, but for one that may be bool; any other is staged.

use polyop_handle::{Config, DType, Layout, MAX_RANK, Result, View};
use polyop_ops::{
    Context, Operand, Operator, Space,
    elementwise::{Map, map_arguments},
    program::{
        self, BoundProgram, MAX_COORDINATES, MAX_INSTRUCTIONS, MAX_REGISTERS, MAX_TENSORS, MAX_UNIFORMS,
        Opcode, Source,
    },
};

use crate::{
    Gpu, Kernel, Launch, LaunchConfig, Machine, Variant, Vectorization, kernel,
    kernel::{Divisor, IndexArray, codes},
    parameters,
    patterns::{
        numbers::{Halves, NUMBERS},
        per_element::single_lanes,
    },
};

/// The slots that have strides: the tensors of the variant's dtype, the bool one, and then the coordinates.
const MASK_SLOT: usize = MAX_TENSORS;
const COORDINATE_SLOT: usize = MASK_SLOT + 1;
const SLOTS: usize = (COORDINATE_SLOT + MAX_COORDINATES).next_multiple_of(4);

/// The elements of a thread, where they divide the innermost dimension. The registers of a block take 24 KiB of shared memory then.
const LANES: usize = 4;
const THREADS: usize = 128;

// The kernels' sources have these numbers too.
const _: () = assert!(MASK_SLOT == 7 && MAX_REGISTERS == 12);

codes! {
    /// The kinds of [`program::Instruction`].
    enum Step as "STEP" {
        /// From the tensor in the slot `sources` to the register `result`.
        Load = "load",
        /// Likewise for a coordinate.
        Coordinate = "coordinate",
        /// Likewise for the random number at a coordinate.
        Random = "random",
        /// From three sources, one in each byte, to the register `result`.
        Compute = "compute",
        /// From one source to the tensor in the slot `result`.
        Store = "store",
    }
}

parameters! {
    /// A source below 12 is a register, and the uniforms follow.
    struct Instruction {
        kind: Step,
        opcode: Opcode,
        result: usize,
        sources: usize,
    }

    /// One dimension, with its stride in each slot.
    struct ProgramAxis {
        size: Divisor,
        strides: IndexArray<SLOTS>,
    }

    /// The first `rank` axes are used, from the innermost outwards, and the first `count` instructions. The first axis and `items`
    /// count vectors, whose lanes are `lane_strides` apart.
    struct InterpretParams {
        axes: [ProgramAxis; MAX_RANK],
        instructions: [Instruction; MAX_INSTRUCTIONS],
        lane_strides: IndexArray<SLOTS>,
        rank: usize,
        items: usize,
        count: usize,
    }
}

kernel! {
    /// Each number among the scalars takes two indices, as [`Halves`] has them.
    mod interpret in elementwise {
        params: InterpretParams,
        tensors {
            slot0: Option<Out<Elements>>,
            slot1: Option<Out<Elements>>,
            slot2: Option<Out<Elements>>,
            slot3: Option<Out<Elements>>,
            slot4: Option<Out<Elements>>,
            slot5: Option<Out<Elements>>,
            slot6: Option<Out<Elements>>,
            mask: Option<Out<Flags>>,
        }
        scalars {
            uniforms: IndexArray<{ 2 * MAX_UNIFORMS }>,
            origins: IndexArray<{ 2 * MAX_COORDINATES }>,
            /// Philox's key, and the high half of its counter.
            stream: IndexArray<4>,
        }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let vectors = machine.float_vectors().filter(|it| it.lanes == LANES && !it.vector_access);
    let variant =
        |vectorization| Variant { threads: THREADS, ..interpret::Kernel { vectorization }.variant() };
    machine.single_lanes(&NUMBERS).chain(vectors).map(variant).collect()
}

pub(super) struct Plan<G: Gpu> {
    launch: Launch<G, interpret::Kernel>,
    /// The slot of each of the program's tensors.
    slots: Vec<usize>,
}

fn encoded(instruction: program::Instruction, slots: &[usize]) -> Instruction {
    let code = |source| match source {
        Source::Register(register) => usize::from(register),
        Source::Uniform(uniform) => MAX_REGISTERS + usize::from(uniform),
    };
    let new = |kind, result, sources| Instruction { kind, opcode: Opcode::Add, result, sources };
    match instruction {
        program::Instruction::Load { to, tensor } => new(Step::Load, to.into(), slots[usize::from(tensor)]),
        program::Instruction::Coordinate { to, coordinate } => {
            new(Step::Coordinate, to.into(), COORDINATE_SLOT + usize::from(coordinate))
        }
        program::Instruction::Random { to, coordinate } => {
            new(Step::Random, to.into(), COORDINATE_SLOT + usize::from(coordinate))
        }
        program::Instruction::Compute { to, opcode, sources: [a, b, c] } => {
            Instruction { opcode, ..new(Step::Compute, to.into(), code(a) | code(b) << 8 | code(c) << 16) }
        }
        program::Instruction::Store { tensor, from } => {
            new(Step::Store, slots[usize::from(tensor)], code(from))
        }
    }
}

/// Gives the largest bool tensor its slot, and has the others staged to one dtype unless they have it. Returns that and the slots.
fn assign_slots(mut tensors: Vec<&mut Operand>, registers: DType) -> (DType, Vec<usize>) {
    let masks = tensors.iter().enumerate().filter(|(_, tensor)| tensor.dtype() == DType::Bool);
    let mask = masks.max_by_key(|(_, tensor)| tensor.len()).map(|(index, _)| index);
    let slot = |index: usize| {
        if Some(index) == mask {
            MASK_SLOT
        } else {
            index - usize::from(mask.is_some_and(|mask| mask < index))
        }
    };
    let slots = Vec::from_iter((0..tensors.len()).map(slot));
    if let Some(mask) = mask {
        tensors.remove(mask);
    }
    let is_shared = |&dtype: &DType| {
        dtype.accumulator() == registers && tensors.iter().all(|tensor| tensor.dtype() == dtype)
    };
    let dtype = NUMBERS.into_iter().find(is_shared).unwrap_or(registers);
    tensors
        .into_iter()
        .filter(|tensor| tensor.dtype() != dtype)
        .for_each(|tensor| tensor.require_dtype(dtype));
    (dtype, slots)
}

impl<G: Gpu> Operator<Map> for Plan<G> {
    fn make(problem: &mut map_arguments::Problem, _: &Config) -> Result<Self> {
        let tensors = problem.inputs.iter_mut().chain(&mut problem.updated).chain(&mut problem.outputs);
        let (dtype, slots) = assign_slots(tensors.collect(), problem.program.dtype);
        let (layouts, leader, program) = (Map::arrange(problem)?, Map::leader(problem), &problem.program);
        let (mut strides, mut index_bound): ([&[isize]; SLOTS], _) = ([&[]; SLOTS], leader.len());
        slots.iter().zip(&layouts).for_each(|(&slot, layout)| strides[slot] = layout.strides());
        for (slot, coordinate) in (COORDINATE_SLOT..).zip(&program.coordinates) {
            strides[slot] = &coordinate.strides;
            index_bound = index_bound.max(Layout::new(leader.shape(), &coordinate.strides)?.extent().len());
        }
        let tensors = Vec::from_iter(problem.inputs.iter().chain(&problem.updated).chain(&problem.outputs));
        let (_, scalar) = single_lanes::<G>(&tensors, dtype, index_bound)?;
        let mut space = Space::new(leader.shape(), leader.outermost_first().rev(), strides);
        let inner = space.inner();
        let has_vectors =
            !scalar.wide_indices && dtype.accumulator() == DType::F32 && inner.size.is_multiple_of(LANES);
        // Some tensors may be broadcast or strided, so the kernel decides for each whether a vector is one access.
        let vectorization = Vectorization { lanes: if has_vectors { LANES } else { 1 }, ..scalar };
        space.count_vectors(vectorization.lanes);
        let axis = |index: usize| {
            let dim = space.dims[index.min(space.dims.len() - 1)];
            ProgramAxis { size: Divisor(dim.size), strides: IndexArray(dim.strides) }
        };
        let count = program.instructions.len();
        let instructions =
            std::array::from_fn(|index| encoded(program.instructions[index.min(count - 1)], &slots));
        let params = InterpretParams {
            axes: std::array::from_fn(axis),
            instructions,
            lane_strides: IndexArray(inner.strides),
            rank: space.dims.len(),
            items: space.items(),
            count,
        };

        let config = LaunchConfig::new(params.items.div_ceil(THREADS), THREADS);
        let only_read = slots[..problem.inputs.len()].iter().map(|slot| 1 << slot).sum();
        Ok(Self {
            launch: Launch::only_reading(
                leader.device(),
                interpret::Kernel { vectorization },
                config,
                &params,
                only_read,
            )?,
            slots,
        })
    }

    fn heap_size_in_bytes(&self) -> usize {
        size_of::<InterpretParams>()
    }

    fn call(&self, operands: map_arguments::Operands<'_>, context: Context<'_>) -> Result<()> {
        fn words<const N: usize>(number: impl Fn(usize) -> Halves) -> IndexArray<N> {
            IndexArray(std::array::from_fn(|word| {
                if word % 2 == 0 { number(word / 2).low } else { number(word / 2).high }
            }))
        }
        let BoundProgram { program, uniforms, origins, stream, .. } = operands.program;
        let mut tensors: [Option<View<'_>>; COORDINATE_SLOT] = [None; _];
        let written = operands.updated.chain(operands.outputs).map(|tensor| tensor.into_view());
        self.slots
            .iter()
            .zip(operands.inputs.chain(written))
            .for_each(|(&slot, tensor)| tensors[slot] = Some(tensor));
        let [slot0, slot1, slot2, slot3, slot4, slot5, slot6, mask] = tensors;
        let (uniforms, origins, stream) = (
            words(|index| Halves::new(uniforms[index], program.dtype)),
            words(|index| Halves::of_bits(origins[index].cast_unsigned())),
            words(|index| Halves::of_bits([stream.seed, stream.offset][index])),
        );
        self.launch.run(
            context.stream,
            &interpret::Arguments {
                slot0,
                slot1,
                slot2,
                slot3,
                slot4,
                slot5,
                slot6,
                mask,
                uniforms,
                origins,
                stream,
            },
        )
    }
}
