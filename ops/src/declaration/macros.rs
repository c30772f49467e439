//! The declaration macros.

/// Declares an operator: a type that implements [`Op`](crate::Op), and beside it a module with the operator's
/// `Args`, `Problem`, `Operands`, `Outputs` and `Recorded`.
///
/// ```
/// use polyop::{Result, extend::*, ops::Copy};
///
/// operator! {
///     /// What it computes. The module's name is the operator's, and `Core` may stand for `Front`.
///     pub struct Keep: Front in keep {
///         /// Each parameter is documented. `as` gives it another name outside Rust.
///         input as "self": Input,
///         /// It is required unless it is an `Option` or has a default.
///         is_wanted: bool = true,
///     } -> {
///         /// Results follow the arrow.
///         out: Output,
///     }
/// }
///
/// impl Front for Keep {
///     type Core = Copy;
///
///     fn lower(it: &mut keep::Problem, planner: &mut Planner<'_>) -> Result<()> {
///         ensure!(it.is_wanted, "is_wanted", "is false");
///         it.out.expect_like(&it.input)?;
///         planner.call::<Copy>(Copy::problem(it.input).out(it.out))
///     }
/// }
/// # fn main() {}
/// ```
///
/// The kinds are those of [`kinds`](crate::kinds). `Keep::args(…)` takes the required arguments in order; the
/// others, and the results, have a method each. `Keep::problem(…)` is the same for a front that calls it. The
/// operator's meaning is its implementation of [`Core`](crate::Core) or [`Front`](crate::Front).
#[macro_export]
macro_rules! operator {
    (
        $(#[doc = $doc:expr])+
        pub struct $Op:ident: $Role:ident in $module:ident { $($arguments:tt)* } -> {
            $($(#[doc = $result_doc:literal])+ $result:ident: $Result:ident $(<$Inner:ident>)?,)*
        }
    ) => {
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug)]
        pub struct $Op;

        #[doc = concat!("The arguments of [`", stringify!($Op), "`](struct@", stringify!($Op), "), at each stage.")]
        #[allow(clippy::module_inception, clippy::too_many_arguments, unused_imports)]
        pub mod $module {
            use super::*;
            use $crate::{Argument, Pass, Value, kinds::*, plumbing::{Frame, Kind, Returned}};

            /// What the returning form gives back.
            #[derive(Debug)]
            #[non_exhaustive]
            pub struct Outputs {
                $($(#[doc = $result_doc])+ pub $result: <$Result $(<$Inner>)? as Returned>::Tensors,)*
            }

            /// What a graph gives back when it records a call.
            #[derive(Debug)]
            #[non_exhaustive]
            pub struct Recorded {
                $($(#[doc = $result_doc])+ pub $result: <$Result $(<$Inner>)? as Returned>::Placeholders,)*
            }

            $crate::operator!(@stages $Op $Role $module [$($doc)+] [$($result: $Result $(<$Inner>)?,)*]
                $($arguments)* $($(#[doc = $result_doc])+ $result: $Result $(<$Inner>)?,)*);
            $crate::operator!(@builder $Op [] $($arguments)*);
            $($crate::operator!(@setter $(#[doc = $result_doc])+ $result $Result $($Inner)?);)*
        }
    };

    // The structs and the schema, from arguments and results alike.
    (@stages $Op:ident $Role:ident $module:ident [$($op_doc:expr)+] [$($result:ident: $Result:ty,)*] $(
        $(#[doc = $doc:literal])+
        $field:ident $(as $name:literal)?: $Kind:ident $(<$Inner:ident>)? $(| $Or:ident)? $(=> $over:ident)? $(= $default:expr)?,
    )*) => {
        #[allow(non_camel_case_types)]
        enum Position { $($field,)* Count }

        /// The tensors, attributes and scalars of one call.
        #[derive(Debug)]
        #[must_use]
        pub struct Args<'a>([Value<'a>; Position::Count as usize]);

        /// A call without its addresses, as Make sees it.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Problem { $($(#[doc = $doc])+ pub $field: <$Kind $(<$Inner>)? as Kind>::Planned,)* }

        /// What a kernel receives at each call.
        #[non_exhaustive]
        pub struct Operands<'a> { $($(#[doc = $doc])+ pub $field: <$Kind $(<$Inner>)? as Kind>::Bound<'a>,)* }

        impl Problem {$(
            $(#[doc = $doc])+
            #[must_use]
            pub fn $field(self, $field: impl Into<<$Kind $(<$Inner>)? as Kind>::Planned>) -> Self {
                #[allow(clippy::needless_update, reason = "there may be no other field")]
                Self { $field: $field.into(), ..self }
            }
        )*}

        impl Args<'_> {
            #[inline]
            fn defaults() -> Self {
                Self([$($crate::operator!(@default $Kind $($default)?)),*])
            }
        }

        impl<'a> $crate::OpArgs<'a> for Args<'a> {
            type Op = super::$Op;
        }

        // SAFETY: the implementation below is made from this one declaration.
        unsafe impl $crate::plumbing::Declared<super::$Op> for super::$Op {}

        impl $crate::Op for super::$Op {
            const NAME: &'static str = $crate::plumbing::without_raw_prefix(stringify!($module));
            type Args<'a> = Args<'a>;
            type Problem = Problem;
            type Operands<'a> = Operands<'a>;
            type Outputs = Outputs;
            type Recorded = Recorded;
            type Seal = Self;

            #[inline]
            fn schema() -> &'static $crate::Schema {
                static PARAMETERS: &[$crate::Parameter] = &[$($crate::Parameter {
                    names: &[$($name,)? stringify!($field)],
                    doc: concat!($($doc),+),
                    ty: <$Kind $(<$Inner>)? as Kind>::TYPE,
                    optional: <$Kind $(<$Inner>)? as Kind>::OPTIONAL,
                    takes_numbers: false $(|| matches!(<$Or as Kind>::TYPE, $crate::Type::Number))?,
                    shapes_activation: false $(|| matches!(<$Or as Kind>::TYPE, $crate::Type::Scalar))?,
                    default: || $crate::operator!(@default $Kind $($default)?),
                    overwritten_by: &[$(Position::$over as usize)?],
                }),*];
                const DOC: &str = concat!($($op_doc, "\n"),+);
                const ROLE: $crate::plumbing::Role = $crate::operator!(@role $Role $Op);
                // SAFETY: the parameters and the role are those of this one declaration.
                static SCHEMA: $crate::Schema = unsafe { $crate::Schema::new(<super::$Op as $crate::Op>::NAME, module_path!(), DOC, PARAMETERS, ROLE) };
                &SCHEMA
            }

            #[inline]
            fn values<'b, 'a>(args: &'b mut Self::Args<'a>) -> &'b mut [Value<'a>] {
                &mut args.0
            }

            fn typed(mut all: Vec<Argument>) -> Problem {
                Problem { $($field: <$Kind $(<$Inner>)?>::typed(std::mem::take(&mut all[Position::$field as usize]))),* }
            }

            fn erased(problem: Problem) -> Vec<Argument> {
                vec![$(<$Kind $(<$Inner>)?>::erased(problem.$field)),*]
            }

            #[inline]
            unsafe fn bound<'a>(all: &'a [Argument], frame: &'a Frame<'a>) -> Operands<'a> {
                // SAFETY: the caller's promise covers each argument, and each is bound once.
                unsafe { Operands { $($field: <$Kind $(<$Inner>)?>::bound(&all[Position::$field as usize], frame)),* } }
            }

            #[allow(unused_mut, unused_variables, reason = "there may be no result")]
            fn outputs(mut all: Vec<Vec<$crate::plumbing::Tensor>>) -> Outputs {
                Outputs { $($result: <$Result>::returned(std::mem::take(&mut all[Position::$result as usize]))),* }
            }

            #[inline]
            #[allow(unused_mut, unused_variables, reason = "there may be no result")]
            fn recorded(mut all: Vec<Vec<$crate::Placeholder>>) -> Recorded {
                Recorded { $($result: <$Result>::recorded(std::mem::take(&mut all[Position::$result as usize]))),* }
            }
        }
    };

    (@role Core $Op:ident) => { $crate::plumbing::Role::core::<super::$Op>() };
    (@role Front $Op:ident) => { $crate::plumbing::Role::front::<super::$Op>() };

    (@default $Kind:ident) => { Value::None };
    (@default $Kind:ident $default:expr) => { Pass::<$Kind>::into_value($default) };

    // Takes the arguments one by one: an optional one gets a method, and a required one joins `args`.
    (@builder $Op:ident $required:tt $(#[$doc:meta])+ $field:ident: Option<$Kind:ident> $(| $Or:ident)?, $($rest:tt)*) => {
        $crate::operator!(@setter $(#[$doc])+ $field $Kind);
        $crate::operator!(@builder $Op $required $($rest)*);
    };
    (@builder $Op:ident $required:tt $(#[$doc:meta])+ $field:ident: $Kind:ident $(| $Or:ident)? = $default:expr, $($rest:tt)*) => {
        $crate::operator!(@setter $(#[$doc])+ $field $Kind);
        $crate::operator!(@builder $Op $required $($rest)*);
    };
    (@builder $Op:ident [$($required:tt)*] $(#[$doc:meta])+
        $field:ident $(as $name:literal)?: $Kind:ident $(<$Inner:ident>)? $(| $Or:ident)? $(=> $over:ident)?, $($rest:tt)*
    ) => {
        $crate::operator!(@builder $Op [$($required)* $field: $Kind $(<$Inner>)?,] $($rest)*);
    };
    (@builder $Op:ident [$($field:ident: $Kind:ty,)*]) => {
        impl super::$Op {
            /// The required arguments of a call. The others, and the results, are set by methods of the value.
            #[inline]
            pub fn args<'a>($($field: impl Pass<'a, $Kind>),*) -> Args<'a> {
                let mut args = Args::defaults();
                $(args.0[Position::$field as usize] = $field.into_value();)*
                args
            }

            /// The same for a front, to pass to its planner.
            pub fn problem($($field: <$Kind as Kind>::Planned),*) -> Problem {
                let mut all = $crate::plumbing::left_out(<Self as $crate::Op>::schema());
                $(all[Position::$field as usize] = <$Kind>::erased($field);)*
                <Self as $crate::Op>::typed(all)
            }
        }
    };

    (@setter $(#[$doc:meta])+ $field:ident Option $Kind:ident) => {
        $crate::operator!(@setter $(#[$doc])+ $field $Kind);
    };
    (@setter $(#[$doc:meta])+ $field:ident $Kind:ident $($Inner:ident)?) => {
        impl<'a> Args<'a> {
            $(#[$doc])+
            #[inline]
            pub fn $field(mut self, $field: impl Pass<'a, $Kind $(<$Inner>)?>) -> Self {
                self.0[Position::$field as usize] = $field.into_value();
                self
            }
        }
    };
}
