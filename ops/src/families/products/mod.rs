//! Matrix products and convolutions: seven cores, which back ends see as lists of [`Product`]s, and PyTorch's fronts.

mod convolution;
mod fronts;
mod gemm;
mod geometry;
mod implicit_gemm;
mod inner_product;
mod lowering;
mod matmul;
mod product;
mod reference;
mod scaled_conv;
mod tensors;
mod trimming;

pub use geometry::Axis;
pub(crate) use geometry::{Geometry, Windows};
pub use lowering::{AsProducts, ProductList};
pub(crate) use matmul::MatmulShape;
pub use product::{GemmSize, Mode, ModeGroup, PerRole, Product, Role, SpatialAxis};
pub use scaled_conv::{
    ScaledConv,
    scaled_conv::{Operands as ScaledConvOperands, Problem as ScaledConvProblem},
};
pub use tensors::{Assigned, AssignedTensors, TensorId, Tensors};

crate::family!(gemm, inner_product, convolution, fronts);
