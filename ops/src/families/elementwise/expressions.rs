//! How a front writes a formula for the `Map` core: `let x = map.read(input); map.write(out, x * x + 1.0);`

use std::{cell::RefCell, ops};

use polyop_handle::DType;

use crate::{
    Number, Operand, Scalar,
    program::{Coordinate, Opcode, Requirement},
};

/// A node of the expression graph. Sources are earlier nodes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Node {
    Scalar(Scalar),
    /// A scalar as the dtype holds it.
    RoundTo(DType, usize),
    Load(usize),
    Coordinate(usize),
    Random(usize),
    Compute(Opcode, [usize; 3]),
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub tensors: Vec<Operand>,
    /// Each written tensor, with the node of its value.
    pub stores: Vec<(usize, usize)>,
    pub coordinates: Vec<Coordinate>,
    pub checks: Vec<(Scalar, Requirement)>,
    pub stream: Option<[Scalar; 2]>,
}

/// The formulas of one pass, which [`Self::compile`] turns into a problem for `Map`.
pub struct Expressions {
    /// The type of the computation.
    pub(super) dtype: DType,
    pub(super) graph: RefCell<Graph>,
}

/// A value for each element.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    all: &'a Expressions,
    pub(super) node: usize,
}

impl Expressions {
    /// Computes as suits values of `dtype`: f64 as it is, integers in i64, and the other floats and bool in f32.
    pub fn new(dtype: DType) -> Self {
        let dtype = match dtype {
            DType::F64 => DType::F64,
            DType::F32 | DType::F16 | DType::BF16 | DType::Bool => DType::F32,
            _ => DType::I64,
        };
        Self { dtype, graph: RefCell::default() }
    }

    /// The type of the computation.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub(super) fn push(&self, node: Node) -> Expr<'_> {
        let nodes = &mut self.graph.borrow_mut().nodes;
        nodes.push(node);
        Expr { all: self, node: nodes.len() - 1 }
    }

    /// The index of a tensor. The same elements get one index, which is how a pass works in place.
    fn tensor(&self, operand: Operand) -> usize {
        let tensors = &mut self.graph.borrow_mut().tensors;
        tensors
            .iter()
            .position(|known| operand.is_present() && known.coincides_with(&operand))
            .unwrap_or_else(|| {
                tensors.push(operand);
                tensors.len() - 1
            })
    }

    /// The elements of a tensor, broadcast, or the number that was passed in its place.
    pub fn read(&self, operand: Operand) -> Expr<'_> {
        operand
            .as_number()
            .map_or_else(|| self.push(Node::Load(self.tensor(operand))), |number| self.scalar(number))
    }

    /// [`Self::read`], or `absent` if there is no tensor.
    pub fn read_or(&self, operand: Option<Operand>, absent: f64) -> Expr<'_> {
        operand.map_or_else(|| self.constant(absent), |operand| self.read(operand))
    }

    /// [`Self::read`], with a number rounded to `dtype`, as PyTorch does before it compares.
    pub(crate) fn read_as(&self, operand: Operand, dtype: DType) -> Expr<'_> {
        operand.as_number().map_or_else(|| self.read(operand), |number| self.scalar_as(number, dtype))
    }

    /// A scalar. Equal constants share a node, and so a uniform.
    pub fn scalar(&self, scalar: Scalar) -> Expr<'_> {
        let bits = |scalar: Scalar| match scalar.known() {
            Some(Number::Float(value)) => Some(value.to_bits()),
            _ => None,
        };
        let is_same = |node: &Node| matches!(*node, Node::Scalar(other) if bits(scalar).is_some() && bits(other) == bits(scalar));
        let found = self.graph.borrow().nodes.iter().position(is_same);
        found.map_or_else(|| self.push(Node::Scalar(scalar)), |node| Expr { all: self, node })
    }

    /// A scalar as `dtype` holds it.
    pub(crate) fn scalar_as(&self, scalar: Scalar, dtype: DType) -> Expr<'_> {
        self.push(Node::RoundTo(dtype, self.scalar(scalar).node))
    }

    /// A scalar for which a call fails, before it writes anything, unless it meets the requirement.
    pub(crate) fn checked(&self, scalar: Scalar, requirement: Requirement) -> Expr<'_> {
        self.graph.borrow_mut().checks.push((scalar, requirement));
        self.scalar(scalar)
    }

    /// A value that is the same in every call.
    pub fn constant(&self, value: f64) -> Expr<'_> {
        self.scalar(Scalar::fixed(value))
    }

    fn add_coordinate(&self, origin: Scalar, strides: &[isize]) -> usize {
        let coordinates = &mut self.graph.borrow_mut().coordinates;
        coordinates.push(Coordinate { strides: strides.to_vec(), origin });
        coordinates.len() - 1
    }

    /// `origin` plus the sum of an element's indices times `strides`.
    pub(crate) fn coordinate(&self, origin: Scalar, strides: &[isize]) -> Expr<'_> {
        self.push(Node::Coordinate(self.add_coordinate(origin, strides)))
    }

    /// The random number in [0, 1) at that coordinate, in the stream that a seed and an offset name.
    pub(crate) fn random(&self, stream: [Scalar; 2], origin: Scalar, strides: &[isize]) -> Expr<'_> {
        self.graph.borrow_mut().stream = Some(stream);
        self.push(Node::Random(self.add_coordinate(origin, strides)))
    }

    /// Converts `value` into `out`, as `copy` would.
    pub fn write(&self, out: Operand, value: Expr<'_>) {
        let tensor = self.tensor(out);
        self.graph.borrow_mut().stores.push((tensor, value.node));
    }
}

