//! One SIMD loop for each formula, unrolled by four vectors. The passes take turns on a strip of elements that stays in L1.
//!
//! A pass reads only its own operands, so a program would wait for one tensor after the other, and leave memory idle while it
//! computes. So the passes also prefetch the next strip. An accumulator machine would keep the values in registers, but its jump for
//! every eight vectors costs more than the stores that it saves.

use polyop_handle::Element;
use polyop_ops::program::{MAX_INSTRUCTIONS, MAX_TENSORS, Opcode};

use super::{
    cursor::Cursor,
    passes::{FIRST_TEMPORARY, Formula, Pass, Slot},
    prefetch::{LINE, PrefetchShare},
};
use crate::{
    blocking::blocks_of,
    simd::{
        Arithmetic, Lane, MAX_LANES, Store, UNROLL, Unrolled, Vector, cast,
        math::{self, MAX_ANGLE, splat},
        store_unrolled,
    },
    span::{Span, SpanMut, prefetch},
};

/// The most elements that one iteration takes. The loops have no tails, so their lengths are multiples of it.
pub(super) const GROUP: usize = UNROLL * MAX_LANES;

/// The elements of one pass.
pub(super) const STRIP: usize = 512;

/// The memory of a slot.
#[derive(Clone, Copy)]
pub(super) enum Place<T> {
    /// A value for each element of the chunk.
    Chunk(T),
    /// A value for each element of the current strip.
    Strip(T),
    /// One value for all elements, repeated for a [`GROUP`].
    Same(T),
}

impl<T> Place<T> {
    /// The memory, the index there of the strip that starts at `first`, and whether one value repeats.
    #[inline(always)]
    fn at(self, first: usize) -> (T, usize, bool) {
        match self {
            Self::Chunk(span) => (span, first, false),
            Self::Strip(span) => (span, 0, false),
            Self::Same(span) => (span, 0, true),
        }
    }
}

