//! Shapes and strides, with no memory attached.

use std::{
    cmp::Reverse,
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
};

use crate::{ensure, error::Result};

/// The most dimensions that a tensor can have.
pub const MAX_RANK: usize = 8;

/// The longest stride whose bytes, and sums of a few such, surely fit an `isize`.
const SHORT_STRIDE: usize = isize::MAX as usize >> 6;

/// The most elements that a layout may hold or span. With 64 bits, no count of bytes can overflow. With 32 bits such a margin would
/// leave only 2²⁵ elements, so there [`TensorSpec`](crate::TensorSpec)'s counts of bytes saturate, at more than can be allocated.
const MAX_ELEMENTS: usize = if usize::BITS > 32 { SHORT_STRIDE } else { isize::MAX as usize >> 1 };

/// A shape, and for each dimension the distance in elements between neighbours.
///
/// Strides may be zero or negative. Those of size-1 dimensions and of empty layouts mean nothing, and take no
/// part in equality.
#[derive(Clone, Copy)]
pub struct Layout {
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
    rank: u8,
    empty: bool,
    /// Cached, since kernels ask for it at every call.
    dense: bool,
}

impl Layout {
    /// A layout with the given strides.
    ///
    /// # Errors
    /// `Invalid` if the two differ in length, if there are more than 8 dimensions, or if a size or an offset overflows.
    pub fn new(shape: &[usize], strides: &[isize]) -> Result<Self> {
        let mut layout = Self::with_zero_strides(shape)?;
        ensure!(strides.len() == shape.len(), "strides", "{strides:?} don't fit the shape {shape:?}");
        let reach =
            |(&size, stride): (&usize, &isize)| stride.unsigned_abs().saturating_mul(size.saturating_sub(1));
        let span = shape.iter().zip(strides).map(reach).fold(0, usize::saturating_add);
        ensure!(
            span <= MAX_ELEMENTS,
            "strides",
            "{strides:?} reach beyond any memory for the shape {shape:?}"
        );
        // A stride that is never taken may be anything, but sums of strides must not overflow.
        for ((kept, &stride), &size) in layout.strides.iter_mut().zip(strides).zip(shape) {
            *kept = if size > 1 || stride.unsigned_abs() <= SHORT_STRIDE { stride } else { 0 };
        }
        Ok(layout.with_dense_flag())
    }

    /// The dense layout whose last dimension is innermost.
    ///
    /// # Errors
    /// `Invalid` if there are more than 8 dimensions, or if the size overflows.
    pub fn contiguous(shape: &[usize]) -> Result<Self> {
        Ok(Self::with_zero_strides(shape)?.to_contiguous())
    }

    /// The dense layout whose dimension 1, the channels, is innermost.
    ///
    /// # Errors
    /// As [`Self::contiguous`].
    pub fn channels_last(shape: &[usize]) -> Result<Self> {
        Ok(Self::with_zero_strides(shape)?.to_channels_last())
    }

    /// `shape`, checked, with strides of zero.
    fn with_zero_strides(shape: &[usize]) -> Result<Self> {
        let rank = shape.len();
        ensure!(rank <= MAX_RANK, "shape", "has {rank} dimensions, but the most is {MAX_RANK}");
        let len = shape.iter().fold(1, |len: usize, &size| len.saturating_mul(size.max(1)));
        ensure!(len <= MAX_ELEMENTS, "shape", "{shape:?} has too many elements");
        let mut layout = Self {
            shape: [0; MAX_RANK],
            strides: [0; MAX_RANK],
            rank: rank as u8,
            empty: shape.contains(&0),
            dense: false,
        };
        layout.shape[..rank].copy_from_slice(shape);
        Ok(layout)
    }

    /// This shape, dense, with dimensions nested as `innermost_first` lists them.
    #[doc(hidden)]
    pub fn dense_in_order(mut self, innermost_first: impl Iterator<Item = usize>) -> Self {
        let mut stride = 1;
        for dim in innermost_first {
            self.strides[dim] = stride;
            stride *= self.shape[dim].max(1) as isize;
        }
        Self { dense: true, ..self }
    }

    /// With `dense` set to fit the strides.
    fn with_dense_flag(self) -> Self {
        Self { dense: self.extent() == (0..self.len() as isize) && !self.may_overlap_itself(), ..self }
    }

    /// The contiguous layout of this shape.
    pub fn to_contiguous(&self) -> Self {
        self.dense_in_order((0..self.rank()).rev())
    }

