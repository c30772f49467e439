//! The kernels that copy one tile of `rows × columns` elements. They work on pointers, since elements may be unaligned.
//!
//! | tile | kernel |
//! |---|---|
//! | a transposition of 4-byte elements, with AVX-512 | 16 × 16 squares in registers, of which the last overlap |
//! | any other transposition without a cast | squares of 128-bit rows in registers, and a scalar loop for the edges |
//! | between 2 or 3 planes and interleaved pixels | a loop with a constant stride, which the compiler vectorizes |
//! | contiguous rows, between f32 and a 16-bit float | conversion instructions |
//! | the rest | a scalar loop, which the compiler vectorizes where rows are contiguous |

use std::slice::{from_raw_parts, from_raw_parts_mut};

use polyop_handle::{DType, Element, Isa, TensorSpec, with_element};
use polyop_ops::copy::Dim;

use crate::simd::{self, At, MAX_LANES, SimdKernel, Vector, cast, transpose_16x16, transpose_128_bit};

/// Copies the tile of `rows` × `columns` elements that starts at the two addresses.
///
/// # Safety
/// The elements must be readable and writable, and have the dtypes and alignment that the kernel was chosen for.
pub(super) type TileKernel = unsafe fn(*const u8, *mut u8, Dim, Dim);

/// A strided loop with fewer iterations than this costs more than its body, so the rows become the inner loop if
/// they are longer.
const SHORT_LOOP: usize = 8;

pub(super) fn choose(from: &TensorSpec, to: &TensorSpec, isa: Isa) -> TileKernel {
    let is_vectorized = isa != Isa::Fallback && from.is_aligned() && to.is_aligned();
    let converts_halves = is_vectorized && simd::storage_dtype(isa, DType::F16) == DType::F16;
    match (from.dtype(), to.dtype()) {
        (DType::Bool, dtype) => with_element!(dtype, B => convert_bool::<u8, B>),
        (dtype, DType::Bool) => with_element!(dtype, A => convert_bool::<A, u8>),
        (a, b) if a == b => match a.size_in_bytes() {
            1 => move_bits::<1>,
            2 => move_bits::<2>,
            4 if is_vectorized => simd::dispatch(isa, DType::F32, ChooseWordKernel),
            4 => move_bits::<4>,
            _ => move_bits::<8>,
        },
        (half @ (DType::F16 | DType::BF16), DType::F32) if converts_halves => {
            simd::dispatch(isa, half, ChooseHalfKernel { widen: true })
        }
        (DType::F32, half @ (DType::F16 | DType::BF16)) if converts_halves => {
            simd::dispatch(isa, half, ChooseHalfKernel { widen: false })
        }
        (a, b) => with_element!(a, A => with_element!(b, B => convert::<A, B>)),
    }
}

/// # Safety
/// As for [`TileKernel`].
#[inline(always)]
unsafe fn scalar_loop<A, B>(
    from: *const u8,
    to: *mut u8,
    rows: Dim,
    columns: Dim,
    cast_element: impl Fn(A) -> B,
) {
    let (from, to) = (from.cast::<A>(), to.cast::<B>());
    let copy = |rows: Dim, columns: Dim| {
        for row in 0..rows.size as isize {
            for column in 0..columns.size as isize {
                // SAFETY: the element is in the tile.
                unsafe {
                    let value = from.offset(row * rows.from + column * columns.from).read_unaligned();
                    to.offset(row * rows.to + column * columns.to).write_unaligned(cast_element(value));
                }
            }
        }
    };
    if (columns.from, columns.to) == (1, 1) {
        // With constant strides, the compiler vectorizes it.
        copy(rows, Dim { from: 1, to: 1, ..columns });
    } else {
        let (outer, inner) = if columns.size < SHORT_LOOP && rows.size > columns.size {
            (columns, rows)
        } else {
            (rows, columns)
        };
        copy(outer, inner);
    }
}

unsafe fn convert<A: Element, B: Element>(from: *const u8, to: *mut u8, rows: Dim, columns: Dim) {
    // SAFETY: the caller's promise is the same.
    unsafe { scalar_loop(from, to, rows, columns, cast::<A, B>) }
}

unsafe fn convert_bool<A: Element, B: Element>(from: *const u8, to: *mut u8, rows: Dim, columns: Dim) {
    // SAFETY: the caller's promise is the same.
    unsafe { scalar_loop(from, to, rows, columns, |value: A| cast::<u8, B>((value != A::zeroed()).into())) }
}

/// Copies elements of `SIZE` bytes without a cast.
unsafe fn move_bits<const SIZE: usize>(from: *const u8, to: *mut u8, rows: Dim, columns: Dim) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match (rows, columns) {
            (Dim { from: 1, to: 2, .. }, Dim { size: 2, to: 1, .. }) => {
                return interleave::<[u8; SIZE], 2>(from.cast(), to.cast(), rows.size, columns.from);
            }
            (Dim { from: 1, to: 3, .. }, Dim { size: 3, to: 1, .. }) => {
                return interleave::<[u8; SIZE], 3>(from.cast(), to.cast(), rows.size, columns.from);
            }
            (Dim { size: 2, from: 1, .. }, Dim { from: 2, to: 1, .. }) => {
                return deinterleave::<[u8; SIZE], 2>(from.cast(), to.cast(), columns.size, rows.to);
            }
            (Dim { size: 3, from: 1, .. }, Dim { from: 3, to: 1, .. }) => {
                return deinterleave::<[u8; SIZE], 3>(from.cast(), to.cast(), columns.size, rows.to);
            }
            _ => {}
        }
    }
    let side = 16 / SIZE;
    let transposes = (rows.from, columns.to) == (1, 1) && columns.from != 1;
    let [square_rows, square_columns] =
        [rows, columns].map(|dim| if transposes { dim.size / side * side } else { 0 });
    let at = |row: usize, column: usize| {
        let bytes = |along_rows, along_columns| {
            (row as isize * along_rows + column as isize * along_columns) * SIZE as isize
        };
        (from.wrapping_offset(bytes(rows.from, columns.from)), to.wrapping_offset(bytes(rows.to, columns.to)))
    };
    for row in (0..square_rows).step_by(side) {
        for column in (0..square_columns).step_by(side) {
            let (from, to) = at(row, column);
            // SAFETY: the square is in the tile, and contiguous along the input's rows and the output's columns.
            unsafe {
                transpose_128_bit::<SIZE>(from, columns.from * SIZE as isize, to, rows.to * SIZE as isize)
            };
        }
    }
    // The edges that the squares leave: the columns beside them, and the rows below.
    for (row, column, height) in [(0, square_columns, square_rows), (square_rows, 0, rows.size - square_rows)]
    {
        let (from, to) = at(row, column);
        let width = columns.size - column;
        // SAFETY: these are parts of the tile.
        unsafe {
            scalar_loop(
                from,
                to,
                Dim { size: height, ..rows },
                Dim { size: width, ..columns },
                |bytes: [u8; SIZE]| bytes,
            )
        };
    }
}

