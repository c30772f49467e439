//! `binary`, along the runs of the result's innermost dimension. Along that, an input has a run too, or one element.

use polyop_handle::{Config, Element, Result};
use polyop_ops::{
    Context, Operator,
    copying::Dim,
    elementwise::{BinaryAlgorithm, arrange},
    ops::{self, binary},
};

use crate::{
    activation::Epilogue,
    simd::{self, At, Generic, Vector, math::all},
    span::{Span, SpanMut},
    stretches::{Target, slice, source},
};

pub(crate) struct Binary {
    target: Target,
    dims: Vec<Dim>,
}

impl Operator<ops::Binary> for Binary {
    fn make(it: &mut binary::Problem, config: &Config) -> Result<Self> {
        Ok(Self { dims: arrange(it)?, target: Target::new(config, [&mut it.a, &mut it.b, &mut it.out])? })
    }

    fn heap_size_in_bytes(&self) -> usize {
        size_of_val(&self.dims[..])
    }

    fn call(&self, operands: binary::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch(self.target.isa, self.target.dtype, Call(self, operands, context))
    }
}

/// An input along one run.
#[derive(Clone, Copy)]
struct Side<'a, V, T> {
    run: Option<Span<'a, T>>,
    only: V,
}

impl<'a, V: Vector, T: Element> Side<'a, V, T> {
    #[inline(always)]
    fn new(all: Span<'a, T>, first: usize, stride: isize, len: usize) -> Self {
        Self { run: (stride != 0).then(|| all.slice(first, len)), only: V::splat(simd::cast(all.get(first))) }
    }

    #[inline(always)]
    fn load(&self, at: At) -> V {
        match self.run {
            Some(run) => V::load(run, at),
            None => self.only,
        }
    }
}

#[inline(always)]
fn combine<V: Vector, T: Element>(
    algorithm: BinaryAlgorithm,
    [a, b]: [Side<'_, V, T>; 2],
    alpha: V,
    epilogue: &Epilogue,
    out: SpanMut<'_, T>,
) {
    use BinaryAlgorithm::*;
    let alpha = if algorithm == Sub { V::zero() - alpha } else { alpha };
    match algorithm {
        Add | Sub if epilogue.is_simple() => epilogue.write::<V, T, true>(
            out,
            None,
            #[inline(always)]
            |at| b.load(at).mul_add(alpha, a.load(at)),
        ),
        Mul if epilogue.is_simple() => epilogue.write::<V, T, true>(
            out,
            None,
            #[inline(always)]
            |at| b.load(at) * alpha * a.load(at),
        ),
        _ => epilogue.write::<V, T, false>(
            out,
            None,
            #[inline(always)]
            |at| {
                let (a, b) = (a.load(at), b.load(at) * alpha);
                match algorithm {
                    Mul => a * b,
                    Div => a / b,
                    Max => a.max(b),
                    Min => a.if_at_most(b, a, b.if_less(a, b, a + b)),
                    _ => a + b,
                }
            },
        ),
    }
}

struct Call<'a, 'b, 'c>(&'a Binary, binary::Operands<'b>, Context<'c>);

impl Generic for Call<'_, '_, '_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self(Binary { target, dims }, mut it, context) = self;
        let (a, b, out) = (slice::<T>(&it.a)?, it.b.as_slice::<T>()?, it.out.as_mut_slice::<T>()?);
        let (epilogue, algorithm, alpha, run) =
            (Epilogue::new(it.activation, target.store), it.algorithm, it.alpha, dims[0]);
        target.for_each(context.stream, [out.len(), 1], out, |range, out| {
            let (mut indices, mut offsets, mut rest) = ([0; polyop_handle::MAX_RANK], [0; 2], range.start);
            let shift = |offsets: [isize; 2], dim: &Dim, steps: isize| {
                [offsets[0] + steps * dim.from, offsets[1] + steps * dim.to]
            };
            for (index, dim) in indices.iter_mut().zip(dims) {
                (*index, rest) = (rest % dim.size, rest / dim.size);
                offsets = shift(offsets, dim, *index as isize);
            }
            V::vectorize(
                #[inline(always)]
                || {
                    let mut first = range.start;
                    while first < range.end {
                        let len = (run.size - indices[0]).min(range.end - first);
                        let sides = [
                            Side::new(source(a, out), offsets[0] as usize, run.from, len),
                            Side::new(Span::new(b), offsets[1] as usize, run.to, len),
                        ];
                        combine::<V, T>(algorithm, sides, all(alpha), &epilogue, out.slice(first, len));
                        first += len;
                        // On to the next run, carrying outwards.
                        let mut steps = len;
                        for (index, dim) in indices.iter_mut().zip(dims) {
                            let next = if *index + steps < dim.size { *index + steps } else { 0 };
                            (offsets, *index, steps) =
                                (shift(offsets, dim, next as isize - *index as isize), next, 1);
                            if next != 0 {
                                break;
                            }
                        }
                    }
                },
            );
        })
    }
}
