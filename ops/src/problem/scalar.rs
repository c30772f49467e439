//! A number as Make sees it: placed, but with no value yet.

use crate::Number;

/// A number that is read at each call, such as an epsilon. Make can pass it on, but not see it.
#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    /// Where in the call it is, unless it is fixed.
    pub(crate) position: Option<usize>,
    /// Its index, if the call has a list of numbers there.
    pub(crate) item: usize,
    /// What the caller knows it as, unless a front chose it.
    pub(crate) name: Option<&'static str>,
    /// Its fixed value, or the one that the problem was written with.
    pub(crate) value: Number,
    /// What each iteration of a loop adds to a fixed one.
    pub(crate) advance: f64,
}

impl Scalar {
    /// A value that a front chooses once.
    pub fn fixed(value: f64) -> Self {
        Self::counting(value, 0.0)
    }

    /// Its value, if that is the same in every call.
    #[doc(hidden)]
    pub fn known(&self) -> Option<Number> {
        (self.position.is_none() && self.advance == 0.0).then_some(self.value)
    }

    /// A fixed number of any category.
    pub(crate) fn of(value: Number) -> Self {
        Self { value, ..Self::fixed(0.0) }
    }

    /// In a loop of `Planner::repeat`, `first` plus `step` for each iteration that has passed.
    pub(crate) fn counting(first: f64, step: f64) -> Self {
        Self { position: None, item: 0, name: None, value: Number::Float(first), advance: step }
    }
}
