//! The one implementation of all seven cores: it selects the algorithms at Make, and runs them at each call.

use polyop_handle::{Config, Element, Error, Isa, Result, Stream, Tensor, View};
use polyop_ops::{
    Activation, Context, Operator,
    ops::Conv,
    products::{
        AsProducts, PerRole, Role, ScaledConv, ScaledConvOperands, ScaledConvProblem, TensorId, Tensors,
    },
};

use super::{
    algorithms::{Algorithm, AnyAlgorithm},
    call::ProductCall,
    prepack::PackedIn,
    prologue::{Prologue, Scaling},
    select::{Selection, Step, WinogradUse},
    tuning::TASK_CYCLES,
};
use crate::{
    gemm::{
        GemmEpilogue,
        operand::{GemmTensors, Input, Output},
    },
    machine,
    simd::{self, SimdKernel, Store, Vector},
    threads::Team,
};

/// With `WINOGRAD`, it declines a problem unless Winograd's convolution computes at least one of its products.
pub(super) struct ProductsKernel<const WINOGRAD: bool>(Plan);

struct Plan {
    isa: Isa,
    selection: Selection,
    activation: Activation,
    store: Store,
}

impl<Op: AsProducts, const WINOGRAD: bool> Operator<Op> for ProductsKernel<WINOGRAD> {
    fn make(problem: &mut Op::Problem, config: &Config) -> Result<Self> {
        if WINOGRAD && !config.allows_winograd() {
            return Err(Error::unsupported("Winograd", "is forbidden by the config"));
        }
        let winograd = match config.implementation() {
            _ if !WINOGRAD => WinogradUse::Never,
            Some(_) => WinogradUse::Always,
            None => WinogradUse::WhereItWins { spare_bytes: config.spare_workspace() },
        };
        let isa = machine::isa(config)?;
        let lower = |problem: &mut Op::Problem, as_nhwc: &[TensorId]| {
            Op::products(problem, |id, operand| {
                if as_nhwc.contains(&id) {
                    operand.require_layout(operand.to_channels_last());
                }
                let dtype = simd::storage_dtype(isa, operand.dtype());
                if dtype != operand.dtype() {
                    operand.require_dtype(dtype);
                }
            })
        };
        let (selection, as_nhwc) =
            Selection::with_staging(&|as_nhwc| lower(&mut problem.clone(), as_nhwc), isa, winograd)?;
        let activation = lower(problem, as_nhwc)?.activation;
        Ok(Self(Plan { isa, store: Store::for_traffic(selection.traffic), selection, activation }))
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.0.selection.workspace_bytes()
    }

    fn heap_size_in_bytes(&self) -> usize {
        self.0.selection.heap_size()
    }

    fn call(&self, operands: Op::Operands<'_>, context: Context<'_>) -> Result<()> {
        let plan = &self.0;
        simd::dispatch(
            plan.isa,
            plan.selection.accumulator,
            Run { plan, tensors: Op::tensors(operands), scaling: None, context },
        )
    }
}

/// A pointwise convolution with a prologue.
pub(super) struct ScaledConvKernel(Plan);

impl Operator<ScaledConv> for ScaledConvKernel {
    fn make(problem: &mut ScaledConvProblem, config: &Config) -> Result<Self> {
        for coefficients in [&mut problem.scale].into_iter().chain(&mut problem.shift) {
            coefficients.require_layout(coefficients.to_contiguous());
        }
        let (isa, list) = (machine::isa(config)?, Conv::products(&mut problem.conv(), |_, _| {})?);
        let selection = Selection::with_prologue(&list, isa);
        Ok(Self(Plan {
            isa,
            store: Store::for_traffic(selection.traffic),
            selection,
            activation: list.activation,
        }))
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.0.selection.workspace_bytes()
    }

    fn heap_size_in_bytes(&self) -> usize {
        self.0.selection.heap_size()
    }

