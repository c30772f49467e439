//! One thread's range of a `map`: it binds the slots to tensors and buffers, chunk by chunk, and runs the passes on them.

use std::ops::Range;

use polyop_handle::Element;
use polyop_ops::{
    Number,
    program::{BoundProgram, Instruction, MAX_INSTRUCTIONS, MAX_UNIFORMS},
};

use super::{
    flags, generated,
    loops::{GROUP, Place, STRIP, Slots},
    passes::{FIRST_TEMPORARY, FIRST_UNIFORM, Slot},
    plan::{Access, CHUNK, Interpreter},
};
use crate::{
    any_tensor::{AnyTensor, fill},
    blocking::blocks_of,
    caches::LINE_BYTES,
    scratch::Scratch,
    simd::{Lane, LaneKernel, Store, Vector, cast},
    span::{Span, SpanMut},
};

pub(super) struct Task<'a> {
    pub plan: &'a Interpreter,
    pub bound: &'a BoundProgram<'a>,
    pub tensors: &'a [AnyTensor<'a>],
    pub elements: Range<usize>,
}

fn lane<S: Lane>(number: Number) -> S {
    if S::IS_FLOAT { cast(number.to_f64()) } else { cast(number.to_i64()) }
}

impl LaneKernel for Task<'_> {
    type Output = ();

    fn run<V: Vector>(self) {
        let BoundProgram { program, uniforms, .. } = *self.bound;
        let Interpreter { ref transfers, temporaries, .. } = *self.plan;
        let buffer_len = |&(_, instruction): &(Slot, Instruction)| match instruction {
            Instruction::Load { tensor, .. }
                if matches!(self.plan.tensors[usize::from(tensor)].1, Access::Periodic(_)) =>
            {
                2 * CHUNK
            }
            _ => CHUNK,
        };
        let mut scratch = Scratch::take();
        let [splats, strips, mut rest] = scratch.spans::<V::Scalar, 3>([
            MAX_UNIFORMS * GROUP,
            temporaries * STRIP,
            transfers.iter().map(buffer_len).sum(),
        ]);
        let mut slots =
            Slots { sources: [Place::Same(*splats); _], targets: [(Place::Same(splats), Store::Cached); _] };
        for (index, &uniform) in uniforms[..program.uniform_count()].iter().enumerate() {
            fill::<V>(splats.slice(index * GROUP, GROUP), lane(uniform));
            slots.sources[FIRST_UNIFORM + index] = Place::Same(*splats.slice(index * GROUP, GROUP));
        }
        (0..temporaries).for_each(|index| {
            slots.set_target(FIRST_TEMPORARY + index, strips.slice(index * STRIP, STRIP), Store::Cached)
        });
        let mut buffers = [rest; MAX_INSTRUCTIONS];
        for (buffer, len) in buffers.iter_mut().zip(transfers.iter().map(buffer_len)) {
            (*buffer, rest) = (rest.slice(0, len), rest.slice(len, rest.len() - len));
        }
        // The loops have no tails, so the elements after the last whole group are a chunk of their own, in the buffers.
        let Range { start, end } = self.elements;
        let whole = end - (end - start) % GROUP;
        let needs_buffer = |&(slot, instruction): &(Slot, Instruction)| match instruction {
            Instruction::Load { tensor, .. } => {
                self.plan.tensors[usize::from(tensor)].1 != Access::Direct || self.plan.stored.contains(&slot)
            }
            Instruction::Store { .. } if V::NATIVE && self.plan.comparison.is_some() => false,
            Instruction::Store { tensor, .. } => {
                self.direct_output::<V::Scalar>(tensor.into(), start..whole).is_none()
            }
            _ => true,
        };
        let chunk_len = if transfers.iter().any(needs_buffer) { CHUNK } else { end - start };
        for chunk in blocks_of(start..whole, chunk_len).chain(blocks_of(whole..end, CHUNK)) {
            self.run_chunk::<V>(chunk, &buffers, &mut slots);
        }
    }
}

