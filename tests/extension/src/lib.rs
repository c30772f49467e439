//! What another crate can add to polyop: an implementation, a core operator, and fronts.
#![forbid(unsafe_code)]

pub mod axpy;
pub mod fronts;
pub mod pairs;
