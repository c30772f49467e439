//! One axis of a resampling as a sparse matrix in CSR form: for each result, the sources that it sums and their weights.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use polyop_ops::resampling::ResampledAxis;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tap {
    pub source: u64,
    pub weight: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    /// Where the taps of each result start, and where the last end. The identity has none.
    starts: &'a [u64],
    taps: &'a [Tap],
    pub sources: usize,
}

impl<'a> Table<'a> {
    pub(super) fn identity(len: usize) -> Self {
        Self { starts: &[], taps: &[], sources: len }
    }

    pub(super) fn is_identity(&self) -> bool {
        self.starts.is_empty()
    }

    pub(super) fn results(&self) -> usize {
        if self.is_identity() { self.sources } else { self.starts.len() - 1 }
    }

    /// The memory that [`Self::build`] takes, either way.
    pub(super) fn size_in_bytes(axis: &ResampledAxis) -> usize {
        let words = axis
            .output
            .saturating_mul(2 * axis.max_taps())
            .saturating_add(axis.input.max(axis.output))
            .saturating_add(2);
        if axis.is_identity() { 0 } else { words.saturating_mul(size_of::<u64>()) }
    }

    /// The axis's matrix or its transpose, in the front of `memory`, which is left with the rest.
    pub(super) fn build(axis: &ResampledAxis, transposed: bool, memory: &mut &'a mut [u8]) -> Self {
        if axis.is_identity() {
            return Self::identity(axis.input);
        }
        let own = memory.split_off_mut(..Self::size_in_bytes(axis)).expect("the workspace has room");
        let (taps, starts) = own.split_at_mut(axis.output * axis.max_taps() * size_of::<Tap>());
        let (taps, starts): (&mut [Tap], &mut [u64]) =
            (bytemuck::cast_slice_mut(taps), bytemuck::cast_slice_mut(starts));
        if !transposed {
            for (output, own) in taps.chunks_exact_mut(axis.max_taps()).enumerate() {
                own.iter_mut()
                    .zip(&*axis.taps(output))
                    .for_each(|(tap, &(input, weight))| *tap = Tap { source: input as u64, weight });
            }
            starts.iter_mut().zip((0..).step_by(axis.max_taps())).for_each(|(start, first)| *start = first);
            return Self { starts: &starts[..=axis.output], taps, sources: axis.input };
        }
        // A counting sort by input. Entry `input + 1` is that input's cursor, and so ends as the start of the next.
        starts.fill(0);
        (0..axis.output)
            .for_each(|output| axis.taps(output).iter().for_each(|&(input, _)| starts[input + 2] += 1));
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        for output in 0..axis.output {
            for &(input, weight) in axis.taps(output).iter() {
                taps[starts[input + 1] as usize] = Tap { source: output as u64, weight };
                starts[input + 1] += 1;
            }
        }
        Self { starts: &starts[..=axis.input], taps, sources: axis.output }
    }

    /// The taps of these results. The table must not be the identity.
    #[inline(always)]
    pub(super) fn taps(&self, results: Range<usize>) -> &'a [Tap] {
        &self.taps[self.starts[results.start] as usize..self.starts[results.end] as usize]
    }

    /// The range of the sources of these results.
    pub(super) fn sources_of(&self, results: Range<usize>) -> Range<usize> {
        if self.is_identity() {
            return results;
        }
        let ranges = self.taps(results).iter().map(|tap| tap.source as usize..tap.source as usize + 1);
        ranges.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end)).unwrap_or_default()
    }

    /// Whether each result is a copy of one source, as in padding and nearest-neighbour upsampling.
    pub(super) fn only_copies(&self) -> bool {
        self.is_identity()
            || (0..self.results())
                .all(|result| matches!(self.taps(result..result + 1), [Tap { weight: 1.0, .. }]))
    }

    /// Whether it is nearest-neighbour upsampling by 2.
    pub(super) fn doubles(&self) -> bool {
        self.results() == 2 * self.sources
            && self.only_copies()
            && (0..self.results()).all(|result| self.source_of(result) == result / 2)
    }

    /// The first source of `result`, which must have one.
    #[inline]
    pub(super) fn source_of(&self, result: usize) -> usize {
        if self.is_identity() { result } else { self.taps(result..result + 1)[0].source as usize }
    }

    /// The longest run of results that copy neighbouring sources, and the source of its first.
    pub(super) fn longest_copy(&self) -> (Range<usize>, usize) {
        if self.is_identity() {
            return (0..self.sources, 0);
        }
        let (mut longest, mut run) = ((0..0, 0), (0..0, 0));
        for result in 0..self.results() {
            let &[Tap { source, weight: 1.0 }] = self.taps(result..result + 1) else { continue };
            let goes_on = run.0.end == result && run.1 + run.0.len() == source as usize;
            run = if goes_on {
                (run.0.start..result + 1, run.1)
            } else {
                (result..result + 1, source as usize)
            };
            if run.0.len() > longest.0.len() {
                longest = run.clone();
            }
        }
        longest
    }
}