/// An expression or a constant.
pub trait Term<'a> {
    /// It as a node of `all`.
    fn within(self, all: &'a Expressions) -> Expr<'a>;
}

impl<'a> Term<'a> for Expr<'a> {
    fn within(self, _: &'a Expressions) -> Self {
        self
    }
}

impl<'a> Term<'a> for f64 {
    fn within(self, all: &'a Expressions) -> Expr<'a> {
        all.constant(self)
    }
}

macro_rules! functions {
    ($($unary:ident: $Unary:ident),+; $($binary:ident: $Binary:ident),+) => {
        $(#[doc = concat!("[`Opcode::", stringify!($Unary), "`] of this.")] pub fn $unary(self) -> Self {
            self.apply(Opcode::$Unary, self)
        })+
        $(#[doc = concat!("[`Opcode::", stringify!($Binary), "`] of this and `other`.")] pub fn $binary(self, other: impl Term<'a>) -> Self {
            self.apply(Opcode::$Binary, other)
        })+
    };
}

impl<'a> Expr<'a> {
    fn is_constant(self, value: f64) -> bool {
        let node = self.all.graph.borrow().nodes[self.node];
        matches!(node, Node::Scalar(Scalar { position: None, advance: 0.0, value: own, .. }) if own == Number::Float(value))
    }

    fn apply(self, opcode: Opcode, other: impl Term<'a>) -> Self {
        let other = other.within(self.all);
        match opcode {
            // A weight that was left out costs nothing.
            Opcode::Mul if other.is_constant(1.0) => self,
            Opcode::Mul if self.is_constant(1.0) => other,
            _ => self.all.push(Node::Compute(opcode, [self.node, other.node, self.node])),
        }
    }

    functions! {
        abs: Abs, sqrt: Sqrt, floor: Floor, round: Round, exp: Exp, expm1: Expm1, log: Log, log1p: Log1p, sigmoid: Sigmoid,
        erf: Erf, sin: Sin, cos: Cos;
        max: Max, min: Min, pow: Pow, eq: Equal, ne: NotEqual, lt: Less, le: LessEqual
    }

    /// 1 where this is greater than `other`, and 0 elsewhere.
    pub fn gt(self, other: impl Term<'a>) -> Self {
        other.within(self.all).lt(self)
    }

    /// 1 where this is at least `other`, and 0 elsewhere.
    pub fn ge(self, other: impl Term<'a>) -> Self {
        other.within(self.all).le(self)
    }

    /// `then` where this is not 0, and `otherwise` elsewhere.
    pub fn select(self, then: impl Term<'a>, otherwise: impl Term<'a>) -> Self {
        self.all.push(Node::Compute(
            Opcode::Select,
            [self.node, then.within(self.all).node, otherwise.within(self.all).node],
        ))
    }
}

macro_rules! operators {
    ($($Trait:ident::$method:ident),+) => {$(
        impl<'a, T: Term<'a>> ops::$Trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(Opcode::$Trait, other)
            }
        }

        impl<'a> ops::$Trait<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                other.all.constant(self).apply(Opcode::$Trait, other)
            }
        }
    )+};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl ops::Neg for Expr<'_> {
    type Output = Self;

    /// A product, since `0 − x` would not give −0 for 0.
    fn neg(self) -> Self {
        self * -1.0
    }
}
