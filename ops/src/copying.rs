//! `copy`: any layout to any layout, with a cast. Every back end has it, since it stages the other operators.

use polyop_handle::{DType, Layout, Result, View};

use self::declared::{Copy, copy};
use crate::{Core, Op, Schema};

pub(crate) const SCHEMAS: &[fn() -> &'static Schema] = &[Copy::schema];

pub(crate) mod declared {
    use polyop_handle::DType;

    crate::built_in! {
        /// Copies a tensor into any layout, with a cast.
        ///
        /// Floats round to nearest even. A float becomes an integer toward zero, saturating, with NaN as 0.
        /// An integer that is too wide wraps around. Anything but zero is true.
        pub struct Copy: Core in copy {
            /// Any tensor.
            input: Input,
            /// The dtype of the result. By default that of `out` if it is given, or else the input's.
            dtype: Option<DType>,
        } -> {
            /// The input's shape.
            out: Output,
        }
    }
}

/// One dimension of a copy, with its strides in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim {
    /// How many elements there are along it.
    pub size: usize,
    /// The input's stride.
    pub from: isize,
    /// The output's stride.
    pub to: isize,
}

impl Dim {
    /// One element.
    pub const UNIT: Self = Self { size: 1, from: 0, to: 0 };

    /// The fewest dimensions that describe a copy: the output's innermost, and the others from the inside out.
    pub fn merged(from: &Layout, to: &Layout) -> (Self, Vec<Self>) {
        Self::merged_in_order(to.outermost_first().rev(), from, to)
    }

    /// As [`Self::merged`], with the dimensions nested as `innermost_first` lists them.
    pub fn merged_in_order(
        innermost_first: impl Iterator<Item = usize>,
        from: &Layout,
        to: &Layout,
    ) -> (Self, Vec<Self>) {
        let mut dims: Vec<Self> = Vec::new();
        for dim in innermost_first.filter(|&dim| to.shape()[dim] > 1) {
            let dim = Self { size: to.shape()[dim], from: from.strides()[dim], to: to.strides()[dim] };
            match dims.last_mut() {
                Some(inner)
                    if (dim.from, dim.to)
                        == (inner.from * inner.size as isize, inner.to * inner.size as isize) =>
                {
                    inner.size *= dim.size;
                }
                _ => dims.push(dim),
            }
        }
        (if dims.is_empty() { Self::UNIT } else { dims.remove(0) }, dims)
    }

    /// The one of `others` along which the input is most contiguous, if it is more so than along this one.
    pub fn tighter_in_input(&self, others: &[Self]) -> Option<usize> {
        let stride = |&index: &usize| others[index].from.unsigned_abs();
        (0..others.len())
            .filter(|index| (1..self.from.unsigned_abs()).contains(&stride(index)))
            .min_by_key(stride)
    }
}

impl Core for Copy {
    fn check(problem: &mut copy::Problem) -> Result<()> {
        let copy::Problem { input, dtype, out } = problem;
        let default = if out.is_present() { out.dtype() } else { input.dtype() };
        out.expect(dtype.unwrap_or(default), input.to_dense())
    }

    fn reference(_: &copy::Problem, operands: copy::Operands<'_>) -> Result<()> {
        let copy::Operands { input, mut out, .. } = operands;
        if input.dtype().is_float() || out.dtype() == DType::F64 || out.dtype() == DType::Bool {
            return out.assign_f64(&input.to_f64_vec()?);
        }
        // Not every i64 is an f64.
        let integers = integers(&input)?.into_iter();
        match out.dtype() {
            DType::I64 => out.assign(&integers.collect::<Vec<_>>()),
            DType::I32 => out.assign(&integers.map(|x| x as i32).collect::<Vec<_>>()),
            DType::I8 => out.assign(&integers.map(|x| x as i8).collect::<Vec<_>>()),
            DType::U8 => out.assign(&integers.map(|x| x as u8).collect::<Vec<_>>()),
            _ => out.assign_f64(&integers.map(|x| f64::from(x as f32)).collect::<Vec<_>>()),
        }
    }
}

fn integers(tensor: &View<'_>) -> Result<Vec<i64>> {
    match tensor.dtype() {
        DType::I64 => tensor.to_vec(),
        _ => Ok(tensor.to_f64_vec()?.into_iter().map(|x| x as i64).collect()),
    }
}
