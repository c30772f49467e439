//! Tensors and scalars as Make sees them: described and placed, but with no address or value yet.

use std::ops::{Deref, Range};

use polyop_handle::{DType, Error, Layout, Result, TensorSpec, ensure};

/// Where an operand will be found at each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// A result that the caller did not pass, and that the operator has yet to describe.
    Undescribed,
    /// A result that the caller did not pass.
    Missing,
    /// In a tensor of the call.
    Call { position: usize, item: usize },
    /// In the workspace.
    Workspace,
}

/// A tensor in a problem. It dereferences to its [`TensorSpec`], and its errors carry its name.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub(crate) name: &'static str,
    pub(crate) spec: TensorSpec,
    /// What an implementation wants in place of `spec`.
    pub(crate) required: Option<(DType, Layout)>,
    pub(crate) place: Place,
    /// Bytes from the place to the first element.
    pub(crate) offset: isize,
    /// In a loop of so many turns, the bytes that it moves on by at each. It has 0 turns if it stands still.
    pub(crate) advance: isize,
    pub(crate) turns: usize,
    /// The plan in which `place` means something.
    pub(crate) plan: u64,
    pub(crate) writable: bool,
    /// Whether its step leaves it unchanged, though its parameter is one to update.
    pub(crate) only_read: bool,
    /// Whether its step writes a result over it.
    pub(crate) overwritten: bool,
}

impl Operand {
    pub(crate) fn new(name: &'static str, spec: TensorSpec, place: Place, writable: bool) -> Self {
        Self {
            name,
            spec,
            required: None,
            place,
            offset: 0,
            advance: 0,
            turns: 0,
            plan: 0,
            writable,
            only_read: false,
            overwritten: false,
        }
    }

    pub(crate) fn undescribed(name: &'static str) -> Self {
        let scalar = Layout::contiguous(&[]).expect("rank 0 is valid");
        Self::new(name, TensorSpec::new(DType::F32, scalar), Place::Undescribed, true)
    }

    /// The name of the argument that the caller knows it by.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The dtype, layout and device.
    pub fn spec(&self) -> &TensorSpec {
        &self.spec
    }

    /// False for a result that the caller did not pass.
    #[inline]
    pub fn is_present(&self) -> bool {
        !matches!(self.place, Place::Undescribed | Place::Missing)
    }

    /// Whether the call may write it. For an input, that means it was passed in place.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Whether the two are the very same elements.
    pub(crate) fn coincides_with(&self, other: &Self) -> bool {
        (self.place, self.offset, self.advance, self.spec)
            == (other.place, other.offset, other.advance, other.spec)
    }

