//! The usual way: blocks of both matrices go through the microkernel. The right one may have been packed beforehand.

use std::ops::Range;

use polyop_handle::Element;

use super::{
    Call,
    block::{Block, Lines, pieces},
    finish::Tile,
    gather::gather,
    job::Job,
    microkernel::{Panels, evenly, multiply, pair_up, width},
    tiles::{Buffers, Share},
    upcoming::Upcoming,
};
use crate::{
    simd::Vector,
    span::{Span, SpanMut},
};

impl Job {
    /// The distance between the rows of the left matrix, if it is read where it lies. Rows that share cache sets are worth
    /// copying if many columns read them.
    pub(super) fn left_in_place(&self) -> Option<usize> {
        self.left
            .pitch_in_place()
            .filter(|pitch| !self.has_pairs && (self.columns <= 128 || !pitch.is_multiple_of(512)))
    }

    pub(super) fn gather_right<'a, V: Vector, T: Element>(
        &self,
        call: &Call<'_, T>,
        (group, terms, columns): (usize, Range<usize>, Range<usize>),
        [lanes, spare]: [SpanMut<'a, V::Scalar>; 2],
    ) -> Block<'a, V::Scalar> {
        let (b, half) = (Block::new(lanes, columns.len()), self.folded(terms.len()));
        gather::<V, T>(
            &call.inputs,
            self.right.part(group, columns.clone(), terms.clone()).transposed(),
            b,
            spare,
        );
        if V::HAS_PAIRS && half < terms.len() {
            let low = b.lanes.slice(half * b.pitch, (terms.len() - half) * b.pitch);
            V::vectorize(
                #[inline(always)]
                move || pair_up(b.lanes, *low),
            );
        }
        b
    }

    pub(super) fn sum_blocks<V: Vector, T: Element>(
        &self,
        (call, packed): (&Call<'_, T>, Option<&[V::Scalar]>),
        Share { tile, terms: depth }: &Share,
        next: Option<&Share>,
        Buffers { sums, left, right, spare, addresses, offsets }: Buffers<'_, V::Scalar>,
    ) {
        let [rows, columns] = tile.sizes();
        for terms in pieces(depth.clone(), self.block) {
            let (part, half) =
                (self.left.part(tile.group, tile.rows.clone(), terms.clone()), self.folded(terms.len()));
            let in_place = self.left_in_place().and_then(|pitch| {
                let x = call.inputs[self.left.tensor?].span().as_type()?;
                let first =
                    (part.start + self.left.rows.place(tile.rows.start)).offset as usize + terms.start;
                Some(Lines { lanes: x.slice(first, x.len() - first), pitch })
            });
            let a = in_place.unwrap_or_else(|| {
                let a = Block::new(left, terms.len());
                gather::<V, T>(&call.inputs, part, a, spare);
                if V::HAS_PAIRS && self.has_pairs {
                    V::vectorize(
                        #[inline(always)]
                        || {
                            (0..rows).for_each(|row| {
                                pair_up(a.line(row), *a.line(row).slice(half, terms.len() - half))
                            })
                        },
                    );
                }
                a.lines()
            });
            let following = match terms.end < depth.end {
                true => Some((tile, terms.end..depth.end)),
                false => next.map(|next| (&next.tile, next.terms.clone())),
            };
            let following =
                following.map(|(tile, terms)| (tile, terms.start..terms.end.min(terms.start + self.block)));
            let b = match packed {
                None => {
                    let b = self.gather_right::<V, T>(
                        call,
                        (tile.group, terms.clone(), tile.columns.clone()),
                        [right, spare],
                    );
                    Panels::side_by_side::<V>(*b.lanes, evenly(offsets.slice(0, half), b.pitch))
                }
                Some(packed) => {
                    let place = |(tile, terms): &(&Tile, _)| {
                        self.packed_at(width::<V>(), tile.group, terms, tile.columns.start)
                    };
                    let places = [place(&(tile, terms.clone())), following.as_ref().map_or(0, place)];
                    Panels::packed::<V>(
                        Span::new(packed),
                        places,
                        evenly(offsets.slice(0, half), width::<V>()),
                    )
                }
            };
            let mut upcoming = Upcoming::new(addresses);
            if terms.end == self.depth && depth.start == 0 {
                call.note_results(&mut upcoming, &self.results, tile);
            }
            if let Some((tile, terms)) = following {
                call.note(&mut upcoming, self.left.part(tile.group, tile.rows.clone(), terms.clone()));
                if packed.is_none() {
                    call.note(&mut upcoming, self.right.part(tile.group, tile.columns.clone(), terms));
                }
            }
            let (sizes, adds) = ([rows, columns], terms.start > depth.start);
            if const { V::HAS_PAIRS } && self.has_pairs {
                multiply::<V, true>(a, b, sizes, sums, adds, &upcoming);
            } else {
                multiply::<V, false>(a, b, sizes, sums, adds, &upcoming);
            }
        }
    }
}
