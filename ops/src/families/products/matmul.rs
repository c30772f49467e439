//! The shapes of NumPy's `matmul`, in which a vector stands for a matrix of one row or column.

use polyop_handle::{Layout, Result, ensure};

use super::gemm::product_layout;
use crate::Operand;

/// Two factors whose shapes fit.
pub(crate) struct MatmulShape {
    /// … × M × K.
    pub a: Operand,
    /// … × K × N.
    pub b: Operand,
    /// … × M × N.
    product: Layout,
    /// The dimensions of the product that the result lacks, since they were added to a vector.
    added: Vec<usize>,
}

impl MatmulShape {
    pub(crate) fn new(a: Operand, b: Operand) -> Result<Self> {
        for tensor in [&a, &b] {
            ensure!(tensor.rank() > 0, tensor.name(), "is a scalar, but must have a dimension");
        }
        let (lacks_rows, lacks_columns) = (a.rank() == 1, b.rank() == 1);
        let (a, b) = (a.with_rank(2)?, if lacks_columns { b.unsqueeze(1)? } else { b });
        let product = product_layout(&a, a.name(), &b, b.name())?;
        let added = [(lacks_rows, product.rank() - 2), (lacks_columns, product.rank() - 1)];
        Ok(Self {
            a,
            b,
            product,
            added: added.into_iter().filter_map(|(lacks, dim)| lacks.then_some(dim)).collect(),
        })
    }

    /// The layout of the result.
    pub(crate) fn result(&self) -> Result<Layout> {
        self.added
            .iter()
            .rev()
            .try_fold(self.product, |layout, &dim| layout.selected(dim, 0).map(|(layout, _)| layout))
    }

    /// A tensor of the result's shape, as … × M × N.
    pub(crate) fn with_added_dims(&self, tensor: Operand) -> Result<Operand> {
        self.added.iter().copied().try_fold(tensor, Operand::unsqueeze)
    }
}
