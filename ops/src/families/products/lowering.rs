//! The interface through which one implementation on a back end serves all seven cores.

use polyop_handle::{DType, Device, Result};

use super::{
    product::Product,
    tensors::{Assigned, AssignedTensors, TensorId, Tensors},
};
use crate::{Activation, Core, Operand, Planner};

/// A core that is a list of [`Product`]s.
pub trait AsProducts: Core {
    /// Lowers a problem. First, `require` may ask for each tensor in another dtype or layout; a product can describe any layout.
    fn products(problem: &mut Self::Problem, require: impl Fn(TensorId, &mut Operand))
    -> Result<ProductList>;

    /// The tensors of a call, by the names that the products use.
    fn tensors(operands: Self::Operands<'_>) -> Tensors<'_>;
}

/// What a problem of an [`AsProducts`] core has to compute.
pub struct ProductList {
    /// In order, since a later one may overwrite results of an earlier one. None is empty.
    pub products: Vec<Product>,
    /// The tensors that the products name.
    pub tensors: AssignedTensors,
    /// The dtype of the caller's input, before any staging.
    pub dtype: DType,
    /// The last step of every product's epilogue.
    pub activation: Activation,
}

impl ProductList {
    /// Applies `require` to each operand that is present, and has `lower` make the products of the tensors as they will then be.
    pub(super) fn new<'a>(
        operands: impl IntoIterator<Item = (TensorId, Option<&'a mut Operand>)>,
        require: impl Fn(TensorId, &mut Operand),
        activation: Activation,
        lower: impl FnOnce(&AssignedTensors) -> Result<Vec<Product>>,
    ) -> Result<Self> {
        let mut tensors = AssignedTensors::default();
        let mut dtype = DType::F32;
        for (id, operand) in operands {
            let Some(operand) = operand else { continue };
            if id == TensorId::Input {
                dtype = operand.dtype();
            }
            require(id, operand);
            tensors[id] = Some(Assigned { id, name: operand.name(), spec: operand.as_required() });
        }
        let mut products = lower(&tensors)?;
        products.retain(|product| product.results() > 0);
        Ok(Self { products, tensors, dtype, activation })
    }
}

/// `weight`, widened to the dtype of `input` on a GPU, whose kernels have one dtype. The CPU converts as it packs.
pub(super) fn weight_for_kernel(
    planner: &mut Planner<'_>,
    weight: Operand,
    input: &Operand,
) -> Result<Operand> {
    let is_taken = weight.dtype() == input.dtype() || planner.device() == Device::Cpu;
    if is_taken { Ok(weight) } else { planner.cast(weight, input.dtype()) }
}