/// Where each slot is read, and where and how it is written.
pub(super) struct Slots<'a, S> {
    pub sources: [Place<Span<'a, S>>; FIRST_TEMPORARY + MAX_INSTRUCTIONS],
    pub targets: [(Place<SpanMut<'a, S>>, Store); FIRST_TEMPORARY + MAX_INSTRUCTIONS],
}

/// The operands of a pass on one strip. Each source says whether it repeats one value.
struct Operands<'a, S> {
    sources: [(Span<'a, S>, bool); 4],
    to: SpanMut<'a, S>,
    store: Store,
}

impl<'a, S: Lane> Slots<'a, S> {
    #[inline(always)]
    pub(super) fn set_target(&mut self, slot: Slot, span: SpanMut<'a, S>, store: Store) {
        (self.sources[slot], self.targets[slot]) = match slot < FIRST_TEMPORARY {
            true => (Place::Chunk(*span), (Place::Chunk(span), store)),
            false => (Place::Strip(*span), (Place::Strip(span), store)),
        };
    }

    /// The `len` values of `slot` from the chunk's element `first` on, and whether one value repeats.
    #[inline(always)]
    pub(super) fn source(&self, slot: Slot, first: usize, len: usize) -> (Span<'a, S>, bool) {
        let (span, first, repeats) = self.sources[slot].at(first);
        (span.slice(first, if repeats { GROUP } else { len }), repeats)
    }

    #[inline(always)]
    fn operands(
        &self,
        Pass { sources: [a, b, c, d], to, .. }: Pass,
        first: usize,
        len: usize,
    ) -> Operands<'a, S> {
        let source = |slot| self.source(slot, first, len);
        let ((to, first_of_target, _), store) = (self.targets[to].0.at(first), self.targets[to].1);
        Operands {
            sources: [source(a), source(b), source(c), source(d)],
            to: to.slice(first_of_target, len),
            store,
        }
    }

    /// Runs the passes on the first `len` elements of the chunk.
    #[inline(always)]
    pub(super) fn run<V: Vector<Scalar = S>>(&self, passes: &[(Pass, PrefetchShare)], len: usize) {
        if const { !S::IS_FLOAT } {
            self.of_integers(passes, len);
        } else if const { V::NATIVE } {
            self.of_floats::<V, UNROLL>(passes, len);
        } else {
            self.of_floats::<V, 1>(passes, len);
        }
    }

    fn of_integers(&self, passes: &[(Pass, PrefetchShare)], len: usize) {
        for strip in blocks_of(0..len, STRIP) {
            for &(pass, _) in passes {
                let Operands { sources: [a, b, c, _], to, .. } =
                    self.operands(pass, strip.start, strip.len());
                for at in 0..to.len() {
                    let values =
                        [a, b, c].map(|(span, repeats)| cast(span.get(if repeats { 0 } else { at })));
                    to.set(
                        at,
                        cast(if let Formula::Plain(opcode) = pass.formula {
                            opcode.of_integers(values)
                        } else {
                            values[0]
                        }),
                    );
                }
            }
        }
    }

    #[inline(never)]
    fn of_floats<V: Vector<Scalar = S>, const N: usize>(&self, passes: &[(Pass, PrefetchShare)], len: usize) {
        V::vectorize(
            #[inline(always)]
            move || {
                let mut streams = [std::ptr::null(); MAX_TENSORS];
                for strip in blocks_of(0..len, STRIP) {
                    for &(pass, ref share) in passes {
                        for (address, &slot) in streams.iter_mut().zip(&share.slots) {
                            let (span, first, _) = self.sources[slot].at(strip.start);
                            *address = span.as_ptr().wrapping_add(first + share.distance);
                        }
                        let operands = self.operands(pass, strip.start, strip.len());
                        compute::<V, N>(pass.formula, operands, (&streams[..share.slots.len()], share.step));
                    }
                }
            },
        );
    }
}

/// One pass. Its target may be one of its sources. It prefetches from each of `streams` on, `step` elements apart.
#[inline(always)]
fn compute<V: Vector, const N: usize>(
    formula: Formula,
    Operands { sources: [first, second, third, fourth], to, store }: Operands<'_, V::Scalar>,
    (streams, step): (&[*const V::Scalar], usize),
) {
    let (lanes, zero, one) =
        (Unrolled::<V, N>::LANES, Unrolled::<V, N>::zero(), splat::<Unrolled<V, N>>(1.0));
    let prefetch_for = {
        #[inline(always)]
        |at: usize| {
            for stream in streams {
                (0..lanes / LINE).for_each(|line| prefetch(stream.wrapping_add((at / LINE + line) * step)));
            }
        }
    };
    macro_rules! each {
        (|$($name:ident = $source:ident),+| $formula:expr) => {{
            let groups = to.len() / lanes;
            $(let mut $name = Cursor::<V, N>::new($source.0, $source.1, groups);)+
            for at in (0..groups).map(|group| group * lanes) {
                prefetch_for(at);
                // SAFETY: each cursor was made for a read in each iteration.
                $(let $name = unsafe { $name.read() };)+
                store_unrolled::<V, N>($formula, to, at, store);
            }
        }};
    }
    let opcode = match formula {
        Formula::Plain(opcode) => opcode,
        Formula::Copy => return each!(|a = first| a),
        Formula::MulAdd => return each!(|a = first, b = second, c = third| a.mul_add(b, c)),
        Formula::MulSubFrom => return each!(|a = first, b = second, c = third| c - a * b),
        Formula::SumOfProducts => {
            return each!(|a = first, b = second, c = third, d = fourth| c.mul_add(d, a * b));
        }
        Formula::DifferenceOfProducts => {
            return each!(|a = first, b = second, c = third, d = fourth| a * b - c * d);
        }
        Formula::SelectIfLess => {
            return each!(|a = first, b = second, c = third, d = fourth| a.if_less(b, c, d));
        }
        Formula::SelectIfAtMost => {
            return each!(|a = first, b = second, c = third, d = fourth| a.if_at_most(b, c, d));
        }
        Formula::DivByRoot => {
            return each!(|a = first, b = second, c = third, d = fourth| a / b.sqrt().mul_add(c, d));
        }
        Formula::ExpOfDifference => return each!(|a = first, b = second| math::exp(a - b)),
    };
    let exponent = if opcode == Opcode::Pow && second.1 { second.0.get(0).to_f64() } else { f64::NAN };
    match opcode {
        Opcode::Add => each!(|a = first, b = second| a + b),
        Opcode::Sub => each!(|a = first, b = second| a - b),
        Opcode::Mul => each!(|a = first, b = second| a * b),
        Opcode::Div => each!(|a = first, b = second| a / b),
        Opcode::Max => {
            each!(|a = first, b = second| Unrolled::from_fn(#[inline(always)] |n| a.0[n].max(b.0[n])))
        }
        Opcode::Min => each!(|a = first, b = second| a.min_or_nan(b)),
        Opcode::Equal => each!(|a = first, b = second| a.if_equal(b, one, zero)),
        Opcode::NotEqual => each!(|a = first, b = second| a.if_equal(b, zero, one)),
        Opcode::Less => each!(|a = first, b = second| a.if_less(b, one, zero)),
        Opcode::LessEqual => each!(|a = first, b = second| a.if_at_most(b, one, zero)),
        Opcode::Select => each!(|a = first, b = second, c = third| a.abs().if_at_most(zero, c, b)),
        Opcode::Abs => each!(|a = first| a.abs()),
        Opcode::Sqrt => each!(|a = first| a.sqrt()),
        Opcode::Round => each!(|a = first| math::round(a)),
        Opcode::Floor => each!(|a = first| {
            let nearest = math::round(a);
            a.if_less(nearest, nearest - one, nearest)
        }),
        Opcode::Exp => each!(|a = first| math::exp(a)),
        Opcode::Expm1 => each!(|a = first| math::exp_m1(a)),
        Opcode::Log => each!(|a = first| math::log(a)),
        Opcode::Log1p => each!(|a = first| math::log_1p(a)),
        Opcode::Erf => each!(|a = first| math::erf(a)),
        Opcode::Sigmoid => each!(|a = first| {
            let small = math::exp_of_negative(zero - a.abs());
            a.if_less(zero, small, one) / (one + small)
        }),
        Opcode::Sin | Opcode::Cos => each!(|a = first| sine(a, opcode == Opcode::Cos)),
        Opcode::Pow if exponent == 2.0 => each!(|a = first| a * a),
        Opcode::Pow if exponent == 3.0 => each!(|a = first| a * a * a),
        // The root of −∞ is NaN, but its power is +∞. Adding 0 turns the root of −0 into +0.
        Opcode::Pow if exponent == 0.5 => {
            each!(|a = first| a.if_at_most(splat(f64::NEG_INFINITY), a.abs(), a.sqrt() + zero))
        }
        Opcode::Pow if V::HAS_FMA => {
            each!(|a = first, b = second| Unrolled::from_fn(#[inline(always)] |n| math::power(a.0[n], b.0[n])))
        }
        Opcode::Pow => {
            each!(|a = first, b = second| Unrolled::from_fn(|n| a.0[n].zip_lanes(b.0[n], |a, b| cast(a.to_f64().powf(b.to_f64())))))
        }
        _ => unreachable!("{opcode:?} has no loop"),
    }
}

/// The sine or the cosine. Large angles are left to the maths library.
#[inline(always)]
fn sine<V: Vector, const N: usize>(x: Unrolled<V, N>, is_cosine: bool) -> Unrolled<V, N> {
    let exact = if is_cosine { f64::cos } else { f64::sin };
    if const { !V::HAS_FMA } {
        return x.map_lanes(exact);
    }
    let (size, limit, fast) = (x.abs(), splat(MAX_ANGLE), math::sine(x, is_cosine));
    let large_lanes = size.if_at_most(limit, Arithmetic::zero(), splat(1.0)).sum().sum();
    if large_lanes == Lane::of(0) { fast } else { size.if_at_most(limit, fast, x.map_lanes(exact)) }
}
