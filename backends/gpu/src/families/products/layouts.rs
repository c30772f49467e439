//! Decides which tensors of a convolution are staged, so that its kernels can load vectors along the channels.

use polyop_handle::{Config, Layout, Result, TensorSpec};
use polyop_ops::{
    Operand,
    products::{AsProducts, Product, ProductList, Role, TensorId},
};

use super::{schedule::Target, selection};
use crate::{Gpu, launch::machine_for};

/// The multiply-adds that must move to a vectorized kernel for each element that is staged.
const MIN_MULTIPLICATIONS_PER_ELEMENT: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Staging {
    Nothing,
    /// The weight, as HWIO. Its filters are then contiguous for fprop's N, dgrad's K and a depthwise kernel's lanes alike.
    Weight,
    /// The factors that are images, as NHWC. The epilogue writes any layout.
    Images,
    Both,
}

/// The dense layout with the spatial dimensions outermost, then dimension 1, and then dimension 0.
fn hwio(weight: &Layout) -> Result<Layout> {
    let (shape, rank) = (weight.shape(), weight.rank());
    let order = Vec::from_iter([rank - 1, rank - 2].into_iter().chain(0..rank - 2));
    Layout::contiguous(&[&shape[2..], &[shape[1], shape[0]]].concat())?.permuted(&order)
}

/// An operator's products, for one choice of layouts.
pub(super) struct Lowered {
    pub list: ProductList,
    pub target: Target,
    staged_elements: usize,
}

impl Lowered {
    fn new<O: AsProducts, G: Gpu>(
        problem: &mut O::Problem,
        staging: Staging,
        config: &Config,
    ) -> Result<Self> {
        let staged_elements = std::cell::Cell::new(0);
        let require = |id: TensorId, operand: &mut Operand| {
            let layout = match (id, staging) {
                (TensorId::Weight, Staging::Weight | Staging::Both) => {
                    hwio(operand).expect("its sizes are valid")
                }
                (TensorId::Input | TensorId::GradOutput, Staging::Images | Staging::Both) => {
                    operand.to_channels_last()
                }
                _ => return,
            };
            operand.require_layout(layout);
            staged_elements.update(|sum| sum + if layout == *operand.layout() { 0 } else { layout.len() });
        };
        let mut list = O::products(problem, require)?;
        let trimmed = |product: Product| product.trimmed().unwrap_or_else(|| vec![product]);
        list.products = list.products.into_iter().flat_map(trimmed).collect();

        let named: Vec<(&str, &TensorSpec)> =
            list.tensors.values().flatten().map(|tensor| (tensor.name, &tensor.spec)).collect();
        let (_, first) = named[0];
        let target = Target {
            device: first.device(),
            machine: machine_for::<G>(&named)?,
            dtype: list.dtype,
            max_extent: named.iter().map(|(_, spec)| spec.extent().len()).max().unwrap_or(0),
            allows_tf32: config.tf32() == Some(true),
        };
        Ok(Self { list, target, staged_elements: staged_elements.get() })
    }

    /// The multiply-adds that are left to the general kernels, and as many as the staging is worth.
    fn cost(&self) -> usize {
        let is_general = |product: &&Product| {
            product.tensors[Role::A].is_some() && selection::vectorized(product, &self.target).is_none()
        };
        let general =
            self.list.products.iter().filter(is_general).map(|it| it.results().saturating_mul(it.size().k));
        general
            .fold(self.staged_elements.saturating_mul(MIN_MULTIPLICATIONS_PER_ELEMENT), usize::saturating_add)
    }

    /// Lowers `problem` in the layouts that cost least, and requires those of its tensors.
    pub(super) fn cheapest<O: AsProducts, G: Gpu>(problem: &mut O::Problem, config: &Config) -> Result<Self> {
        let as_given = Self::new::<O, G>(problem, Staging::Nothing, config)?;
        let cost = as_given.cost();
        if cost == 0 || !O::schema().name().contains("conv") {
            return Ok(as_given);
        }
        // A dense copy of a broadcast tensor may be more than the device takes.
        let trials = [Staging::Weight, Staging::Images, Staging::Both].into_iter().filter_map(|staging| {
            Some((Self::new::<O, G>(&mut problem.clone(), staging, config).ok()?.cost(), staging))
        });
        match trials.min_by_key(|&(cost, _)| cost) {
            Some((least, staging)) if least < cost => Self::new::<O, G>(problem, staging, config),
            _ => Ok(as_given),
        }
    }
}
