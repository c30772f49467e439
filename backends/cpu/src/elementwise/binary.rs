//! `binary`: `out = activation(a ∘ alpha·b)`, with broadcasting.
//!
//! The dimensions are coalesced, and the output's innermost one is a *row*. Along a row, each input is contiguous
//! or one repeated value.
//!
//! ```text
//! for each range of the flat output, in parallel
//!     long rows:   for each block of rows: find both inputs' offsets, and for each row: one vector loop
//!     short rows:  for each chunk: gather both inputs into L1, and then one vector loop
//! ```
//!
//! Add, subtract and multiply with at most a clamp have loops of their own. The rest share one, which goes through
//! the epilogue's chunks.

use std::ops::Range;

use polyop_handle::{Config, Element, Result};
use polyop_ops::{
    Context, Operator,
    copy::Dim,
    elementwise::{BinaryAlgorithm, arrange},
    ops::{self, binary},
};

use super::strided::Strided;
use crate::{
    activation::{Clamp, Epilogue, convert_and_store},
    machine,
    partition::{Target, extent_or},
    simd::{self, At, MAX_LANES, SimdKernel, Store, Vector, fill, math::splat},
    span::{Extent, Span, SpanMut},
};

/// Shorter rows are mostly tails and loop overhead, so they are gathered into chunks.
const MIN_DIRECT_ROW: usize = 24;

/// The same for the shared loop, which pays for the epilogue's buffer in each row.
const MIN_BUFFERED_ROW: usize = 256;

/// Shorter rows get ordinary stores, since too much of each lies in cache lines that it shares with its neighbours.
const MIN_NON_TEMPORAL_ROW: usize = 512;

/// How the inputs are read.
enum Access {
    /// Where they lie. These are the coalesced dimensions, innermost first, with `a`'s stride as `from` and `b`'s
    /// as `to`.
    Direct(Vec<Dim>),
    Gathered(Vec<Strided>),
}

pub(super) struct Binary {
    target: Target,
    access: Access,
}

impl Operator<ops::Binary> for Binary {
    fn make(problem: &mut binary::Problem, config: &Config) -> Result<Self> {
        let layout = problem.out.to_dense();
        problem.out.require_layout(layout);
        let access = match Strided::all(machine::isa(config)?, &[&mut problem.a, &mut problem.b], &layout)? {
            None => Access::Direct(arrange(problem)?),
            Some(strided) => {
                let [a, b] = [problem.a.broadcasted(layout.shape())?, problem.b.broadcasted(layout.shape())?];
                let (row, outer) = Dim::merged_in_order(layout.outermost_first().rev(), &a, &b);
                let has_own_loop = Clamp::of(problem.activation).is_some()
                    && matches!(
                        problem.algorithm,
                        BinaryAlgorithm::Add | BinaryAlgorithm::Sub | BinaryAlgorithm::Mul
                    );
                let min_row = if has_own_loop { MIN_DIRECT_ROW } else { MIN_BUFFERED_ROW };
                match row.size >= min_row.min(layout.len()) {
                    true => Access::Direct([row].into_iter().chain(outer).collect()),
                    false => Access::Gathered(strided),
                }
            }
        };
        Ok(Self { access, target: Target::new(config, [&mut problem.a, &mut problem.b, &mut problem.out])? })
    }

    fn heap_size_in_bytes(&self) -> usize {
        match &self.access {
            Access::Direct(dims) => size_of_val(&dims[..]),
            Access::Gathered(strided) => Strided::heap_size(strided),
        }
    }

    fn call(&self, operands: binary::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch(self.target.isa, self.target.dtype, BinaryCall { plan: self, operands, context })
    }
}

struct BinaryCall<'a, 'b, 'c> {
    plan: &'a Binary,
    operands: binary::Operands<'b>,
    context: Context<'c>,
}

impl SimdKernel for BinaryCall<'_, '_, '_> {
    type Output = Result<()>;
    const MEMORY_BOUND: bool = true;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self { plan: Binary { target, access }, mut operands, context } = self;
        let a = operands.a.as_ref().map(|a| Extent::<T>::of(Some(a)));
        let b = Extent::<T>::of(Some(&operands.b));
        let origins = [operands.a.as_ref().map_or(0, |a| -a.extent().start), -operands.b.extent().start];
        let out = operands.out.as_mut_slice::<T>()?;
        let operation = Operation { algorithm: operands.algorithm, alpha: operands.alpha };
        let [epilogue, into_spare] =
            [target.store, Store::Cached].map(|store| Epilogue::new(operands.activation, store));

        target.for_each(context.stream, out.len(), 1, out, |range, out| {
            let inputs = [extent_or(&a, out), b.span()];
            match access {
                Access::Direct(dims) => {
                    for_each_block(dims, inputs, origins, range, |block, row_len, inputs| {
                        combine::<V, T>(
                            operation,
                            inputs,
                            &epilogue,
                            out.slice(block.start, block.len()),
                            row_len,
                        );
                    })
                }
                Access::Gathered(strided) => {
                    Strided::for_each_chunk::<V, T>(
                        strided,
                        inputs.map(Some),
                        range,
                        &|chunk, inputs, spare| {
                            let len = chunk.len();
                            let out = out.slice(chunk.start, len);
                            let inputs = inputs.map(InputRows::contiguous);
                            match out.as_type() {
                                Some(out) => combine::<V, V::Scalar>(operation, inputs, &epilogue, out, len),
                                None => {
                                    combine::<V, V::Scalar>(
                                        operation,
                                        inputs,
                                        &into_spare,
                                        spare.slice(0, len),
                                        len,
                                    );
                                    convert_and_store::<V, T>(*spare, out, target.store);
                                }
                            }
                        },
                    );
                }
            }
        })
    }
}

