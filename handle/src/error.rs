//! The one error type.

use std::fmt::Display;

/// The result of anything in polyop that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request makes no sense, on any device.
    Invalid,
    /// The request is valid, but the chosen device or implementation does not serve it.
    Unsupported,
    /// An index read from a tensor is out of range. Outputs may be partly written.
    IndexOutOfRange,
    /// Memory could not be had, or the caller's workspace is too small. If it was a thread's scratch memory, outputs
    /// may be partly written.
    OutOfMemory,
    /// A GPU or its driver failed. Work runs later than its call, so the fault may be an earlier call's.
    Device,
}

/// A refusal. It reads `operator: argument what is wrong with it`, and in a graph `node 3, operator: …`.
///
/// Unless its [`ErrorKind`] says otherwise, the call that returned it has written nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{} {}", .0.place(), .0.argument, .0.complaint)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    node: Option<usize>,
    operator: Option<&'static str>,
    argument: String,
    complaint: String,
}

impl Details {
    /// The start of the message, which says where the error arose.
    fn place(&self) -> String {
        let node = self.node.map(|node| format!("node {node}, ")).unwrap_or_default();
        self.operator.map(|operator| format!("{node}{operator}: ")).unwrap_or_default()
    }
}

impl Error {
    /// An error about `argument`, which is the subject of the sentence that `complaint` completes.
    #[cold]
    pub fn new(kind: ErrorKind, argument: &str, complaint: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            node: None,
            operator: None,
            argument: argument.into(),
            complaint: complaint.to_string(),
        }))
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(argument: &str, complaint: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, argument, complaint)
    }

    /// An error of kind [`ErrorKind::Unsupported`].
    pub fn unsupported(argument: &str, complaint: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, argument, complaint)
    }

    /// The error for `bytes` that an allocator refused.
    #[doc(hidden)]
    pub fn out_of_memory(bytes: usize) -> Self {
        Self::new(ErrorKind::OutOfMemory, "memory", format_args!("for {bytes} bytes can't be had"))
    }

    /// Names the operator that was called.
    #[must_use]
    pub fn in_operator(mut self, operator: &'static str) -> Self {
        self.0.operator = Some(operator);
        self
    }

    /// Names the node of a graph, and its operator.
    #[doc(hidden)]
    #[must_use]
    pub fn in_node(mut self, node: usize, operator: &'static str) -> Self {
        self.0.node = Some(node);
        self.in_operator(operator)
    }

    /// With another name for the argument at fault.
    #[doc(hidden)]
    #[must_use]
    pub fn about(mut self, argument: &str) -> Self {
        self.0.argument = argument.into();
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operator that was called, if one was.
    pub fn operator(&self) -> Option<&'static str> {
        self.0.operator
    }

    /// In a graph, the number of the recorded call at fault, counted from 0.
    pub fn node(&self) -> Option<usize> {
        self.0.node
    }

    /// The argument or setting at fault.
    pub fn argument(&self) -> &str {
        &self.0.argument
    }
}

/// Returns an [`ErrorKind::Invalid`] error about an argument unless a condition holds.
///
/// ```
/// # use polyop_handle::{Result, ensure};
/// fn check(groups: usize) -> Result<()> {
///     ensure!(groups > 0, "groups", "is {groups}, but must be positive");
///     Ok(())
/// }
/// assert_eq!(check(0).unwrap_err().to_string(), "groups is 0, but must be positive");
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $argument:expr, $($complaint:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid($argument, format_args!($($complaint)+)).into());
        }
    };
}
