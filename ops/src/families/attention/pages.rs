//! Which keys of a paged cache each token sees.

use std::ops::Range;

use polyop_handle::{DType, Error, ErrorKind, Result};

use crate::{
    Operand, Planner, Scalar,
    indexing::{GatherAlong, checked_index},
    reduction::{Axes, Reducer},
};

/// The index tensors of a call on a paged cache, on the host.
#[derive(Clone, Copy, Debug)]
pub struct PageTables<'a> {
    /// The blocks of each sequence, in rows of one length.
    pub tables: &'a [i64],
    /// The keys of each sequence.
    pub lengths: &'a [i64],
    /// The first new token of each sequence, and the end of the last. Without it, each sequence has one.
    pub query_starts: Option<&'a [i64]>,
    /// The most keys that a token sees, or 0 for all.
    pub window: usize,
}

impl<'a> PageTables<'a> {
    /// Refuses whatever is out of range for so many `tokens`, and for a cache of `blocks` blocks of `size` keys. The other methods
    /// rely on that. Blocks that lie before every token's window are not read, so they may have been given back.
    pub fn check(&self, tokens: usize, blocks: usize, size: usize) -> Result<()> {
        let out_of_range =
            |name, complaint: String| Err(Error::new(ErrorKind::IndexOutOfRange, name, complaint));
        if let Some(starts) = self.query_starts
            && (starts[0] != 0 || !starts.is_sorted() || starts[starts.len() - 1] > tokens as i64)
        {
            return out_of_range(
                "query_starts",
                format!("must start at 0, never fall, and not exceed the {tokens} tokens"),
            );
        }
        for (sequence, &length) in self.lengths.iter().enumerate() {
            let (table, new) = (self.blocks(sequence), self.tokens(sequence));
            let length =
                checked_index("lengths", length, table.len().saturating_mul(size).saturating_add(1))?;
            if self.query_starts.is_some() && length < new.len() {
                return out_of_range(
                    "lengths",
                    format!("has {length}, but that sequence has {} new tokens", new.len()),
                );
            }
            if !new.is_empty() && length > 0 {
                let used = &table[self.keys(sequence, new.start).start / size..length.div_ceil(size)];
                used.iter().try_for_each(|&block| checked_index("block_tables", block, blocks).map(drop))?;
            }
        }
        Ok(())
    }

    /// The row of `sequence` in the tables.
    pub fn blocks(&self, sequence: usize) -> &'a [i64] {
        let pages = self.tables.len() / self.lengths.len();
        &self.tables[sequence * pages..][..pages]
    }

    /// The new tokens of `sequence`.
    pub fn tokens(&self, sequence: usize) -> Range<usize> {
        self.query_starts
            .map_or(sequence..sequence + 1, |starts| starts[sequence] as usize..starts[sequence + 1] as usize)
    }

    /// The sequence of `token`, unless the token is padding.
    pub fn sequence_of(&self, token: usize) -> Option<usize> {
        let sequence =
            self.query_starts.map_or(token, |starts| starts[1..].partition_point(|&end| end <= token as i64));
        (sequence < self.lengths.len()).then_some(sequence)
    }

    /// The positions of the keys that a `token` of `sequence` sees.
    pub fn keys(&self, sequence: usize, token: usize) -> Range<usize> {
        let end = self.lengths[sequence] as usize + token + 1 - self.tokens(sequence).end;
        if self.window == 0 { 0..end } else { end.saturating_sub(self.window)..end }
    }
}

/// Tables and lengths in which each of the packed `tokens` is a sequence of its own, which ends with that token. Padding gets no keys.
pub(super) fn for_each_token(
    planner: &mut Planner<'_>,
    tokens: usize,
    [tables, lengths, query_starts]: [Operand; 3],
) -> Result<[Operand; 2]> {
    let (sequences, pages) = (lengths.len(), tables.shape()[1]);
    let ends = query_starts.slice(0, 1..sequences + 1, 1)?;
    // A token's sequence is the number of sequences that end before it. For padding that is out of range, so the gathers give 0.
    let has_ended = planner.contiguous("query_starts", DType::I64, &[tokens, sequences])?;
    planner.map(DType::I64, |map| {
        map.write(has_ended, map.read(ends).le(map.coordinate(Scalar::fixed(0.0), &[1, 0])))
    })?;
    let sequence =
        planner.reduced(Reducer::Sum, Axes::one(has_ended, "query_starts", 1, true)?, DType::I64)?;
    let mut of_sequence = |source: Operand, columns: usize| {
        let source = planner.cast(source, DType::I64)?;
        let out = planner.contiguous(source.name(), DType::I64, &[tokens, columns])?;
        let gather = GatherAlong::problem(source, sequence.broadcast_to(&[tokens, columns])?, 0);
        planner.call::<GatherAlong>(gather.out(out)).map(|()| out)
    };
    let (tables, lengths) =
        (of_sequence(tables, pages)?, of_sequence(lengths.unsqueeze(1)?, 1)?.select(1, 0)?);
    let ends = of_sequence(ends.unsqueeze(1)?, 1)?.select(1, 0)?;
    planner.map(DType::I64, |map| {
        let (token, end) = (map.coordinate(Scalar::fixed(0.0), &[1]), map.read(ends));
        map.write(lengths, token.lt(end).select(map.read(lengths) - end + token + 1.0, 0.0));
    })?;
    Ok([tables, lengths])
}
