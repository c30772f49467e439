//! Random sizes, layouts and values, leaning toward the awkward ones.

use std::ops::RangeInclusive;

use polyop_handle::{DType, Layout, TensorSpec};

pub(crate) struct Draw(fastrand::Rng);

impl Draw {
    /// A stream of its own for each `purpose`, so that one tensor's values don't depend on which others there are.
    pub(crate) fn new(seed: u64, purpose: &str) -> Self {
        let mix = |state: u64, byte: u8| {
            (state ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
        };
        Self(fastrand::Rng::with_seed(purpose.bytes().chain([0]).fold(seed, mix)))
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    pub(crate) fn between(&mut self, least: usize, most: usize) -> usize {
        self.0.u64(least as u64..=most as u64) as usize
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() - 1)]
    }

    pub(crate) fn uniform(&mut self, least: f64, most: f64) -> f64 {
        least + (most - least) * self.0.f64()
    }

    /// Bell-shaped, with mean 0 and variance 1.
    pub(crate) fn noise(&mut self) -> f64 {
        let bits = self.0.u64(..);
        let sum: u64 = (0..3).map(|part| (bits >> (21 * part)) & 0x1f_ffff).sum();
        (sum as f64 / f64::from(1 << 21) - 1.5) * 2.0
    }

    pub(crate) fn float(&mut self) -> DType {
        self.pick(&[DType::F32, DType::F32, DType::F32, DType::F16, DType::BF16, DType::F64])
    }

    /// The dtype of a weight or a cache that goes with inputs of `dtype`. Beside f32, it is now and then narrower.
    pub(crate) fn perhaps_narrower(&mut self, dtype: DType) -> DType {
        if dtype == DType::F32 && self.chance(0.3) { self.pick(&[DType::F16, DType::BF16]) } else { dtype }
    }

    /// A size up to `most`: tiny, or within 1 of a power of two, where vector loops have their edge cases, or any.
    pub(crate) fn size(&mut self, most: usize) -> usize {
        let size = match self.between(0, 5) {
            0 => self.between(1, 3),
            1 | 2 => (4 << self.between(0, (most / 4).max(1).ilog2() as usize)) + self.between(0, 2) - 1,
            3 => self.between(1, most.min(20)),
            _ => self.between(1, most),
        };
        size.min(most)
    }

    /// A shape of at most `elements` elements. Its sizes are usually of one magnitude, but sometimes one dimension
    /// takes nearly all.
    pub(crate) fn shape(&mut self, rank: usize, mut elements: usize) -> Vec<usize> {
        let mut shape: Vec<_> = (1..=rank)
            .rev()
            .map(|left| {
                let fair = (elements as f64).powf(1.0 / left as f64) as usize;
                let size =
                    if self.chance(0.3) { self.size(elements) } else { self.size((3 * fair).min(elements)) };
                elements /= size;
                size
            })
            .collect();
        self.0.shuffle(&mut shape);
        shape
    }

    /// Now and then, makes one size 0.
    pub(crate) fn perhaps_empty(&mut self, shape: &mut [usize]) {
        if !shape.is_empty() && self.chance(0.03) {
            shape[self.between(0, shape.len() - 1)] = 0;
        }
    }

    /// A shape of one of the `ranks`, seldom of the lowest, and perhaps empty.
    pub(crate) fn any_shape(&mut self, ranks: RangeInclusive<usize>) -> Vec<usize> {
        let rank = self.between(*ranks.start(), *ranks.end()).max(self.between(0, 2));
        let elements = self.elements();
        let mut shape = self.shape(rank, elements / 2);
        self.perhaps_empty(&mut shape);
        shape
    }

    /// An axis, counted from either end.
    pub(crate) fn axis(&mut self, rank: usize) -> i64 {
        self.between(0, 2 * rank.max(1) - 1) as i64 - rank.max(1) as i64
    }

    pub(crate) fn divisor(&mut self, size: usize) -> usize {
        self.pick(&(1..=size.max(1)).filter(|&it| size.is_multiple_of(it)).collect::<Vec<_>>())
    }

    /// An input that may be in place, in the notation.
    pub(crate) fn overwritable(&mut self, dtype: DType, shape: &[usize], channels_last: bool) -> String {
        match self.chance(0.2) {
            true => format!("{}:in_place", self.output(dtype, shape, channels_last)),
            false => self.input(dtype, shape, channels_last).to_string(),
        }
    }

    /// Mostly small, and now and then enough to be cut into several tasks.
    pub(crate) fn elements(&mut self) -> usize {
        if self.chance(0.06) { 400_000 } else { self.pick(&[300, 4000, 20_000]) }
    }

    /// A tensor in any layout that can be written.
    pub(crate) fn output(&mut self, dtype: DType, shape: &[usize], channels_last: bool) -> TensorSpec {
        self.tensor(dtype, shape, channels_last, false)
    }

    /// Indices, as i64 or i32, in any layout without a broadcast.
    pub(crate) fn indices(&mut self, shape: &[usize]) -> TensorSpec {
        let dtype = self.pick(&[DType::I64, DType::I64, DType::I32]);
        self.output(dtype, shape, false)
    }

    /// A tensor in any layout.
    pub(crate) fn input(&mut self, dtype: DType, shape: &[usize], channels_last: bool) -> TensorSpec {
        self.tensor(dtype, shape, channels_last, true)
    }

    /// Usually the dense layout that `channels_last` names, since that is where the tuned kernels run.
    fn tensor(&mut self, dtype: DType, shape: &[usize], channels_last: bool, broadcasts: bool) -> TensorSpec {
        let dense = if channels_last ^ self.chance(0.08) {
            Layout::channels_last(shape)
        } else {
            Layout::contiguous(shape)
        };
        let dense = dense.expect("drawn shapes are small");
        if self.chance(0.8) {
            return TensorSpec::new(dtype, dense);
        }
        let mut order: Vec<_> = dense.outermost_first().rev().collect();
        if self.chance(0.4) {
            self.0.shuffle(&mut order);
        }
        let mut strides = vec![0; shape.len()];
        let mut stride = self.pick(&[1, 1, 2]);
        let everywhere = broadcasts && self.chance(0.1);
        for dim in order {
            if !(everywhere || (broadcasts && self.chance(0.1))) {
                strides[dim] = if self.chance(0.15) { -stride } else { stride };
                stride *=
                    (shape[dim].max(1) + if shape[dim] > 1 { self.pick(&[0, 0, 1, 3]) } else { 0 }) as isize;
            }
        }
        let layout = Layout::new(shape, &strides).expect("drawn shapes are small");
        TensorSpec::new(dtype, layout)
            .with_aligned(dtype.size_in_bytes() == 1 || layout.is_empty() || self.chance(0.8))
    }

    /// Overwrites a few of `values`, or most of them, with `specials`.
    pub(crate) fn sprinkle(&mut self, values: &mut [f64], specials: &[f64]) {
        let count = if self.chance(0.7) { self.between(1, 4) } else { 2 * values.len() };
        let only = self.chance(0.5).then(|| self.pick(specials));
        for _ in 0..count.min(2 * values.len()) {
            values[self.between(0, values.len() - 1)] = only.unwrap_or_else(|| self.pick(specials));
        }
    }
}

/// A list in the notation, such as `3,3`.
pub(crate) fn list(values: &[usize]) -> String {
    values.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}