    /// The channels-last layout of this shape.
    pub fn to_channels_last(&self) -> Self {
        let rank = self.rank();
        self.dense_in_order([1].into_iter().chain((2..rank).rev()).chain([0]).filter(|&dim| dim < rank))
    }

    /// The dense layout of this shape that keeps the order of the strides.
    pub fn to_dense(&self) -> Self {
        if self.is_contiguous() {
            return self.to_contiguous();
        }
        if self.is_channels_last() {
            return self.to_channels_last();
        }
        // Broadcast dimensions and those of size 1 keep their positions. The others are sorted by stride into the remaining ones.
        let has_meaningful_stride = |&dim: &usize| self.shape[dim] > 1 && self.strides[dim] != 0;
        let mut sorted = self.outermost_first().filter(has_meaningful_stride);
        let mut order = [0; MAX_RANK];
        for (dim, place) in order[..self.rank()].iter_mut().enumerate() {
            *place = if has_meaningful_stride(&dim) { sorted.next().unwrap_or(dim) } else { dim };
        }
        self.dense_in_order(order[..self.rank()].iter().rev().copied())
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        usize::from(self.rank).min(MAX_RANK)
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank()]
    }

    /// The stride of each dimension, in elements.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank()]
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether some dimension has size zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// Whether this equals [`Self::to_contiguous`].
    pub fn is_contiguous(&self) -> bool {
        *self == self.to_contiguous()
    }

    /// Whether this equals [`Self::to_channels_last`].
    pub fn is_channels_last(&self) -> bool {
        *self == self.to_channels_last()
    }

    /// Whether the elements fill the memory from the first one on, in any order of dimensions.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.dense
    }

    /// The dimensions from the longest stride to the shortest, whatever the sign.
    #[doc(hidden)]
    pub fn outermost_first(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|dim| dim);
        order[..self.rank()].sort_unstable_by_key(|&dim| (Reverse(self.strides[dim].unsigned_abs()), dim));
        order.into_iter().take(self.rank())
    }

    /// The range of offsets, in elements from the first one, in which all elements lie.
    #[inline]
    pub fn extent(&self) -> Range<isize> {
        if self.empty {
            return 0..0;
        }
        self.dims().fold(0..1, |extent, (size, stride)| {
            let reach = stride * (size as isize - 1);
            extent.start + reach.min(0)..extent.end + reach.max(0)
        })
    }

    /// False if every element has a place of its own. Also true of some exotic interleavings that do have that.
    pub fn may_overlap_itself(&self) -> bool {
        let mut span = 0;
        !self.empty
            && self.outermost_first().rev().filter(|&dim| self.shape[dim] > 1).any(|dim| {
                let stride = self.strides[dim].unsigned_abs();
                let collides = stride <= span;
                span += stride * (self.shape[dim] - 1);
                collides
            })
    }

    /// The offset of each element from the first, with the last dimension counting fastest.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = isize> + use<> {
        let layout = *self;
        let mut index = [0; MAX_RANK];
        let mut next = 0;
        (0..self.len()).map(move |_| {
            let offset = next;
            for dim in (0..layout.rank()).rev() {
                if index[dim] + 1 < layout.shape[dim] {
                    index[dim] += 1;
                    next += layout.strides[dim];
                    break;
                }
                next -= layout.strides[dim] * std::mem::take(&mut index[dim]) as isize;
            }
            offset
        })
    }

    #[inline]
    fn dims(&self) -> impl Iterator<Item = (usize, isize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// Sizes and strides, with the strides that mean nothing set to zero.
    #[inline]
    fn normalized_dims(&self) -> impl Iterator<Item = (usize, isize)> {
        self.dims().map(|(size, stride)| (size, if size == 1 || self.empty { 0 } else { stride }))
    }

    /// The layout whose dimensions are `dims`. They come from a valid layout, so nothing is checked.
    fn from_dims(dims: impl Iterator<Item = (usize, isize)>) -> Self {
        let mut layout =
            Self { shape: [0; MAX_RANK], strides: [0; MAX_RANK], rank: 0, empty: false, dense: false };
        for (dim, (size, stride)) in dims.enumerate() {
            (layout.shape[dim], layout.strides[dim]) = (size, stride);
            layout.rank += 1;
            layout.empty |= size == 0;
        }
        layout.with_dense_flag()
    }

    fn size_of(&self, dim: usize) -> Result<usize> {
        ensure!(dim < self.rank(), "dim", "is {dim}, but there are {} dimensions", self.rank);
        Ok(self.shape[dim])
    }
}