/// Interleaves `N` planes that are `stride` apart, as from CHW to HWC with 3 channels. They are too few for a square.
///
/// # Safety
/// As for [`TileKernel`].
#[inline(always)]
unsafe fn interleave<E: Copy, const N: usize>(from: *const E, to: *mut E, len: usize, stride: isize) {
    // SAFETY: these are the tile's elements, and an input never overlaps its output.
    let (runs, out): ([&[E]; N], &mut [[E; N]]) = unsafe {
        (
            std::array::from_fn(|n| from_raw_parts(from.offset(n as isize * stride), len)),
            from_raw_parts_mut(to.cast(), len),
        )
    };
    for (index, out) in out.iter_mut().enumerate() {
        (0..N).for_each(|n| out[n] = runs[n][index]);
    }
}

/// The inverse of [`interleave`].
///
/// # Safety
/// As for [`TileKernel`].
#[inline(always)]
unsafe fn deinterleave<E: Copy, const N: usize>(from: *const E, to: *mut E, len: usize, stride: isize) {
    // SAFETY: these are the tile's elements, and an output overlaps neither itself nor its input.
    let (input, runs): (&[[E; N]], [&mut [E]; N]) = unsafe {
        (
            from_raw_parts(from.cast(), len),
            std::array::from_fn(|n| from_raw_parts_mut(to.offset(n as isize * stride), len)),
        )
    };
    for (index, input) in input.iter().enumerate() {
        (0..N).for_each(|n| runs[n][index] = input[n]);
    }
}

/// Chooses the kernel for aligned elements of 4 bytes.
struct ChooseWordKernel;

impl SimdKernel for ChooseWordKernel {
    type Output = TileKernel;

    fn run<V: Vector, T: Element>(self) -> TileKernel {
        if const { V::NATIVE && V::LANES == MAX_LANES } { move_words_16x16::<V> } else { move_bits::<4> }
    }
}

/// Transposes in AVX-512's vectors if the tile has room for a square. Shuffles only move bits, so f32 lanes serve
/// i32 too.
unsafe fn move_words_16x16<V: Vector>(from: *const u8, to: *mut u8, rows: Dim, columns: Dim) {
    let transposes = (rows.from, columns.to) == (1, 1) && columns.from > 1 && rows.to > 1;
    if !transposes || rows.size.min(columns.size) < V::LANES {
        // SAFETY: the caller's promise is the same.
        return unsafe { move_bits::<4>(from, to, rows, columns) };
    }
    let (from, to) = (from.cast::<V::Scalar>(), to.cast::<V::Scalar>());
    let (from_stride, to_stride) = (columns.from as usize, rows.to as usize);
    V::vectorize(
        #[inline(always)]
        || {
            for At { index: row, .. } in At::covering::<V>(rows.size) {
                for At { index: column, .. } in At::covering::<V>(columns.size) {
                    // SAFETY: the square is in the tile, and contiguous along the input's rows and the output's
                    // columns.
                    unsafe {
                        let from = from.add(row + column * from_stride);
                        let to = to.add(row * to_stride + column);
                        transpose_16x16::<V>((from, from_stride), (to, to_stride));
                    }
                }
            }
        },
    );
}

/// Chooses the kernel between f32 and a 16-bit float.
struct ChooseHalfKernel {
    widen: bool,
}

impl SimdKernel for ChooseHalfKernel {
    type Output = TileKernel;

    fn run<V: Vector, T: Element>(self) -> TileKernel {
        if self.widen { convert_halves::<V, T, f32> } else { convert_halves::<V, f32, T> }
    }
}

unsafe fn convert_halves<V: Vector, A: Element, B: Element>(
    from: *const u8,
    to: *mut u8,
    rows: Dim,
    columns: Dim,
) {
    if (columns.from, columns.to) != (1, 1) {
        // SAFETY: the caller's promise is the same.
        return unsafe { convert::<A, B>(from, to, rows, columns) };
    }
    V::vectorize(
        #[inline(always)]
        || {
            for row in 0..rows.size as isize {
                let from = from.cast::<A>().wrapping_offset(row * rows.from);
                let to = to.cast::<B>().wrapping_offset(row * rows.to);
                for column in (0..columns.size).step_by(V::LANES) {
                    let count = V::LANES.min(columns.size - column);
                    // SAFETY: the row is contiguous and aligned on both sides, and has `count` elements left.
                    unsafe { V::read(from.add(column), count).write(to.add(column), count) };
                }
            }
        },
    );
}
