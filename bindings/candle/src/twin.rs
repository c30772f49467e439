//! What the twins have in common: each wraps candle's own module, which keeps the weights and reads them from a `VarBuilder`.

/// Declares the twin of `candle_nn::$Name`, with these further fields. It dereferences to the original, for its accessors.
macro_rules! twin {
    ($Name:ident $(, $field:ident: $Field:ty)*) => {
        #[doc = concat!("[`candle_nn::", stringify!($Name), "`] on polyop's kernels.")]
        #[derive(Clone, Debug)]
        pub struct $Name {
            original: candle_nn::$Name,
            $($field: $Field,)*
        }

        impl std::ops::Deref for $Name {
            type Target = candle_nn::$Name;

            fn deref(&self) -> &Self::Target {
                &self.original
            }
        }
    };
}
pub(crate) use twin;

/// Declares functions that call those of the same name in candle-nn, and wrap the module that they give.
macro_rules! constructors {
    ($Name:ident: $($function:ident($($argument:ident: $Type:ty),*);)+) => {$(
        #[doc = concat!("As [`candle_nn::", stringify!($function), "()`].")]
        pub fn $function($($argument: $Type,)* vb: candle_nn::VarBuilder) -> candle_core::Result<$Name> {
            candle_nn::$function($($argument,)* vb).map($Name::wrap)
        }
    )+};
}
pub(crate) use constructors;