/// Splits `range` of the output into blocks: whole rows along the second dimension, or a part of one row at either
/// end. `visit` gets each block, the length of its rows, and both inputs for it. `origins` are the offsets of the
/// inputs' first elements.
#[inline(always)]
fn for_each_block<'a, T: Element>(
    dims: &[Dim],
    [a, b]: [Span<'a, T>; 2],
    origins: [isize; 2],
    range: Range<usize>,
    visit: impl Fn(Range<usize>, usize, [InputRows<'a, T>; 2]),
) {
    let row = dims[0];
    let rows = dims.get(1).copied().unwrap_or(Dim::UNIT);
    let mut first = range.start;
    while first < range.end {
        let [mut a_first, mut b_first] = origins;
        let mut rest = first;
        for dim in dims {
            let index = (rest % dim.size) as isize;
            a_first += index * dim.from;
            b_first += index * dim.to;
            rest /= dim.size;
        }
        let len = (row.size - first % row.size).min(range.end - first);
        let count = if len == row.size {
            ((range.end - first) / len).min(rows.size - first / len % rows.size)
        } else {
            1
        };
        let inputs = [
            InputRows {
                span: a,
                first: a_first as usize,
                row_stride: rows.from,
                is_broadcast: row.from == 0,
            },
            InputRows { span: b, first: b_first as usize, row_stride: rows.to, is_broadcast: row.to == 0 },
        ];
        visit(first..first + count * len, len, inputs);
        first += count * len;
    }
}

#[derive(Clone, Copy)]
struct Operation {
    algorithm: BinaryAlgorithm,
    alpha: f64,
}

/// One input, for a block of rows.
#[derive(Clone, Copy)]
struct InputRows<'a, T> {
    span: Span<'a, T>,
    first: usize,
    row_stride: isize,
    /// Whether each row is one repeated value, and not contiguous values.
    is_broadcast: bool,
}

impl<'a, T: Element> InputRows<'a, T> {
    fn contiguous(span: Span<'a, T>) -> Self {
        Self { span, first: 0, row_stride: 0, is_broadcast: false }
    }

    /// The function that loads the vectors of `row`. A broadcast value is repeated in `spare` and the index is
    /// masked to 0, so one loop without a branch serves both kinds of row.
    #[inline(always)]
    fn loader<V: Vector>(
        self,
        row: usize,
        len: usize,
        spare: SpanMut<'a, T>,
    ) -> impl Fn(At) -> V + use<'a, V, T> {
        let first = self.first.wrapping_add_signed(self.row_stride * row as isize);
        let (values, index_mask) = if self.is_broadcast {
            spare.fill(self.span.get(first));
            (spare.pointer(0, MAX_LANES), 0)
        } else {
            (self.span.pointer(first, len), usize::MAX)
        };
        #[inline(always)]
        move |at| {
            let count = at.available.min(V::LANES);
            assert!(at.index < (len + 1).saturating_sub(count));
            // SAFETY: the elements lie in the row, or they are the first of the spare ones.
            unsafe { V::read(values.add(at.index & index_mask), count) }
        }
    }
}

/// Computes `out`, which is rows of `len` elements.
#[inline(never)]
fn combine<V: Vector, T: Element>(
    Operation { algorithm, alpha }: Operation,
    [a, b]: [InputRows<'_, T>; 2],
    epilogue: &Epilogue,
    out: SpanMut<'_, T>,
    len: usize,
) {
    use BinaryAlgorithm::*;
    let mut spares = [[T::zeroed(); MAX_LANES]; 2];
    let [a_spare, b_spare] = spares.each_mut().map(|spare| SpanMut::new(spare));
    let rows = out.len() / len;
    let alpha = if algorithm == Sub { -alpha } else { alpha };
    let clamp = epilogue.clamp;
    // Runs `$body` for each row, with the two loaders, alpha as a vector, and the row of the output.
    macro_rules! for_each_row {
        (|$a:ident, $b:ident, $alpha:ident, $out:ident| $body:expr) => {
            V::vectorize(
                #[inline(always)]
                move || {
                    for row in 0..rows {
                        let ($a, $b) = (a.loader::<V>(row, len, a_spare), b.loader::<V>(row, len, b_spare));
                        let $alpha = splat::<V>(alpha);
                        let $out = out.slice(row * len, len);
                        $body
                    }
                },
            )
        };
    }
    // The loop with `$value` and the clamp fused into it.
    macro_rules! fused {
        (|$a:ident, $b:ident, $alpha:ident| $value:expr) => {
            for_each_row!(|a, b, $alpha, out| {
                let clamp = clamp.unwrap_or(Clamp::NONE).splat::<V>();
                let value = {
                    #[inline(always)]
                    |at| {
                        let ($a, $b): (V, V) = (a(at), b(at));
                        clamp.apply($value)
                    }
                };
                fill(out, if len >= MIN_NON_TEMPORAL_ROW { epilogue.store } else { Store::Cached }, value)
            })
        };
    }
    match algorithm {
        Add | Sub if clamp.is_some() => fused!(|a, b, alpha| b.mul_add(alpha, a)),
        Mul if clamp.is_some() => fused!(|a, b, alpha| b * alpha * a),
        _ => for_each_row!(|a, b, alpha, out| epilogue.write_in_chunks(
            out,
            None,
            #[inline(always)]
            |at| {
                let (a, b) = (a(at), b(at) * alpha);
                match algorithm {
                    Mul => a * b,
                    Div => a / b,
                    Max => a.max(b),
                    // Where neither comparison holds, one is NaN, and so is their sum.
                    Min => a.if_at_most(b, a, b.if_less(a, b, a + b)),
                    _ => a + b,
                }
            },
        )),
    }
}
