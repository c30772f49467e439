//! One declaration for each operator, and what comes of it: typed arguments and a run-time schema.

mod attribute;
mod catalog;
pub mod kinds;
mod macros;
mod number;
mod placeholder;
mod schema;
mod value;

pub(crate) use attribute::choice;
pub use attribute::{Attribute, Choice, Ints};
pub(crate) use catalog::{Listed, built_in, family, listed, symmetric_padding};
pub use number::Number;
pub use placeholder::{Placeholder, PlaceholderId};
use polyop_handle::{Result, Tensor};
pub use schema::{Access, Parameter, Role, Schema, Type, without_raw_prefix};
pub use value::{Pass, Passed, Value};

use crate::{Argument, Planner, plan::Frame};

/// An operator. Only [`operator!`](crate::operator!) implements this; its meaning comes from [`Core`] or [`Front`].
pub trait Op: Sized + 'static {
    /// The name in Python, on the command line and in messages.
    const NAME: &'static str;

    /// What a caller passes: borrowed tensors, attributes and scalars.
    type Args<'a>;

    /// What Make sees: the same without addresses.
    type Problem: Clone + Send + Sync;

    /// What a kernel receives at each call.
    type Operands<'a>;

    /// What the returning form gives back.
    type Outputs;

    /// What a graph gives back when it records a call: a placeholder for each result.
    type Recorded;

    /// The names, types and defaults of the arguments, for use at run time.
    fn schema() -> &'static Schema;

    #[doc(hidden)]
    type Seal: Declared<Self>;

    #[doc(hidden)]
    fn values<'b, 'a>(args: &'b mut Self::Args<'a>) -> &'b mut [Value<'a>];

    #[doc(hidden)]
    fn typed(arguments: Vec<Argument>) -> Self::Problem;

    #[doc(hidden)]
    fn erased(problem: Self::Problem) -> Vec<Argument>;

    /// # Safety
    /// As for [`Kind::bound`](kinds::Kind::bound), for each argument.
    #[doc(hidden)]
    unsafe fn bound<'a>(arguments: &'a [Argument], frame: &'a Frame<'a>) -> Self::Operands<'a>;

    #[doc(hidden)]
    fn outputs(results: Vec<Vec<Tensor>>) -> Self::Outputs;

    #[doc(hidden)]
    fn recorded(results: Vec<Vec<Placeholder>>) -> Self::Recorded;
}

/// The arguments of the operator `Op`.
#[doc(hidden)]
pub trait OpArgs<'a>: Sized {
    type Op: Op<Args<'a> = Self>;
}

/// Keeps safe code from implementing [`Op`] by hand.
///
/// # Safety
/// All items of `T`'s implementation of [`Op`] must come from one declaration. The planner decides from the schema which tensors
/// may be written, and `bound` then lends them mutably.
#[doc(hidden)]
pub unsafe trait Declared<T> {}

/// A problem that has passed [`Core::check`]. Only the planner makes one, so no kernel is reached without that check.
#[doc(hidden)]
pub struct Checked<T: Op>(pub(crate) T::Problem);

/// The meaning of an operator that back ends have kernels for.
pub trait Core: Op {
    /// Validates the arguments, and says what each result must be with [`Operand::expect`](crate::Operand::expect).
    /// Implementations see only problems that pass.
    fn check(problem: &mut Self::Problem) -> Result<()>;

    /// Validates the scalars of a call, which Make can't see. It runs before anything is written.
    #[inline]
    fn check_scalars(_operands: &Self::Operands<'_>) -> Result<()> {
        Ok(())
    }

    /// The definition: plain code in f64, on CPU tensors of any layout.
    fn reference(problem: &Self::Problem, operands: Self::Operands<'_>) -> Result<()>;

    /// Adds the kernel's calls for a checked problem to a plan.
    #[doc(hidden)]
    fn schedule(Checked(problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        planner.kernel::<Self>(problem)
    }
}

/// The meaning of an operator that is made of others, and so costs a back end nothing.
pub trait Front: Op {
    /// The core whose implementation indices are this front's.
    type Core: Core;

    /// Validates the arguments and says what each result must be, as [`Core::check`] does. Then tells `planner`
    /// which operators to call on them.
    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()>;
}
