//! The trait of a vector of i32, whose lanes may also be seen as 4 bytes or 2 halves.

use crate::simd::vector::{MAX_LANES, Vector};

/// The instruction that multiplies the 4 bytes of a lane with those of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "each architecture has some of them")]
pub(crate) enum ByteDot {
    /// x86's `vpdpbusd`: unsigned times signed bytes, summed into an i32.
    Vnni,
    /// ARM's `sdot`: signed times signed bytes, summed into an i32.
    Sdot,
    /// AVX2's `vpmaddubsw`: unsigned times signed bytes, summed in pairs into two i16, where large products would saturate.
    Maddubs,
}

/// Its values exist only after [`IntLevel`](super::IntLevel) has found their instructions. Arithmetic wraps around.
pub(crate) trait IntVector: Copy + 'static {
    /// As many f32.
    type Floats: Vector<Scalar = f32>;
    const LANES: usize = <Self::Floats as Vector>::LANES;
    const BYTES: usize = 4 * Self::LANES;
    const DOT: ByteDot;
    /// Whether there are 32 vector registers, and not 16.
    const HAS_32_REGISTERS: bool;

    /// Runs `kernel`, an `#[inline(always)]` closure, with the instructions of this vector and of its floats enabled.
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R;

    fn splat(value: i32) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn shift_left(self, count: usize) -> Self;
    /// A logical shift.
    fn shift_right(self, count: usize) -> Self;

    /// Replaces each byte, which must be below 16, by that entry of `table`.
    fn look_up_bytes(self, table: [u8; 16]) -> Self;

    /// Adds the products of the bytes of `a` and `b` to `self`, by [`Self::DOT`]. With `Maddubs`, `self` is two i16 in each lane.
    fn dot_bytes(self, a: Self, b: Self) -> Self;

    /// The i32 totals of sums that [`Self::dot_bytes`] has made.
    #[inline(always)]
    fn total(self) -> Self {
        if Self::DOT == ByteDot::Maddubs {
            Self::splat(0).dot_halves(self, Self::splat(0x1_0001))
        } else {
            self
        }
    }

    /// Negates the bytes of `self` where those of `signs` are negative, and clears them where those are 0. Only `Maddubs` has it.
    #[inline(always)]
    fn with_signs_of(self, _signs: Self) -> Self {
        unreachable!("this vector multiplies signed bytes in another way")
    }

    /// Adds the products of the two i16 in each lane of `a` and `b` to `self`.
    fn dot_halves(self, a: Self, b: Self) -> Self;

    /// `self + a·b`, where `a` is from 0 to 255 and `b` fits an i16. On x86 that is quicker than a product of whole lanes.
    #[inline(always)]
    fn mul_add_small(self, a: Self, b: Self) -> Self {
        self.dot_halves(a, b)
    }

    fn to_floats(self) -> Self::Floats;

    /// Rounds with ties to even. The values must fit.
    fn round(floats: Self::Floats) -> Self;

    /// Reads one byte into each lane.
    ///
    /// # Safety
    /// `LANES` bytes must be readable.
    unsafe fn read_bytes(from: *const u8) -> Self;

    /// Writes the lowest byte of each lane.
    ///
    /// # Safety
    /// `LANES` bytes must be writable.
    unsafe fn write_bytes(self, to: *mut u8);

    /// As [`Self::write_bytes`], for the first `count` lanes.
    ///
    /// # Safety
    /// `count` must be below `LANES`, and that many bytes must be writable.
    #[inline(always)]
    unsafe fn write_first_bytes(self, to: *mut u8, count: usize) {
        let mut bytes = [0; MAX_LANES];
        // SAFETY: the array has a byte for each lane, and the caller promises the rest.
        unsafe {
            self.write_bytes(bytes.as_mut_ptr());
            to.copy_from_nonoverlapping(bytes.as_ptr(), count);
        }
    }

    /// # Safety
    /// `BYTES` bytes must be readable.
    #[inline(always)]
    unsafe fn read<T>(from: *const T) -> Self {
        // SAFETY: the caller's promise. Any bits are a valid vector.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `BYTES` bytes must be writable.
    #[inline(always)]
    unsafe fn write<T>(self, to: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// The bits from `shift` up of each byte, of which `mask` keeps some.
    #[inline(always)]
    fn bits_of_bytes(self, shift: usize, mask: u8) -> Self {
        self.shift_right(shift).and(Self::splat(i32::from_ne_bytes([mask; 4])))
    }

    /// Byte `index` of each lane, as an unsigned number.
    #[inline(always)]
    fn byte(self, index: usize) -> Self {
        self.shift_right(8 * index).and(Self::splat(0xff))
    }
}

/// Implements methods of [`IntVector`] that are a few intrinsics each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
macro_rules! methods {
    ($(fn $name:ident($($arguments:tt)*) -> $Result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name($($arguments)*) -> $Result {
            // SAFETY: this type is used only where `IntLevel` has found its instructions.
            unsafe { $body }
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
pub(super) use methods;
