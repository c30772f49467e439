//! The kernels' files, and the C++ name of each variant.

use polyop_gpu::{Form, Variant};

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!($path))),*] };
}

/// Every `.cu` and `.cuh` file: the path by which it is included, and its text.
pub const FILES: &[(&str, &str)] = files![
    "copy/bytewise.cu",
    "copy/strided.cu",
    "copy/transposed.cu",
    "elementwise/map.cu",
    "include/activation.cuh",
    "include/dims.cuh",
    "include/divisor.cuh",
    "include/elements.cuh",
    "include/form.cuh",
    "include/intrinsics.cuh",
    "include/math.cuh",
    "include/sweep.cuh",
    "include/tile.cuh",
    "lrn/lrn.cu",
    "normalization/gradient_sums.cu",
    "normalization/input_gradient.cu",
    "normalization/layer.cuh",
    "normalization/lines_gradient.cu",
    "normalization/measure.cuh",
    "normalization/moments.cu",
    "normalization/normalize.cu",
    "normalization/normalize_lines.cu",
    "normalization/parameter_gradients.cu",
    "normalization/parameter_sums.cu",
    "normalization/statistics.cu",
    "normalization/sum_parts.cu",
    "normalization/terms.cuh",
    "normalization/welford.cuh",
    "pooling/axis.cuh",
    "pooling/gather.cu",
    "pooling/merge_parts.cu",
    "pooling/reduction.cuh",
    "products/direct.cu",
    "products/product.cuh",
    "products/sums.cuh",
    "products/tiled.cu",
    "sequences/attend.cu",
    "sequences/gates.cu",
    "sequences/rows.cu",
    "softmax/lines.cuh",
    "softmax/softmax.cu",
    "softmax/softmax_gradient.cu",
];

/// One instance of a kernel's template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// One of [`FILES`].
    pub file: String,
    /// Such as `gather<Form<F32, 4, true, u32>, MAX>`.
    pub instance: String,
}

impl Source {
    /// A template's parameters are the form, and then the options in order.
    pub fn of(Variant { family, kernel, form, options, .. }: &Variant) -> Self {
        let Form { dtype, lanes, packed, wide } = *form;
        let (dtype, index) = (Variant::constant(dtype), if wide { "u64" } else { "u32" });
        let options: String = options.iter().flat_map(|(_, value)| [", ", value]).collect();
        Self {
            file: format!("{family}/{kernel}.cu"),
            instance: format!("{kernel}<Form<{dtype}, {lanes}, {packed}, {index}>{options}>"),
        }
    }
}
