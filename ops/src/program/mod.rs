//! The small programs that the `Map` core runs for each element: loads, arithmetic in registers, and stores.
//!
//! A program computes in one type: f32, f64 or i64. A flag is 0 or 1 in that type. What depends only on the call's scalars
//! is computed once on the host, and reaches the instructions as uniforms.

mod opcode;
pub mod philox;

pub use opcode::Opcode;
use polyop_handle::{DType, Element, with_element};

use crate::{Number, Scalar};

/// The limits of a program, which GPUs get among a kernel's arguments.
pub const MAX_INSTRUCTIONS: usize = 32;
/// See [`MAX_INSTRUCTIONS`].
pub const MAX_REGISTERS: usize = 12;
/// See [`MAX_INSTRUCTIONS`].
pub const MAX_UNIFORMS: usize = 12;
/// See [`MAX_INSTRUCTIONS`]. One more tensor is allowed if it is bool.
pub const MAX_TENSORS: usize = 7;
/// See [`MAX_INSTRUCTIONS`].
pub const MAX_COORDINATES: usize = 2;
pub(crate) const MAX_HOST_STEPS: usize = 32;

/// Where an instruction finds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A register, which has a value for each element.
    Register(u8),
    /// A uniform, which is the same for all.
    Uniform(u8),
}

/// One step of a program. Tensors are numbered through the inputs, the updated tensors and the outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Instruction {
    /// Converts the element of `tensor` into the register `to`.
    Load { to: u8, tensor: u8 },
    /// Puts the element's value of a [`Coordinate`] into `to`.
    Coordinate { to: u8, coordinate: u8 },
    /// Puts into `to` the random number in [0, 1) whose index in the Philox stream is that coordinate.
    Random { to: u8, coordinate: u8 },
    /// `to = opcode(sources)`. The sources that the opcode does not take repeat the first. `to` may be one of them.
    Compute { to: u8, opcode: Opcode, sources: [Source; 3] },
    /// Converts `from` into the element of `tensor`. All loads come before the first store.
    Store { tensor: u8, from: Source },
}

/// An affine function of an element's index, such as its position in logical order, or its column minus its row.
#[derive(Clone, Debug)]
pub struct Coordinate {
    /// What each dimension's index is multiplied by.
    pub strides: Vec<isize>,
    /// Its value at the first element.
    pub(crate) origin: Scalar,
}

/// One step of the computation on the host. Sources are earlier steps.
#[derive(Clone, Copy, Debug)]
pub(crate) enum HostStep {
    Scalar(Scalar),
    Compute(Opcode, [u8; 3]),
    /// Converts to the dtype and back.
    RoundTo(DType, u8),
}

/// What a scalar of the call must be.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Requirement {
    NonNegative,
    Positive,
    Fraction,
    Whole,
}

impl Requirement {
    fn holds(self, value: f64) -> bool {
        match self {
            Self::NonNegative => value >= 0.0,
            Self::Positive => value > 0.0,
            Self::Fraction => (0.0..1.0).contains(&value),
            Self::Whole => value.fract() == 0.0,
        }
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::NonNegative => "at least 0",
            Self::Positive => "positive",
            Self::Fraction => "at least 0 and below 1",
            Self::Whole => "a whole number, since the tensors hold integers",
        }
    }
}

/// What a `Map` computes for each element.
#[derive(Clone, Debug)]
pub struct Program {
    /// The type of the registers: f32, f64 or i64.
    pub dtype: DType,
    /// The steps, in order.
    pub instructions: Vec<Instruction>,
    /// How many registers they use.
    pub registers: usize,
    /// The coordinates that they name.
    pub coordinates: Vec<Coordinate>,
    pub(crate) host: Vec<HostStep>,
    /// The host step that gives each uniform.
    pub(crate) uniforms: Vec<u8>,
    pub(crate) checks: Vec<(Scalar, Requirement)>,
    /// The seed and the offset of the random numbers.
    pub(crate) stream: [Scalar; 2],
}

/// A [`Program`] with the scalars of one call.
#[derive(Clone, Copy)]
pub struct BoundProgram<'a> {
    /// The instructions.
    pub program: &'a Program,
    /// The value of each uniform.
    pub uniforms: [Number; MAX_UNIFORMS],
    /// The value of each coordinate at the first element.
    pub origins: [i64; MAX_COORDINATES],
    /// The stream of the random numbers.
    pub stream: philox::Stream,
    /// A scalar that is out of its range, with its value.
    pub(crate) refused: Option<(&'a (Scalar, Requirement), f64)>,
}

fn rounded(number: Number, dtype: DType) -> Number {
    match dtype {
        DType::Bool => Number::Bool(number.to_f64() != 0.0),
        _ if dtype.is_float() => Number::Float(
            with_element!(dtype, T => Element::to_f64(<T as Element>::from_f64(number.to_f64()))),
        ),
        _ => Number::Int(number.to_i64()),
    }
}

impl Program {
    /// How many uniforms there are.
    pub fn uniform_count(&self) -> usize {
        self.uniforms.len()
    }

    /// The program for the slice of its tensors that starts at `index` along `dim`. It is `None` if a coordinate's origin is not
    /// known before the call.
    pub fn starting_at(&self, dim: usize, index: usize) -> Option<Self> {
        let mut program = self.clone();
        for Coordinate { strides, origin } in &mut program.coordinates {
            let shift = strides[dim] as i64 * index as i64;
            origin.value = origin.position.is_none().then(|| Number::Int(origin.value.to_i64() + shift))?;
        }
        Some(program)
    }

    /// Runs the host's steps, in f64 or i64. `read` gives the value that a scalar has in this call.
    pub(crate) fn bind(&self, read: impl Fn(&Scalar) -> Number) -> BoundProgram<'_> {
        let mut values = [Number::Int(0); MAX_HOST_STEPS];
        for (index, &step) in self.host.iter().enumerate() {
            let value = |source: u8| values[usize::from(source)];
            values[index] = match step {
                HostStep::Scalar(scalar) => read(&scalar),
                HostStep::RoundTo(dtype, source) => rounded(value(source), dtype),
                HostStep::Compute(opcode, sources) if self.dtype.is_float() => {
                    Number::Float(opcode.of_floats(sources.map(|source| value(source).to_f64())))
                }
                HostStep::Compute(opcode, sources) => {
                    Number::Int(opcode.of_integers(sources.map(|source| value(source).to_i64())))
                }
            };
        }
        let uniform = |&step: &u8| rounded(values[usize::from(step)], self.dtype);
        let mut checked = self.checks.iter().map(|check| (check, read(&check.0).to_f64()));
        let [seed, offset] = self.stream.map(|scalar| read(&scalar).to_i64().cast_unsigned());
        BoundProgram {
            program: self,
            uniforms: std::array::from_fn(|index| self.uniforms.get(index).map_or(Number::Int(0), uniform)),
            origins: std::array::from_fn(|index| {
                self.coordinates.get(index).map_or(0, |coordinate| read(&coordinate.origin).to_i64())
            }),
            stream: philox::Stream { seed, offset },
            refused: checked.find(|&((_, requirement), value)| !requirement.holds(value)),
        }
    }
}
