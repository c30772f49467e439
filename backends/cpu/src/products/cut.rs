//! Cuts the rows, terms or columns of a product into pieces.

use std::ops::Range;

use super::block::even_size;

/// `0..len` in pieces of `size`, which start afresh at each multiple of `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cut {
    len: usize,
    period: usize,
    pub size: usize,
}

impl Cut {
    /// The fewest equal pieces of at most about `most`, as a multiple of `unit`.
    pub(super) fn even(len: usize, most: usize, unit: usize) -> Self {
        Self::periodic(len, len, most, unit)
    }

    /// As [`Self::even`], within each `period`, which divides `len`.
    pub(super) fn periodic(len: usize, period: usize, most: usize, unit: usize) -> Self {
        let period = period.max(1);
        Self { len, period, size: even_size(period, most.max(1), unit).min(period) }
    }

    /// For an index with digits of these sizes, the fastest first. A piece has all of some digits, and a range of the next.
    pub(super) fn bricks(digits: &[usize], most: usize) -> Self {
        let (len, mut unit) = (digits.iter().product(), 1);
        for &size in digits {
            if unit * size > most {
                return Self {
                    len,
                    period: unit * size,
                    size: unit * even_size(size, (most / unit).max(1), 1),
                };
            }
            unit *= size;
        }
        Self::even(len, len, 1)
    }

    pub(super) fn count(self) -> usize {
        self.len / self.period * self.period.div_ceil(self.size)
    }

    /// Where piece `index` starts, or beyond the last one, the end.
    pub(super) fn start(self, index: usize) -> usize {
        let each = self.period.div_ceil(self.size);
        self.len.min(index / each * self.period + index % each * self.size)
    }

    pub(super) fn piece(self, index: usize) -> Range<usize> {
        self.starting_at(self.start(index))
    }

    pub(super) fn starting_at(self, start: usize) -> Range<usize> {
        start..(start + self.size).min((start + 1).next_multiple_of(self.period))
    }

    /// The pieces of a range that is made of whole ones.
    pub(super) fn within(self, mut range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let piece = (!range.is_empty()).then(|| self.starting_at(range.start))?;
            range.start = piece.end;
            Some(piece)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_follow_each_other_to_the_end() {
        for most in 1..130 {
            for cut in
                [Cut::bricks(&[3, 7, 5], most), Cut::even(105, most, 4), Cut::periodic(105, 35, most, 6)]
            {
                let pieces = Vec::from_iter((0..cut.count()).map(|index| cut.piece(index)));
                assert_eq!(pieces, Vec::from_iter(cut.within(0..105)));
                assert!(pieces.into_iter().flatten().eq(0..105) && cut.start(cut.count()) == 105, "{cut:?}");
            }
        }
    }
}
