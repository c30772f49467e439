//! Ways of mapping threads to data that several families share.

pub(crate) mod dims;
pub(crate) mod numbers;
pub(crate) mod per_element;
pub(crate) mod row_windows;
pub(crate) mod segments;
pub(crate) mod table_parts;
mod teams;

pub use teams::Teams;
pub(crate) mod workspace;
