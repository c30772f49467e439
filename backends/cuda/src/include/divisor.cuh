// Division by a number that the host knows, as a multiplication and a shift (Granlund and Montgomery, 1994).
#pragma once
#include "include/elements.cuh"

template <class I>
struct Divisor {
    I value, multiplier, shift;

    INLINE friend I operator/(I dividend, const Divisor& by) {
        if constexpr (sizeof(I) == 4) {
            return (u64(__umulhi(dividend, by.multiplier)) + dividend) >> by.shift;
        } else {
            // Wide indices stay below 2⁶³, so the sum fits.
            return (__umul64hi(dividend, by.multiplier) + dividend) >> by.shift;
        }
    }

    // The quotient, rounded up.
    INLINE I covering(I dividend) const { return dividend == 0 ? 0 : (dividend - 1) / *this + 1; }

    // Takes the lowest digit off `number`, in this base.
    INLINE I split_off(I& number) const {
        I quotient = number / *this, digit = number - quotient * value;
        number = quotient;
        return digit;
    }
};
