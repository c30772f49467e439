//! The blocks of keys that a tile of queries sees, and the masks on their scores, which are keys × queries.

use std::ops::Range;

use polyop_handle::Element;

use super::call::{AttentionCall, QueryHead, masked};
use crate::{
    blocking::{balanced_size, blocks_of},
    gemm::MR,
    matrix::{MatrixMut, Shape, transpose},
    simd::{Lane, UNROLL, Vector, math::splat},
    span::SpanMut,
};

/// The keys of a block on the diagonal of a causal mask, where shorter blocks compute fewer hidden scores.
const DIAGONAL_BLOCK: usize = 32;

pub(super) struct KeyBlock {
    pub keys: Range<usize>,
    /// The tile's queries, without the groups of vectors at its start that see none of these keys.
    pub queries: Range<usize>,
    /// On the diagonal, how many of those queries come before the first key.
    blind: Option<usize>,
    /// At the start of a sliding window, how many of those queries still see the first key. It is negative if none has for a while.
    within_window: Option<isize>,
}

/// Which keys the queries of one sequence see.
#[derive(Clone, Copy)]
pub(super) struct Visibility {
    keys: usize,
    /// Under a causal mask, the last key that query 0 sees.
    diagonal: Option<usize>,
    /// The most keys that a query sees under that mask.
    window: usize,
}

impl Visibility {
    pub(super) fn of<T: Element, S: Lane>(call: &AttentionCall<'_, T, S>, sequence: usize) -> Self {
        let Some(pages) = call.pages else {
            return Self { keys: call.shape.keys, diagonal: call.is_causal.then_some(0), window: usize::MAX };
        };
        let keys = pages.lengths[sequence] as usize;
        let window = if pages.window == 0 { usize::MAX } else { pages.window };
        Self { keys, diagonal: Some(keys - pages.tokens(sequence).len()), window }
    }

    /// The end of the keys that some query of `tile` sees.
    pub(super) fn end(self, tile: &Range<usize>) -> usize {
        self.diagonal.map_or(self.keys, |diagonal| self.keys.min(diagonal + tile.end))
    }
}

/// The blocks of up to `longest` keys that some query of the `tile` sees.
pub(super) fn key_blocks<V: Vector>(
    seen: Visibility,
    tile: Range<usize>,
    longest: usize,
) -> impl Iterator<Item = KeyBlock> {
    // No query sees the keys after the diagonal. Every query sees those before it, unless they have left its window.
    let position = seen.diagonal.map_or(seen.keys, |diagonal| diagonal + tile.start);
    let diagonal = seen.keys.min(position)..seen.end(&tile);
    let before = (position + 1).saturating_sub(seen.window)..diagonal.start;
    let full_blocks = blocks_of(before.clone(), balanced_size(before.len(), longest, MR));
    full_blocks.chain(blocks_of(diagonal.clone(), DIAGONAL_BLOCK)).map(move |keys| {
        let blind = (keys.start >= diagonal.start).then(|| keys.start - position);
        let skipped = blind.map_or(0, |blind| blind - blind % (UNROLL * V::LANES));
        let expires_at = keys.start.saturating_add(seen.window);
        let within_window =
            (expires_at < position + tile.len()).then(|| expires_at as isize - (position + skipped) as isize);
        KeyBlock {
            keys,
            queries: tile.start + skipped..tile.end,
            blind: blind.map(|blind| blind - skipped),
            within_window,
        }
    })
}

impl KeyBlock {
    pub(super) fn shape(&self) -> Shape {
        Shape::new(self.keys.len(), self.queries.len())
    }

    /// Applies the call's masks to the block's `scores`. Each of `spare` has room for a matrix of their shape.
    pub(super) fn mask<V: Vector, T: Element>(
        &self,
        call: &AttentionCall<'_, T, V::Scalar>,
        head: QueryHead,
        scores: MatrixMut<'_, V::Scalar>,
        spare: [SpanMut<'_, V::Scalar>; 2],
    ) {
        let mask = call.shape.mask.map(|_| {
            let (rows, mask) =
                (MatrixMut::new(spare[0], self.keys.len()), MatrixMut::new(spare[1], self.queries.len()));
            for (row, query) in self.queries.clone().enumerate() {
                call.read_mask(head, query, self.keys.start, rows.row(row).slice(0, self.keys.len()));
            }
            transpose::<V>(rows, self.shape().transposed(), mask);
            mask
        });
        if mask.is_some() || self.blind.is_some() {
            apply_masks::<V>(scores, self.shape(), mask, call.mask_is_boolean, self.blind);
        }
        if let Some(within_window) = self.within_window {
            for key in 0..self.keys.len() {
                let seeing = (within_window + key as isize).clamp(0, self.queries.len() as isize) as usize;
                scores
                    .row(key)
                    .slice(seeing, self.queries.len() - seeing)
                    .fill(Element::from_f64(f64::NEG_INFINITY));
            }
        }
    }
}

/// Applies `mask` to scores of keys × queries. With `blind`, also the causal mask, under which that many queries come before key 0.
#[inline(never)]
fn apply_masks<V: Vector>(
    scores: MatrixMut<'_, V::Scalar>,
    shape: Shape,
    mask: Option<MatrixMut<'_, V::Scalar>>,
    is_boolean: bool,
    blind: Option<usize>,
) {
    V::vectorize(
        #[inline(always)]
        move || {
            scores.update::<V>(
                shape,
                #[inline(always)]
                |key, query, mut score| {
                    if let Some(mask) = mask {
                        score = masked(score, V::load(*mask.row(key), query), is_boolean);
                    }
                    match blind {
                        Some(blind) if query < blind + key => {
                            splat::<V>(f64::NEG_INFINITY).mask_tail(blind + key - query, score)
                        }
                        _ => score,
                    }
                },
            );
        },
    );
}