    /// Whether the two may share an element. Tensors of the call are apart from each other when one is written.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        // All that it passes in a loop, as the other sees it.
        let moved = (self.advance - other.advance)
            .saturating_mul(self.turns.max(other.turns).saturating_sub(1) as isize);
        let (a, b) = (self.extent_in_bytes(), other.extent_in_bytes());
        let a = a.start + moved.clamp(isize::MIN / 4, 0)..a.end + moved.clamp(0, isize::MAX / 4);
        let both_exist = self.is_present() && !self.is_empty() && !other.is_empty();
        both_exist
            && self.place == other.place
            && self.offset + a.start < other.offset + b.end
            && other.offset + b.start < self.offset + a.end
    }
}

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

    /// Refuses another shape or dtype than that of `other`.
    pub fn check_like(&self, other: &Self) -> Result<()> {
        self.check_dtype(&[other.dtype()]).and_then(|()| self.check_shape(other.shape()))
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

/// For [`Operator::make`](crate::Operator::make): what the kernel needs. An operand that differs is staged through
/// the workspace by the back end's `copy`, before the kernel if it is read and after it if it is written.
impl Operand {
    /// Asks for a dense layout of the same shape, and a dtype to which the elements are converted.
    pub fn require(&mut self, dtype: DType, layout: Layout) {
        self.required = Some((dtype, layout));
    }

    /// Asks for a dense layout of the same shape.
    pub fn require_layout(&mut self, layout: Layout) {
        self.require(self.dtype(), layout);
    }

    /// Asks for a dtype, in the layout that was required already or else in the dense one.
    pub fn require_dtype(&mut self, dtype: DType) {
        self.require(
            dtype,
            self.required
                .map_or(if self.is_dense() { *self.layout() } else { self.to_dense() }, |(_, layout)| layout),
        );
    }

    /// Asks for one dense layout for tensors of one shape: that of the first that has any. Gives it.
    pub fn require_one_layout(tensors: &mut [&mut Self]) -> Layout {
        let layout = tensors.iter().find(|tensor| tensor.is_dense()).unwrap_or(&tensors[0]).to_dense();
        tensors.iter_mut().for_each(|tensor| tensor.require_layout(layout));
        layout
    }

    /// Asks for a dtype and a stride of 1 in the last dimension, with any in the others. Gives what the kernel will get.
    pub fn require_rows(&mut self, dtype: DType) -> TensorSpec {
        let has_rows = self.shape().last().is_none_or(|&size| size <= 1) || self.strides().last() == Some(&1);
        if !has_rows || dtype != self.dtype() {
            self.require(dtype, self.to_contiguous());
        }
        self.as_required()
    }

    /// Asks for contiguous i64.
    pub fn require_indices(&mut self) {
        self.require(DType::I64, self.to_contiguous());
    }

    /// What the kernel will get.
    pub fn as_required(&self) -> TensorSpec {
        match self.required {
            Some((dtype, layout)) if (dtype, layout) != (self.dtype(), *self.layout()) => {
                self.with_dtype(dtype).with_layout(layout).with_constant(false)
            }
            _ => self.spec,
        }
    }

    /// Asks for the contiguous layout.
    pub fn require_contiguous(&mut self) {
        self.require_layout(self.to_contiguous());
    }
}

/// For [`Front::lower`](crate::Front::lower): other views of the same elements, as on a tensor.
impl Operand {
    fn rearranged(self, (layout, offset): (Layout, isize)) -> Self {
        let offset = self.offset + offset * self.dtype().size_in_bytes() as isize;
        Self { spec: self.spec.with_layout(layout), offset, ..self }
    }

    /// With a dimension of size 1 inserted at `dim`.
    pub fn unsqueeze(self, dim: usize) -> Result<Self> {
        Ok(self.rearranged((self.unsqueezed(dim)?, 0)))
    }

    /// One index along `dim`, which is dropped.
    pub fn select(self, dim: usize, index: usize) -> Result<Self> {
        Ok(self.rearranged(self.selected(dim, index)?))
    }

    /// With `dim` as two: `parts`, which must divide its size, and then the rest.
    pub fn unflatten(self, dim: usize, parts: usize) -> Result<Self> {
        let (mut shape, mut strides) = (self.shape().to_vec(), self.strides().to_vec());
        let size = shape.get(dim).copied().filter(|size| parts > 0 && size.is_multiple_of(parts));
        let rest = size.ok_or_else(|| {
            Error::invalid(
                "parts",
                format_args!("is {parts}, which does not divide dimension {dim} of {shape:?}"),
            )
        })? / parts;
        shape.splice(dim..=dim, [parts, rest]);
        strides.insert(dim, strides[dim].saturating_mul(rest as isize));
        Ok(self.rearranged((Layout::new(&shape, &strides)?, 0)))
    }

    /// In a loop of [`Planner::repeat`](crate::Planner::repeat), the index of the turn along dimension 0, which is dropped.
    pub fn each_turn(self) -> Result<Self> {
        ensure!(self.turns == 0, self.name, "moves already");
        let (first, size) = (self.select(0, 0)?, self.dtype().size_in_bytes() as isize);
        let turns = self.shape()[0];
        Ok(Self {
            advance: if turns > 1 && !self.is_empty() { self.strides()[0] * size } else { 0 },
            turns,
            ..first
        })
    }

    /// `dim` backwards.
    pub fn flip(self, dim: usize) -> Result<Self> {
        Ok(self.rearranged(self.flipped(dim)?))
    }

    /// A vector in a shape that has as many elements.
    pub(crate) fn unravel(self, shape: &[usize]) -> Result<Self> {
        let (dense, [len]) = (Layout::contiguous(shape)?, self.sizes("a vector")?);
        ensure!(dense.len() == len, self.name, "has {len} elements, which are no {shape:?}");
        let strides = Vec::from_iter(
            dense.strides().iter().map(|stride| stride * if len > 1 { self.strides()[0] } else { 1 }),
        );
        Ok(self.rearranged((Layout::new(shape, &strides)?, 0)))
    }

    /// Repeated to `shape`, by NumPy's rules.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        Ok(self.rearranged((self.broadcast_to(shape)?, 0)))
    }

    /// Dimension `i` of the result is dimension `order[i]`.
    pub fn permute(self, order: &[usize]) -> Result<Self> {
        Ok(self.rearranged((self.permuted(order)?, 0)))
    }

    /// Every `step`-th index of `range` along `dim`.
    pub fn slice(self, dim: usize, range: Range<usize>, step: usize) -> Result<Self> {
        Ok(self.rearranged(self.sliced(dim, range, step)?))
    }
}

impl Deref for Operand {
    type Target = TensorSpec;

    #[inline]
    fn deref(&self) -> &TensorSpec {
        &self.spec
    }
}

/// A number that is read at each call, such as an epsilon. Make can pass it on, but not see it.
#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    /// Where in the call it is, unless it is fixed.
    pub(crate) position: Option<usize>,
    /// Its fixed value, or the one that the problem was written with.
    pub(crate) value: f64,
    /// What each turn of a loop adds to a fixed one.
    pub(crate) advance: f64,
}

impl Scalar {
    /// A value that a front chooses once.
    pub fn fixed(value: f64) -> Self {
        Self::counting(value, 0.0)
    }

    /// In a loop of [`Planner::repeat`](crate::Planner::repeat), `first` plus `step` for each turn that has passed.
    pub fn counting(first: f64, step: f64) -> Self {
        Self { position: None, value: first, advance: step }
    }
}
