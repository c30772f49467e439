//! The four cores, as one forward call and one backward call.

use polyop_handle::{Config, Result};
use polyop_ops::{
    Context, Operator,
    normalization::{Backward, Forward},
    ops,
};

use super::{Plan, backward, forward};
use crate::{machine, simd};

macro_rules! operators {
    ($($Op:ident in $module:ident: $Call:ident, $kernels:ident;)*) => {$(
        impl Operator<ops::$Op> for Plan {
            fn make(problem: &mut ops::$module::Problem, config: &Config) -> Result<Self> {
                let isa = machine::isa(config)?;
                let dtype = simd::storage(isa, problem.input.dtype());
                Ok(Self::new(isa, dtype, &problem.arrange(dtype)?))
            }

            fn workspace_size_in_bytes(&self) -> usize {
                self.workspace_parts().iter().sum()
            }

            fn call(&self, operands: ops::$module::Operands<'_>, context: Context<'_>) -> Result<()> {
                simd::dispatch(self.isa, self.dtype, $kernels::Call(self, $Call::from(operands), context))
            }
        }
    )*};
}

operators! {
    NativeBatchNorm in native_batch_norm: Forward, forward;
    Normalization in normalization: Forward, forward;
    NativeBatchNormBackward in native_batch_norm_backward: Backward, backward;
    NormalizationBackward in normalization_backward: Backward, backward;
}