impl<'a> Task<'a> {
    fn run_chunk<V: Vector>(
        &self,
        chunk: Range<usize>,
        buffers: &[SpanMut<'a, V::Scalar>],
        slots: &mut Slots<'a, V::Scalar>,
    ) {
        let Self { plan, bound, .. } = *self;
        let transfers = || plan.transfers.iter().copied().zip(buffers.iter().copied());
        for ((slot, instruction), buffer) in transfers() {
            match instruction {
                Instruction::Load { tensor, .. } => {
                    slots.sources[slot] = self.load::<V>(slot, tensor.into(), chunk.clone(), buffer)
                }
                Instruction::Coordinate { coordinate, .. } | Instruction::Random { coordinate, .. } => {
                    let (space, origin) =
                        (&plan.coordinates[usize::from(coordinate)], bound.origins[usize::from(coordinate)]);
                    let step = space.inner().strides[0] as i64;
                    space.for_each_run(chunk.clone(), |item, [offset], len| {
                        let (first, to) =
                            (origin.wrapping_add(offset as i64), buffer.slice(item - chunk.start, len));
                        match instruction {
                            Instruction::Random { .. } => {
                                generated::random::<V>(bound.stream, first, step, to)
                            }
                            _ => generated::count_from::<V>(first, step, to),
                        }
                    });
                    slots.sources[slot] = Place::Chunk(*buffer);
                }
                Instruction::Store { tensor, .. } => {
                    let direct = self.direct_output(tensor.into(), chunk.clone());
                    slots.set_target(
                        slot,
                        direct.unwrap_or(buffer),
                        direct.map_or(Store::Cached, |_| plan.store),
                    );
                }
                Instruction::Compute { .. } => {}
            }
        }
        if let Some(opcode) = plan.comparison.filter(|_| V::NATIVE && chunk.len().is_multiple_of(GROUP)) {
            let [a, b, ..] = plan.passes[0].0.sources;
            // SAFETY: each task has elements of its own.
            let flags = unsafe { self.tensors[plan.tensors.len() - 1].claim() }
                .span_mut()
                .slice(chunk.start, chunk.len());
            return flags::compare::<V>(
                opcode,
                [slots.source(a, 0, chunk.len()), slots.source(b, 0, chunk.len())],
                flags,
            );
        }
        slots.run::<V>(&plan.passes, chunk.len().next_multiple_of(GROUP));
        for ((_, instruction), buffer) in transfers() {
            if let Instruction::Store { tensor, .. } = instruction
                && self.direct_output::<V::Scalar>(tensor.into(), chunk.clone()).is_none()
            {
                // SAFETY: each task has elements of its own.
                let (space, tensor) = (&plan.tensors[usize::from(tensor)].0, unsafe {
                    self.tensors[usize::from(tensor)].claim()
                });
                space.for_each_run(chunk.clone(), |item, [offset], len| {
                    tensor.store::<V>(
                        offset,
                        space.inner().strides[0],
                        *buffer.slice(item - chunk.start, len),
                        plan.store,
                    );
                });
            }
        }
    }

    /// The chunk in the tensor's own memory, if the loops can write it there. Non-temporal stores need whole cache lines.
    #[inline(always)]
    fn direct_output<S: Lane>(&self, tensor: usize, chunk: Range<usize>) -> Option<SpanMut<'a, S>> {
        if self.plan.tensors[tensor].1 != Access::Direct || !chunk.len().is_multiple_of(GROUP) {
            return None;
        }
        // SAFETY: each task has elements of its own.
        let span = unsafe { self.tensors[tensor].claim() }.span_mut::<S>().slice(chunk.start, chunk.len());
        (self.plan.store == Store::Cached || span.as_ptr().addr().is_multiple_of(LINE_BYTES)).then_some(span)
    }

    /// The place of the chunk of an input: in the tensor, or else in `buffer`.
    #[inline(always)]
    fn load<V: Vector>(
        &self,
        slot: usize,
        tensor: usize,
        chunk: Range<usize>,
        buffer: SpanMut<'a, V::Scalar>,
    ) -> Place<Span<'a, V::Scalar>> {
        let ((space, access), tensor) = (&self.plan.tensors[tensor], self.tensors[tensor]);
        let ([stride], mut place) = (space.inner().strides, Place::Chunk(*buffer));
        if let &Access::Periodic(period) = access {
            if chunk.start == self.elements.start {
                let len = period + CHUNK.min(self.elements.len());
                blocks_of(0..len, period)
                    .for_each(|part| tensor.load::<V>(0, stride, buffer.slice(part.start, part.len())));
            }
            return Place::Chunk(*buffer.slice(chunk.start % period, CHUNK));
        }
        // A value that is stored unchanged is copied, since an earlier store may overwrite its tensor.
        let may_borrow = tensor.dtype == V::Scalar::DTYPE
            && chunk.len().is_multiple_of(GROUP)
            && !self.plan.stored.contains(&slot);
        if may_borrow && *access == Access::Direct {
            return Place::Chunk(tensor.span().slice(chunk.start, chunk.len()));
        }
        space.for_each_run(chunk.clone(), |item, [offset], len| match stride {
            1 if len == chunk.len() && may_borrow => {
                place = Place::Chunk(tensor.span().slice(tensor.index(offset), len))
            }
            0 if len == chunk.len() => {
                fill::<V>(buffer.slice(0, GROUP), tensor.get(offset));
                place = Place::Same(*buffer);
            }
            0 if len <= V::LANES && item - chunk.start + V::LANES <= buffer.len() => {
                // A fixed length needs no loop. The next run overwrites the rest.
                buffer.slice(item - chunk.start, V::LANES).fill(tensor.get(offset));
            }
            _ => tensor.load::<V>(offset, stride, buffer.slice(item - chunk.start, len)),
        });
        place
    }
}
