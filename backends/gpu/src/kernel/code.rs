//! Enums that kernels know as numbers. Each value becomes a constant such as `ACTIVATION_RELU` in the generated source.

use polyop_handle::DType;
use polyop_ops::{
    Choice, activation::Function, elementwise::BinaryAlgorithm, program::Opcode, quantized::QuantFormat,
    reduction::Reducer, resampling::Interpolation, rnn::RnnCell,
};

/// The values of an enum, in the order of their codes.
#[derive(Clone, Copy, Debug)]
pub struct Codes {
    /// What the name of each constant starts with.
    pub prefix: &'static str,
    /// The name of each value.
    pub names: fn() -> Vec<&'static str>,
}

impl Codes {
    /// The name of the constant for each code.
    pub fn constants(&self) -> Vec<String> {
        (self.names)().iter().map(|name| format!("{}_{}", self.prefix, name.to_uppercase())).collect()
    }
}

/// An enum or a flag that can be a kernel's compile-time option.
pub trait Code: Copy {
    /// The constants that stand for the values. A flag has none.
    const CODES: Option<Codes>;

    /// The value's number.
    fn code(self) -> usize;
}

impl Code for bool {
    const CODES: Option<Codes> = None;

    fn code(self) -> usize {
        self.into()
    }
}

/// Implements [`Code`] for an enum that lists its values in `ALL`, given the constants' prefix and a value's name.
macro_rules! coded {
    ($($Enum:ty: $prefix:literal, $name:expr;)+) => {$(
        impl Code for $Enum {
            const CODES: Option<Codes> =
                Some(Codes { prefix: $prefix, names: || <$Enum>::ALL.iter().copied().map($name).collect() });

            fn code(self) -> usize {
                <$Enum>::ALL.iter().position(|&value| value == self).expect("every value is listed")
            }
        }
    )+};
}

coded! {
    DType: "DTYPE", DType::name;
    Function: "ACTIVATION", |function: Function| function.signature().0;
    BinaryAlgorithm: "BINARY", Choice::name;
    RnnCell: "CELL", Choice::name;
    Opcode: "OPCODE", Choice::name;
    QuantFormat: "FORMAT", Choice::name;
    Reducer: "REDUCER", Choice::name;
    Interpolation: "INTERPOLATION", Choice::name;
}
