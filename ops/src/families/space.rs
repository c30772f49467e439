//! An iteration space over several strided tensors, with its dimensions coalesced.

use std::ops::Range;

use polyop_handle::{Layout, MAX_RANK, Result};

/// One dimension of a [`Space`], with its stride in each tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the struct describes them")]
pub struct SpaceDim<const N: usize> {
    pub size: usize,
    pub strides: [isize; N],
}

/// The indices of a shape in some order, as the offsets that they have in `N` tensors.
#[derive(Clone, Debug)]
pub struct Space<const N: usize> {
    /// From the innermost outwards. There is at least one, and only a single one can have a size of 1.
    pub dims: Vec<SpaceDim<N>>,
}

impl<const N: usize> Space<N> {
    /// The dimensions of `shape` that `innermost_first` lists, nested in that order. Two that are contiguous with each other in
    /// all tensors are merged. An empty list of strides stands for zeros.
    pub fn new(
        shape: &[usize],
        innermost_first: impl IntoIterator<Item = usize>,
        strides: [&[isize]; N],
    ) -> Self {
        let mut dims: Vec<SpaceDim<N>> = Vec::new();
        for dim in innermost_first.into_iter().filter(|&dim| shape[dim] != 1) {
            let strides = strides.map(|strides| strides.get(dim).copied().unwrap_or(0));
            match dims.last_mut() {
                Some(inner)
                    if inner.strides.map(|stride| stride.wrapping_mul(inner.size as isize)) == strides =>
                {
                    inner.size *= shape[dim]
                }
                _ => dims.push(SpaceDim { size: shape[dim], strides }),
            }
        }
        if dims.is_empty() {
            dims.push(SpaceDim { size: 1, strides: [0; N] });
        }
        Self { dims }
    }

    /// How many indices there are.
    pub fn items(&self) -> usize {
        self.dims.iter().map(|dim| dim.size).product()
    }

    /// Has the innermost dimension count vectors of `lanes` elements, which must divide its size.
    pub fn count_vectors(&mut self, lanes: usize) {
        let SpaceDim { size, strides } = self.inner();
        self.dims[0] =
            SpaceDim { size: size / lanes, strides: strides.map(|stride| stride * lanes as isize) };
    }

    /// The innermost dimension.
    #[inline]
    pub fn inner(&self) -> SpaceDim<N> {
        self.dims[0]
    }

    /// Calls `visit(item, offsets, len)` for each run of `items` along the innermost dimension, with its first item's offsets.
    #[inline(always)]
    pub fn for_each_run(&self, items: Range<usize>, mut visit: impl FnMut(usize, [isize; N], usize)) {
        fn advance<const N: usize>(offsets: &mut [isize; N], strides: [isize; N], steps: isize) {
            offsets
                .iter_mut()
                .zip(strides)
                .for_each(|(offset, stride)| *offset = offset.wrapping_add(stride.wrapping_mul(steps)));
        }
        let (mut indices, mut offsets, mut rest) = ([0; MAX_RANK], [0; N], items.start);
        for (index, dim) in indices.iter_mut().zip(&self.dims) {
            (*index, rest) = if rest < dim.size { (rest, 0) } else { (rest % dim.size, rest / dim.size) };
            advance(&mut offsets, dim.strides, *index as isize);
        }
        let (inner, mut item) = (self.inner(), items.start);
        while item < items.end {
            let len = (inner.size - indices[0]).min(items.end - item);
            visit(item, offsets, len);
            item += len;
            advance(&mut offsets, inner.strides, -(std::mem::take(&mut indices[0]) as isize));
            // Carries into the outer dimensions, as an odometer does.
            for (index, dim) in indices.iter_mut().zip(&self.dims).skip(1) {
                *index += 1;
                advance(&mut offsets, dim.strides, 1);
                if *index < dim.size {
                    break;
                }
                advance(&mut offsets, dim.strides, -(std::mem::take(index) as isize));
            }
        }
    }

    /// Calls `visit(item, offsets)` for each of `items`.
    #[inline(always)]
    pub fn for_each(&self, items: Range<usize>, mut visit: impl FnMut(usize, [isize; N])) {
        let strides = self.inner().strides;
        self.for_each_run(
            items,
            #[inline(always)]
            |item, first, len| {
                for step in 0..len {
                    visit(
                        item + step,
                        std::array::from_fn(|tensor| first[tensor] + step as isize * strides[tensor]),
                    );
                }
            },
        );
    }
}

/// The dense layout of `shape` whose dimensions are nested as those of `like`, which has the same rank.
pub fn dense_like(like: &Layout, shape: &[usize]) -> Result<Layout> {
    let order = Vec::from_iter(like.to_dense().outermost_first());
    let position = |dim| order.iter().position(|&other| other == dim).expect("the order has every dimension");
    Layout::contiguous(&Vec::from_iter(order.iter().map(|&dim| shape[dim])))?
        .permuted(&Vec::from_iter((0..shape.len()).map(position)))
}
