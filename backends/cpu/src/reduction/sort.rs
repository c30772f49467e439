//! Sorting and top-k, with a line in each task.
//!
//! Each element becomes one unsigned integer: an order-preserving key in the high half, and its index in the low half. No two are
//! equal, so the standard library's unstable sort gives the stable order. For top-k, only elements that beat the k-th best so far
//! are kept as candidates, and a quickselect thins those out whenever their buffer is full.

use bytemuck::Pod;
use polyop_handle::{Config, DType, Element, Result};
use polyop_ops::{
    AxisSplit, Context, Operator,
    reduction::{SortAlong, sort_along},
};

use crate::{
    blocking::{blocks_of, nth_block},
    span::SharedMut,
    threads::{PLANNED_THREADS, parallel_chunks},
};

/// The elements whose keys are tested together, in a loop that the compiler vectorizes.
const GROUP: usize = 32;

/// Up to this length, a line is sorted as a whole by a sorting network, whose comparisons need no branch.
const SHORT_LINE: usize = 10;

/// The elements that are worth a task.
const TASK_ELEMENTS: usize = 4 << 10;

/// An element type that can be sorted.
trait Sorted: Element {
    type Key: Copy + Ord + std::ops::Not<Output = Self::Key>;
    /// A key and an index.
    type Entry: Pod + Ord + Send;

    /// Keys are ordered as the values are. NaN is the largest, and the two zeros are equal.
    fn key(self) -> Self::Key;
    fn entry(key: Self::Key, index: usize) -> Self::Entry;
    fn parts(entry: Self::Entry) -> (Self::Key, usize);
}

macro_rules! sorted {
    ($($T:ty: $Key:ty, $Entry:ty, |$value:ident, $sign:ident| $key:expr;)+) => {$(
        impl Sorted for $T {
            type Key = $Key;
            type Entry = $Entry;

            #[inline(always)]
            fn key(self) -> $Key {
                let ($value, $sign): (_, $Key) = (self, 1 << (<$Key>::BITS - 1));
                $key
            }

            #[inline(always)]
            fn entry(key: $Key, index: usize) -> $Entry {
                <$Entry>::from(key) << <$Key>::BITS | index as $Entry
            }

            #[inline(always)]
            fn parts(entry: $Entry) -> ($Key, usize) {
                ((entry >> <$Key>::BITS) as $Key, entry as $Key as usize)
            }
        }
    )+};
}

/// All bits of a negative float are flipped, and only the sign of a positive one. A branch on the sign would be mispredicted.
macro_rules! float_key {
    ($value:ident, $sign:ident) => {{
        let bits = ($value + 0.0).to_bits();
        if $value.is_nan() { !0 } else { bits ^ ((bits / $sign).wrapping_neg() | $sign) }
    }};
}

sorted! {
    f32: u32, u64, |value, sign| float_key!(value, sign);
    f64: u64, u128, |value, sign| float_key!(value, sign);
    i32: u32, u64, |value, sign| value.cast_unsigned() ^ sign;
    i64: u64, u128, |value, sign| value.cast_unsigned() ^ sign;
}

pub(super) struct Sort {
    split: AxisSplit,
    /// How many values of a line are kept, and how many candidates a task has room for.
    kept: usize,
    capacity: usize,
    task_lines: usize,
    entry_bytes: usize,
}

impl Sort {
    fn lines(&self) -> usize {
        self.split.outer * self.split.inner
    }
}