    fn call(&self, operands: ScaledConvOperands<'_>, context: Context<'_>) -> Result<()> {
        let (plan, pixels) = (&self.0, operands.input.len() / operands.input.shape()[1]);
        let scaling = Scaling {
            scale: operands.scale,
            shift: operands.shift,
            pixels,
            activation: operands.input_activation,
        };
        let run = Run { plan, tensors: ScaledConv::conv_tensors(operands), scaling: Some(scaling), context };
        simd::dispatch(plan.isa, plan.selection.accumulator, run)
    }
}

struct Run<'a, 'b, 'c> {
    plan: &'a Plan,
    tensors: Tensors<'b>,
    scaling: Option<Scaling<'b>>,
    context: Context<'c>,
}

impl SimdKernel for Run<'_, '_, '_> {
    type Output = Result<()>;

    /// `T` is the accumulator's type. The tensors have dtypes of their own.
    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self { plan, mut tensors, scaling, context: Context { stream, mut workspace, .. } } = self;
        let prologue = scaling.as_ref().map(Scaling::typed).transpose()?;
        let workspace: &mut [V::Scalar] =
            if workspace.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(workspace.as_mut_bytes()?) };
        plan.selection
            .steps
            .iter()
            .try_for_each(|step| plan.run_step::<V>(step, &mut tensors, prologue, stream, workspace))
    }
}

impl Plan {
    fn run_step<V: Vector>(
        &self,
        step: &Step,
        tensors: &mut Tensors<'_>,
        prologue: Option<Prologue<'_, V::Scalar>>,
        stream: Option<&dyn Stream>,
        workspace: &mut [V::Scalar],
    ) -> Result<()> {
        let sources = step.tensors.map(|_, id| tensors.source(id?));
        let epilogue = GemmEpilogue {
            alpha: if matches!(step.algorithm, AnyAlgorithm::EmptySum(_)) { 0.0 } else { tensors.alpha },
            beta: tensors.beta,
            activation: self.activation,
            store: self.store,
        };
        let out =
            step.tensors[Role::Out].and_then(|id| tensors.destination(id)).expect("a product has its result");
        let call = ProductCall {
            team: Team::of(stream, (step.algorithm.cycles() / TASK_CYCLES) as usize)?,
            tensors: GemmTensors {
                inputs: PerRole::from_fn(|role| Input::of(sources[role].as_ref())),
                out: Output::of(out),
            },
            prologue,
            epilogue,
        };
        if pack_and_run::<V>(step, &call, &sources, workspace)? {
            return Ok(());
        }
        drop(call);
        step.fallback
            .iter()
            .try_for_each(|step| self.run_step::<V>(step, tensors, prologue, stream, workspace))
    }
}

/// Gives false, and writes no result, if the algorithm refuses the values of the weights.
fn pack_and_run<V: Vector>(
    step: &Step,
    call: &ProductCall<'_, V::Scalar>,
    sources: &PerRole<Option<View<'_>>>,
    workspace: &mut [V::Scalar],
) -> Result<bool> {
    let algorithm = &step.algorithm;
    let (for_weights, workspace) = workspace.split_at_mut(step.packed_in_workspace());
    let kept;
    // Weights that are refused have an empty packed form, so that a constant remembers the refusal too.
    let packed: &[V::Scalar] =
        match algorithm.prepack() {
            None => &[],
            Some(prepack) if prepack.place == PackedIn::Workspace => {
                if algorithm.pack::<V>(call, for_weights) { for_weights } else { &[] }
            }
            Some(prepack) => {
                let constant = prepack
                    .key
                    .matrix
                    .tensor
                    .and_then(|role| sources[role])
                    .expect("it was planned as a constant");
                kept = constant.packed(&prepack.key, || {
                    let mut packed = Tensor::zeros(V::Scalar::DTYPE, &[prepack.len])?;
                    if algorithm.pack::<V>(call, packed.as_mut_slice()?) {
                        Ok(packed)
                    } else {
                        Tensor::zeros(V::Scalar::DTYPE, &[0])
                    }
                })?;
                kept.as_slice()?
            }
        };
    let is_refused = algorithm.prepack().is_some() && packed.is_empty();
    if !is_refused {
        algorithm.run::<V>(call, packed, workspace);
    }
    Ok(!is_refused)
}