/// Other arrangements of the same elements, or of some of them. Where the first element changes, its offset
/// comes back too.
impl Layout {
    /// Dimension `i` of the result is dimension `order[i]`.
    ///
    /// # Errors
    /// `Invalid` unless `order` names each dimension once.
    pub fn permuted(&self, order: &[usize]) -> Result<Self> {
        let complete = order.len() == self.rank() && (0..self.rank()).all(|dim| order.contains(&dim));
        ensure!(complete, "order", "{order:?} is no permutation of {} dimensions", self.rank);
        Ok(Self::from_dims(order.iter().map(|&dim| (self.shape[dim], self.strides[dim]))))
    }

    /// Every `step`-th index of `range` along `dim`.
    ///
    /// # Errors
    /// `Invalid` if `dim` or `range` is out of bounds, or `step` is 0.
    pub fn sliced(&self, dim: usize, range: Range<usize>, step: usize) -> Result<(Self, isize)> {
        let size = self.size_of(dim)?;
        let inside = range.start <= range.end && range.end <= size;
        ensure!(inside, "range", "is {range:?}, but dimension {dim} has size {size}");
        ensure!(step > 0, "step", "is 0, but must be positive");
        let mut layout = *self;
        layout.shape[dim] = range.len().div_ceil(step);
        layout.empty |= range.is_empty();
        if layout.shape[dim] > 1 {
            layout.strides[dim] *= step as isize;
        }
        Ok((
            layout.with_dense_flag(),
            if layout.empty { 0 } else { self.strides[dim] * range.start as isize },
        ))
    }

    /// One index along `dim`, which is dropped.
    ///
    /// # Errors
    /// `Invalid` if `dim` or `index` is out of bounds.
    pub fn selected(&self, dim: usize, index: usize) -> Result<(Self, isize)> {
        let size = self.size_of(dim)?;
        ensure!(index < size, "index", "is {index}, but dimension {dim} has size {size}");
        let (_, offset) = self.sliced(dim, index..index + 1, 1)?;
        Ok((Self::from_dims(self.dims().take(dim).chain(self.dims().skip(dim + 1))), offset))
    }

    /// `dim` backwards.
    ///
    /// # Errors
    /// `Invalid` if `dim` is out of bounds.
    pub fn flipped(&self, dim: usize) -> Result<(Self, isize)> {
        let (size, mut layout) = (self.size_of(dim)?, *self);
        if size == 1 || self.empty {
            return Ok((layout, 0));
        }
        layout.strides[dim] *= -1;
        Ok((layout.with_dense_flag(), self.strides[dim] * (size as isize - 1)))
    }

    /// With a dimension of size 1 inserted at `dim`.
    ///
    /// # Errors
    /// `Invalid` if `dim` is out of bounds, or there are 8 dimensions already.
    pub fn unsqueezed(&self, dim: usize) -> Result<Self> {
        let rank = self.rank();
        ensure!(dim <= rank && rank < MAX_RANK, "dim", "{dim} can't be added to {rank} dimensions");
        Ok(Self::from_dims(self.dims().take(dim).chain([(1, 1)]).chain(self.dims().skip(dim))))
    }

    /// Repeated to `shape`, by NumPy's rules.
    ///
    /// # Errors
    /// `Invalid` if the shapes do not broadcast.
    pub fn broadcasted(&self, shape: &[usize]) -> Result<Self> {
        let mut layout = Self::with_zero_strides(shape)?;
        let fits = self.rank() <= shape.len()
            && self.shape().iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == to || from == 1);
        ensure!(fits, "shape", "{shape:?} is no broadcast of {:?}", self.shape());
        for (stride, (_, own)) in
            layout.strides[shape.len() - self.rank()..].iter_mut().zip(self.normalized_dims())
        {
            *stride = own;
        }
        Ok(layout.with_dense_flag())
    }

    /// The elements of a contiguous layout, in another shape.
    ///
    /// # Errors
    /// `Invalid` unless the layout is contiguous and has as many elements as `shape`.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let layout = Self::contiguous(shape)?;
        ensure!(layout.len() == self.len(), "shape", "{shape:?} does not hold {} elements", self.len());
        ensure!(
            self.is_contiguous(),
            "strides",
            "{:?} are not contiguous, so can't be reshaped: call `contiguous` first",
            self.strides()
        );
        Ok(layout)
    }
}

impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank && self.normalized_dims().zip(other.normalized_dims()).all(|(a, b)| a == b)
    }
}

impl Eq for Layout {}

impl Hash for Layout {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.normalized_dims().for_each(|dim| dim.hash(state));
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout").field("shape", &self.shape()).field("strides", &self.strides()).finish()
    }
}
