//! The kernels and plans of each family of operators. A family has the same name in `polyop-ops` and in both back ends.

use std::collections::HashSet;

use polyop_handle::Result;
use polyop_ops::Registry;

use crate::{Gpu, Machine, Variant};

/// Registers plans as implementation 0 of the back end `G`. Those after `steps` are of cores that have no public name.
macro_rules! implement {
    ($($Op:ty => $Plan:ty),* $(; steps $($Step:ty => $StepPlan:ty),+)? $(,)?) => {
        pub(super) fn register<G: $crate::Gpu>(registry: &polyop_ops::Registry) -> polyop_handle::Result<()> {
            let implementation = polyop_ops::Implementation::new(0, G::LANGUAGE).that_only_launches().divided_by($crate::pieces::divide::<G>);
            $(registry.register::<$Op, $Plan>(G::DEVICE_TYPE, implementation)?;)*
            $($(registry.register_step::<$Step, $StepPlan>(G::DEVICE_TYPE, implementation)?;)+)?
            Ok(())
        }
    };
}

mod attention;
pub(crate) mod copy;
mod elementwise;
mod indexing;
mod lrn;
mod normalization;
mod pooling;
mod products;
mod quantized;
mod reduction;
mod resampling;
mod rnn;
mod softmax;

macro_rules! families {
    ($($family:ident),+) => {
        /// Adds every operator to the back end `G`, as its implementation 0.
        pub fn register<G: Gpu>(registry: &Registry) -> Result<()> {
            $($family::register::<G>(registry)?;)+
            Ok(())
        }

        /// Every variant that the shared plans can ask of `machine`, for tests to compile.
        pub fn variants(machine: &Machine) -> Vec<Variant> {
            let mut seen = HashSet::new();
            [$($family::variants(machine)),+].into_iter().flatten().filter(|variant| seen.insert(variant.clone())).collect()
        }
    };
}

families!(
    copy,
    normalization,
    pooling,
    elementwise,
    softmax,
    lrn,
    products,
    rnn,
    attention,
    indexing,
    reduction,
    resampling,
    quantized
);