impl Operator<SortAlong> for Sort {
    fn make(problem: &mut sort_along::Problem, _: &Config) -> Result<Self> {
        let ((split, kept), own) = (SortAlong::arrange(problem), problem.input.dtype());
        let is_wide = own.size_in_bytes() == 8 || u32::try_from(split.length).is_err();
        let dtype = [[DType::I32, DType::I64], [DType::F32, DType::F64]][usize::from(own.is_float())]
            [usize::from(is_wide)];
        [&mut problem.input, &mut problem.values].into_iter().for_each(|tensor| tensor.require_dtype(dtype));
        Ok(Self {
            split,
            kept,
            capacity: split.length.min(kept.saturating_mul(2).saturating_add(2 * GROUP)),
            task_lines: (TASK_ELEMENTS / split.length)
                .max((split.outer * split.inner).div_ceil(PLANNED_THREADS)),
            entry_bytes: 2 * dtype.size_in_bytes(),
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        (self.lines().div_ceil(self.task_lines) * self.capacity).saturating_mul(self.entry_bytes)
    }

    fn call(&self, operands: sort_along::Operands<'_>, context: Context<'_>) -> Result<()> {
        match operands.input.dtype() {
            DType::F32 => self.run::<f32>(operands, context),
            DType::F64 => self.run::<f64>(operands, context),
            DType::I32 => self.run::<i32>(operands, context),
            _ => self.run::<i64>(operands, context),
        }
    }
}

impl Sort {
    fn run<T: Sorted>(&self, mut operands: sort_along::Operands<'_>, mut context: Context<'_>) -> Result<()> {
        let (AxisSplit { length, inner, .. }, descending) = (self.split, operands.descending);
        let input = operands.input.as_slice::<T>()?;
        let (values, indices) = (
            SharedMut::new(operands.values.as_mut_slice::<T>()?),
            SharedMut::new(operands.indices.as_mut_slice::<i64>()?),
        );
        let buffers: &mut [T::Entry] = bytemuck::cast_slice_mut(context.workspace.as_mut_bytes()?);
        parallel_chunks(context.stream, buffers, self.capacity, |task, candidates| {
            // SAFETY: each task has lines of its own.
            let (values, indices) = unsafe { (values.claim(), indices.claim()) };
            for line in nth_block(self.lines(), self.task_lines, task) {
                let (block, column) = if inner == 1 { (line, 0) } else { (line / inner, line % inner) };
                let elements = &input[block * length * inner + column..];
                if length <= SHORT_LINE {
                    sort_short_line(elements, inner, descending, candidates);
                } else {
                    let count = self.collect_candidates(elements, descending, candidates);
                    if count > self.kept {
                        candidates[..count].select_nth_unstable(self.kept - 1);
                    }
                    candidates[..self.kept].sort_unstable();
                }
                for (rank, &entry) in candidates[..self.kept].iter().enumerate() {
                    let (index, at) = (T::parts(entry).1, (block * self.kept + rank) * inner + column);
                    values.set(at, elements[index * inner]);
                    indices.set(at, index as i64);
                }
            }
        })
    }

    /// Puts the line's first `kept` entries among the `candidates`, and gives how many there are.
    fn collect_candidates<T: Sorted>(
        &self,
        elements: &[T],
        descending: bool,
        candidates: &mut [T::Entry],
    ) -> usize {
        let AxisSplit { length, inner, .. } = self.split;
        let key = |element: T| if descending { !element.key() } else { element.key() };
        candidates
            .iter_mut()
            .enumerate()
            .for_each(|(index, entry)| *entry = T::entry(key(elements[index * inner]), index));
        let (mut count, mut bound) = (candidates.len(), key(elements[0]));
        for group in blocks_of(candidates.len()..length, GROUP) {
            if count + GROUP > candidates.len() {
                (bound, count) =
                    (T::parts(*candidates[..count].select_nth_unstable(self.kept - 1).1).0, self.kept);
            }
            // An equal key comes later than the k-th best, so it loses.
            let has_candidate = match inner {
                1 => elements[group.clone()].iter().fold(false, |any, &element| any | (key(element) < bound)),
                _ => group.clone().any(|index| key(elements[index * inner]) < bound),
            };
            if has_candidate {
                for (index, key) in group.map(|index| (index, key(elements[index * inner]))) {
                    candidates[count] = T::entry(key, index);
                    count += usize::from(key < bound);
                }
            }
        }
        count
    }
}

/// Sorts all entries of a line whose elements are `stride` apart, by the network of insertion sort.
fn sort_short_line<T: Sorted>(elements: &[T], stride: usize, descending: bool, entries: &mut [T::Entry]) {
    for index in 0..entries.len() {
        let key = elements[index * stride].key();
        let mut largest = T::entry(if descending { !key } else { key }, index);
        for entry in &mut entries[..index] {
            (*entry, largest) = (largest.min(*entry), largest.max(*entry));
        }
        entries[index] = largest;
    }
}
