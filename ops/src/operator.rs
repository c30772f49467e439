//! What an implementation owes, and how it is stored with its types erased.

use std::marker::PhantomData;

use polyop_handle::{Config, Device, Error, Result, Stream, ViewMut, check_room};

use crate::{Argument, Core, Scalar, Schema, plan::Frame};

/// One implementation of the core `T`, made for one problem. It holds no scratch memory, so threads share it.
pub trait Operator<T: Core>: Sized + Send + Sync + 'static {
    /// Plans for `problem`, which is valid and writes at least one element, or declines it with an error of kind
    /// `Unsupported` that says why.
    ///
    /// For a layout or dtype that the kernel does not take, call [`Operand::require`](crate::Operand::require).
    /// Every operand is aligned, except in `copy`.
    fn make(problem: &mut T::Problem, config: &Config) -> Result<Self>;

    /// The scratch memory that each call needs.
    fn workspace_size_in_bytes(&self) -> usize {
        0
    }

    /// The memory that this value keeps on the heap, which the cache counts.
    fn heap_size_in_bytes(&self) -> usize {
        0
    }

    /// Runs on tensors that are as the problem described or required them.
    fn call(&self, operands: T::Operands<'_>, context: Context<'_>) -> Result<()>;
}

/// Where one call of an [`Operator`] runs.
#[non_exhaustive]
pub struct Context<'a> {
    /// The caller's stream, or `None` for the device's default.
    pub stream: Option<&'a dyn Stream>,
    /// Contiguous `u8` scratch memory of the size asked for, aligned to 256 bytes, with any contents.
    pub workspace: ViewMut<'a>,
}

/// The index and name under which an [`Operator`] is registered.
#[derive(Clone, Copy, Debug)]
pub struct Implementation {
    index: u32,
    name: &'static str,
    automatic: bool,
    pub(crate) only_launches: bool,
    pub(crate) divide: Option<Divide>,
}

/// What becomes of a core's call on a device whose kernels can address only so many bytes of each tensor.
#[doc(hidden)]
pub enum Division {
    /// It goes to the kernel as it is.
    Whole,
    /// These calls of the same core take its place, in order. Each may be divided again.
    Pieces(Vec<Vec<Argument>>),
    /// Each operand that spans more than so many bytes is staged as a dense tensor, which is smaller.
    StagedAbove(usize),
}

type Divide = fn(&Schema, &[Argument], Device) -> Result<Division>;

impl PartialEq for Implementation {
    fn eq(&self, other: &Self) -> bool {
        (self.index, self.name, self.automatic) == (other.index, other.name, other.automatic)
    }
}

impl Eq for Implementation {}

impl Implementation {
    pub(crate) const REFERENCE: Self = Self::new(Config::REFERENCE, "reference").on_request_only();

    /// Make tries the highest index first and takes the first that accepts. Index 0 must accept every valid problem.
    pub const fn new(index: u32, name: &'static str) -> Self {
        Self { index, name, automatic: true, only_launches: false, divide: None }
    }

    /// Promises that a call gives the device no other work than launches through its back end, which may therefore hold them back and
    /// submit a whole graph's at once.
    #[doc(hidden)]
    #[must_use]
    pub const fn that_only_launches(self) -> Self {
        Self { only_launches: true, ..self }
    }

    /// Has Make ask `divide` about each call first. That counts only for index 0.
    #[doc(hidden)]
    #[must_use]
    pub const fn divided_by(self, divide: Divide) -> Self {
        Self { divide: Some(divide), ..self }
    }

    /// Chosen only when a [`Config`] names its index.
    #[must_use]
    pub const fn on_request_only(self) -> Self {
        Self { automatic: false, ..self }
    }

    /// Its index, which is stable for its operator and device type.
    pub const fn index(&self) -> u32 {
        self.index
    }

    /// A word for people.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Whether Make may choose it unasked.
    pub const fn is_automatic(&self) -> bool {
        self.automatic
    }
}

/// An [`Operator`] of any core.
pub(crate) trait Kernel: Send + Sync {
    fn workspace_size_in_bytes(&self) -> usize;

    fn size_in_bytes(&self) -> usize;

    /// # Safety
    /// `arguments` must be those of this kernel's step in the plan that `frame` runs.
    unsafe fn call(&self, arguments: &[Argument], frame: &Frame<'_>, context: Context<'_>) -> Result<()>;

    /// The check with which `call` starts.
    ///
    /// # Safety
    /// As for `call`.
    unsafe fn check_scalars(&self, arguments: &[Argument], frame: &Frame<'_>) -> Result<()>;
}

/// [`Operator::make`] of any core. The arguments come back with the implementation's requirements on them.
pub(crate) type Make = fn(Vec<Argument>, &Config) -> Result<(Box<dyn Kernel>, Vec<Argument>)>;

pub(crate) fn make<T: Core, O: Operator<T>>(
    arguments: Vec<Argument>,
    config: &Config,
) -> Result<(Box<dyn Kernel>, Vec<Argument>)> {
    let mut problem = T::typed(arguments);
    let operator = O::make(&mut problem, config)?;
    Ok((Box::new(Typed(operator, PhantomData::<fn(T)>)), T::erased(problem)))
}

struct Typed<T, O>(O, PhantomData<fn(T)>);

impl<T: Core, O: Operator<T>> Kernel for Typed<T, O> {
    fn workspace_size_in_bytes(&self) -> usize {
        self.0.workspace_size_in_bytes()
    }

    fn size_in_bytes(&self) -> usize {
        size_of::<O>() + self.0.heap_size_in_bytes()
    }

    unsafe fn call(&self, arguments: &[Argument], frame: &Frame<'_>, context: Context<'_>) -> Result<()> {
        // SAFETY: the step was planned for `T`'s schema, and its operands are bound here alone.
        let operands = unsafe { T::bound(arguments, frame) };
        T::check_scalars(&operands).map_err(|error| as_passed(error, T::schema(), arguments))?;
        self.0.call(operands, context)
    }

    unsafe fn check_scalars(&self, arguments: &[Argument], frame: &Frame<'_>) -> Result<()> {
        // SAFETY: as in `call`.
        let operands = unsafe { T::bound(arguments, frame) };
        T::check_scalars(&operands).map_err(|error| as_passed(error, T::schema(), arguments))
    }
}

/// A core's error about a scalar, with the name under which a front's caller passed that.
#[cold]
fn as_passed(error: Error, core: &Schema, arguments: &[Argument]) -> Error {
    match core.parameters().iter().zip(arguments).find(|(parameter, _)| parameter.name() == error.argument())
    {
        Some((_, &Argument::Scalar(Scalar { name: Some(name), .. }))) => error.about(name),
        _ => error,
    }
}

/// [`Core::reference`] as an implementation.
pub(crate) struct Reference<T: Core> {
    problem: T::Problem,
    /// Those of all its tensors.
    elements: usize,
}

/// Room for so many copies of its tensors in f64 lets a reference allocate freely.
const COPIES: usize = 4;

impl<T: Core> Operator<T> for Reference<T> {
    fn make(problem: &mut T::Problem, _: &Config) -> Result<Self> {
        let arguments = T::erased(problem.clone());
        let lens = arguments.iter().flat_map(Argument::operands).map(|it| it.len());
        Ok(Self { problem: problem.clone(), elements: lens.fold(0, usize::saturating_add) })
    }

    fn call(&self, operands: T::Operands<'_>, _: Context<'_>) -> Result<()> {
        check_room(self.elements, COPIES)?;
        T::reference(&self.problem, operands)
    }
}
