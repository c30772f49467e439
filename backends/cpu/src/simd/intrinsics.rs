//! The table of intrinsics that an ISA provides, and that a [`Native`](super::native::Native) vector is made of.

use bytemuck::Pod;

/// The intrinsics of one ISA. The functions are safe because only a `Native` vector calls them, and one exists only
/// after `dispatch` has found the ISA on this CPU.
pub(super) trait Intrinsics: Copy + 'static {
    /// A register of f32, or of their bits.
    type Floats: Pod;
    /// As many 16-bit floats.
    type Halves: Pod;
    /// The outcome of a comparison, for each lane.
    type Mask: Copy;
    const HAS_FMA: bool = true;
    const HAS_BF16_DOT: bool = false;
    /// Whether [`Self::read_partial`] is as quick as reading a whole register, and can do that too.
    const HAS_MASKED_LOADS: bool = false;

    fn is_present() -> bool;
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R;

    fn splat(value: f32) -> Self::Floats;
    fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul_add(a: Self::Floats, b: Self::Floats, addend: Self::Floats) -> Self::Floats;
    fn sqrt(a: Self::Floats) -> Self::Floats;
    fn max_or_nan(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn clamp_min(value: Self::Floats, bound: Self::Floats) -> Self::Floats;
    fn clamp_max(value: Self::Floats, bound: Self::Floats) -> Self::Floats;
    fn sum(a: Self::Floats) -> f32;
    fn max_lane(a: Self::Floats) -> f32;

    fn is_less(a: Self::Floats, b: Self::Floats) -> Self::Mask;
    fn is_at_most(a: Self::Floats, b: Self::Floats) -> Self::Mask;
    fn is_nan(a: Self::Floats) -> Self::Mask;
    fn mask_or(a: Self::Mask, b: Self::Mask) -> Self::Mask;
    fn select(mask: Self::Mask, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats;

    // These see each lane as an i32.
    fn and(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn or(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn add_i32(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn shift_left(a: Self::Floats, count: i32) -> Self::Floats;
    fn shift_right(a: Self::Floats, count: i32) -> Self::Floats;
    fn to_integers(a: Self::Floats) -> Self::Floats;
    fn to_floats(a: Self::Floats) -> Self::Floats;

    fn deinterleave(a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2];
    fn interleave(a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2];

    fn widen_f16(halves: Self::Halves) -> Self::Floats;
    fn narrow_f16(a: Self::Floats) -> Self::Halves;

    /// A bf16 is the upper half of an f32, so these only move bits. Rounding is left to the caller.
    fn widen_bf16(halves: Self::Halves) -> Self::Floats;
    fn truncate_to_bf16(a: Self::Floats) -> Self::Halves;

    #[inline(always)]
    fn scheduling_barrier(a: Self::Floats) -> Self::Floats {
        a
    }

    #[inline(always)]
    fn dot_bf16(_a: Self::Floats, _b: Self::Floats, _addend: Self::Floats) -> Self::Floats {
        unreachable!("this ISA has no bf16 dot product")
    }

    /// Reads the first `bytes` of `R`, which is `Floats` or `Halves`, and zeros the rest.
    ///
    /// # Safety
    /// They must be readable, whole lanes, and fewer than `R` has.
    #[inline(always)]
    unsafe fn read_partial<R: Pod>(from: *const u8, bytes: usize) -> R {
        // SAFETY: the caller's promise is the same.
        unsafe { read_by_copy(from, bytes) }
    }

    /// Writes the first `bytes` of `register`.
    ///
    /// # Safety
    /// They must be writable, whole lanes, and fewer than `R` has.
    #[inline(always)]
    unsafe fn write_partial<R: Pod>(register: R, to: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe { write_by_copy(register, to, bytes) }
    }

    /// # Safety
    /// `to` must be writable and aligned to the size of `R`.
    #[inline(always)]
    unsafe fn write_non_temporal<R: Pod>(register: R, to: *mut R) {
        // SAFETY: it is writable.
        unsafe { to.write_unaligned(register) }
    }
}

/// # Safety
/// As for [`Intrinsics::read_partial`].
#[inline(always)]
pub(super) unsafe fn read_by_copy<R: Pod>(from: *const u8, bytes: usize) -> R {
    let mut register = R::zeroed();
    // SAFETY: both sides have `bytes` bytes.
    unsafe { copy_in_pieces(from, bytemuck::bytes_of_mut(&mut register).as_mut_ptr(), bytes) };
    register
}

/// # Safety
/// As for [`Intrinsics::write_partial`].
#[inline(always)]
pub(super) unsafe fn write_by_copy<R: Pod>(register: R, to: *mut u8, bytes: usize) {
    // SAFETY: both sides have `bytes` bytes.
    unsafe { copy_in_pieces(bytemuck::bytes_of(&register).as_ptr(), to, bytes) }
}

/// A short copy for ISAs without masked loads, with one move for each set bit of `bytes`.
/// It is cold, so that a caller saves its registers only on the way here.
///
/// # Safety
/// `bytes` must be even, under 16, and valid on both sides.
#[cold]
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, bytes: usize) {
    for piece in [8, 4, 2].into_iter().filter(|piece| bytes & piece != 0) {
        let done = bytes & !(2 * piece - 1);
        // SAFETY: the higher bits and this one add up to at most `bytes`.
        unsafe { from.add(done).copy_to_nonoverlapping(to.add(done), piece) };
    }
}

/// Implements functions of [`Intrinsics`], each by one expression. Arguments without a type are `Floats`.
macro_rules! instructions {
    (@type) => { Self::Floats };
    (@type $type:ty) => { $type };
    ($($name:ident($($argument:ident $(: $type:ty)?),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($argument: instructions!(@type $($type)?)),*) -> instructions!(@type $($result)?) {
            // SAFETY: the CPU has this level, or there would be no vector to get here. The instructions touch no
            // memory.
            unsafe { $body }
        }
    )*};
}
pub(super) use instructions;

/// Runs `$kernel` in a function that is compiled with the `$features`.
macro_rules! enabled {
    ($($features:literal,)+ $kernel:ident) => {{
        #[inline]
        $(#[target_feature(enable = $features)])+
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: a vector type is used only once the dispatch has found its instructions.
        unsafe { enabled($kernel) }
    }};
}
pub(super) use enabled;
