//! How an operator validates its tensors, and says what its results are.

use polyop_handle::{DType, Error, Layout, Result, TensorSpec, ensure};

use super::{Operand, Place};

/// For validation.
impl Operand {
    /// Refuses a dtype that is not among `dtypes`.
    pub fn check_dtype(&self, dtypes: &[DType]) -> Result<()> {
        ensure!(dtypes.contains(&self.dtype()), self.name, "is {}, but must be {}", self.dtype(), {
            let distinct = DType::ALL.iter().filter(|dtype| dtypes.contains(dtype));
            distinct.map(|dtype| dtype.name()).collect::<Vec<_>>().join(" or ")
        });
        Ok(())
    }

    /// Refuses what is no float. polyop has no kernels for the others.
    pub fn check_float(&self) -> Result<()> {
        let complaint = || {
            Error::unsupported(
                self.name,
                format_args!("is {}, but must be f32, f16, bf16 or f64", self.dtype()),
            )
        };
        self.dtype().is_float().then_some(()).ok_or_else(complaint)
    }

    /// The dtypes that a weight or a cache may have beside this input: its own, or 16-bit floats beside f32.
    pub(crate) fn dtype_or_narrower(&self) -> &'static [DType] {
        match self.dtype() {
            DType::F16 => &[DType::F16],
            DType::BF16 => &[DType::BF16],
            DType::F64 => &[DType::F64],
            _ => &[DType::F32, DType::F16, DType::BF16],
        }
    }

    /// Refuses another shape or dtype than that of `other`.
    pub fn check_like(&self, other: &Self) -> Result<()> {
        self.check_dtype(&[other.dtype()]).and_then(|()| self.check_shape(other.shape()))
    }

    /// Refuses any other dtype or shape.
    pub(crate) fn check_exactly(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.check_dtype(&[dtype]).and_then(|()| self.check_shape(shape))
    }

    /// The dimension that the argument `name` gives as `axis`, where a negative one counts from the end. A scalar has one.
    pub fn axis(&self, name: &str, axis: i64) -> Result<usize> {
        let rank = self.rank().max(1) as i64;
        ensure!(
            (-rank..rank).contains(&axis),
            name,
            "is {axis}, but {} has {} dimensions",
            self.name,
            self.rank()
        );
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// Its sizes, if it has as many as are `described`.
    pub fn sizes<const N: usize>(&self, described: &str) -> Result<[usize; N]> {
        let refused = |_| {
            Error::invalid(self.name, format_args!("has shape {:?}, but must be {described}", self.shape()))
        };
        self.shape().try_into().map_err(refused)
    }

    /// Refuses any other shape.
    pub fn check_shape(&self, shape: &[usize]) -> Result<()> {
        ensure!(self.shape() == shape, self.name, "has shape {:?}, but must have {shape:?}", self.shape());
        Ok(())
    }

    /// Says that this problem does not change an [`InOut`](crate::kinds::InOut) tensor.
    pub fn only_read(&mut self) {
        self.only_read = true;
    }

    /// Says what this result is. The caller's tensor must have that dtype and shape, in any layout; one that
    /// polyop allocates gets the layout too.
    pub fn expect(&mut self, dtype: DType, layout: Layout) -> Result<()> {
        self.expect_any(&[dtype], layout)
    }

    /// As [`Self::expect`], for a result with the shape, dtype and order of strides of `other`.
    pub fn expect_like(&mut self, other: &Self) -> Result<()> {
        self.expect(other.dtype(), other.to_dense())
    }

    /// As [`Self::expect`], with a choice of dtypes. polyop allocates the first.
    pub fn expect_any(&mut self, dtypes: &[DType], layout: Layout) -> Result<()> {
        if let (Place::Undescribed, Some(&dtype)) = (self.place, dtypes.first()) {
            (self.spec, self.place) = (self.spec.with_dtype(dtype).with_layout(layout), Place::Missing);
        }
        self.check_dtype(dtypes)?;
        self.check_shape(layout.shape())
    }

    /// Says that an optional result is not computed, unless `computed`. Passing it then is an error that ends in `why`.
    pub fn keep_if<'a>(
        result: &'a mut Option<Self>,
        computed: bool,
        why: &str,
    ) -> Result<Option<&'a mut Self>> {
        match result.take_if(|_| !computed) {
            Some(given) if given.is_present() => {
                Err(Error::invalid(given.name, format_args!("is given, but {why}")))
            }
            _ => Ok(result.as_mut()),
        }
    }

    /// As [`Self::expect`], for a list of results called `name`.
    pub fn expect_list(results: &mut Vec<Self>, name: &'static str, specs: &[TensorSpec]) -> Result<()> {
        if results.is_empty() {
            results.extend(specs.iter().map(|&spec| {
                Self::new(name, spec.with_aligned(true).with_constant(false), Place::Missing, true)
            }));
        }
        ensure!(
            results.len() == specs.len(),
            name,
            "has {} tensors, but must have {}",
            results.len(),
            specs.len()
        );
        results
            .iter_mut()
            .zip(specs)
            .try_for_each(|(result, spec)| result.expect(spec.dtype(), *spec.layout()))
    }
}
