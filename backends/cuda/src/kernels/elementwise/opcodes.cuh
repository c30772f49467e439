// The arithmetic of a `map` program, and its random numbers.
#pragma once
#include "include/math.cuh"
#include "include/numbers.cuh"
#include "include/vector.cuh"

// Exponentiation by squaring. A negative exponent gives the quotient, rounded toward zero.
INLINE i64 integer_power(i64 base, i64 exponent) {
    if (exponent < 0 && base != 1 && base != -1) {
        return 0;
    }
    i64 result = 1;
    for (u64 bits = exponent; bits != 0; bits >>= 1) {
        result = bits & 1 ? times(result, base) : result;
        base = times(base, base);
    }
    return result;
}

// It is not inlined, so one copy serves all lanes.
template <class R>
OUT_OF_LINE R float_function(u32 opcode, R a, R b) {
    switch (opcode) {
    case OPCODE_POW:
        return pow(a, b);
    case OPCODE_DIV:
        return a / b;
    case OPCODE_ABS:
        return fabs(a);
    case OPCODE_SQRT:
        return sqrt(a);
    case OPCODE_FLOOR:
        return floor(a);
    case OPCODE_ROUND:
        return rint(a);
    case OPCODE_EXP:
        return exp(a);
    case OPCODE_EXPM1:
        return expm1(a);
    case OPCODE_LOG:
        return log(a);
    case OPCODE_LOG1P:
        return log1p(a);
    case OPCODE_SIGMOID:
        return Sigmoid<R>(a).value;
    case OPCODE_ERF:
        return erf(a);
    case OPCODE_SIN:
        return sin(a);
    default:
        return cos(a);
    }
}

template <class R, int N>
INLINE Array<R, N> compute(u32 opcode, Array<R, N> a, const Array<R, N>& b, const Array<R, N>& c) {
    auto in_all_lanes = [&](auto operation) {
        FOR_UNROLLED(lane, N) {
            a[lane] = operation(a[lane], b[lane], c[lane]);
        }
        return a;
    };
    switch (opcode) {
    case OPCODE_ADD:
        return in_all_lanes([](R a, R b, R) { return plus(a, b); });
    case OPCODE_SUB:
        return in_all_lanes([](R a, R b, R) { return plus(a, times(b, R(-1))); });
    case OPCODE_MUL:
        return in_all_lanes([](R a, R b, R) { return times(a, b); });
    case OPCODE_MAX:
        return in_all_lanes([](R a, R b, R) { return max_or_nan(a, b); });
    case OPCODE_MIN:
        return in_all_lanes([](R a, R b, R) { return min_or_nan(a, b); });
    case OPCODE_EQUAL:
        return in_all_lanes([](R a, R b, R) { return a == b; });
    case OPCODE_NOT_EQUAL:
        return in_all_lanes([](R a, R b, R) { return a != b; });
    case OPCODE_LESS:
        return in_all_lanes([](R a, R b, R) { return a < b; });
    case OPCODE_LESS_EQUAL:
        return in_all_lanes([](R a, R b, R) { return a <= b; });
    case OPCODE_SELECT:
        return in_all_lanes([](R a, R b, R c) { return a != 0 ? b : c; });
    default:
        if constexpr (IS_INTEGER<R>) {
            return in_all_lanes([](R a, R b, R) { return integer_power(a, b); });
        } else {
            return in_all_lanes([&](R a, R b, R) { return float_function(opcode, a, b); });
        }
    }
}

// Four adjacent numbers of a stream of Philox4x32-10.
struct PhiloxBlock {
    u64 counter;
    u32 words[4];

    // One of them, in [0, 1).
    INLINE float uniform(u32 index) const {
        u32 word = index & 2 ? (index & 1 ? words[3] : words[2]) : (index & 1 ? words[1] : words[0]);
        return (word >> 8) * 0x1p-24f;
    }
};

// The stream has the key and the high half of the counter.
template <class I>
INLINE PhiloxBlock philox(const I (&stream)[4], u64 counter) {
    u32 c0 = counter, c1 = counter >> 32, c2 = stream[2], c3 = stream[3];
    u32 k0 = stream[0], k1 = stream[1];
    for (int round = 0; round < 10; ++round) {
        u64 first = u64(0xD2511F53u) * c0;
        u64 second = u64(0xCD9E8D57u) * c2;
        c0 = u32(second >> 32) ^ c1 ^ k0;
        c1 = second;
        c2 = u32(first >> 32) ^ c3 ^ k1;
        c3 = first;
        k0 += 0x9E3779B9u;
        k1 += 0xBB67AE85u;
    }
    return {counter, {c0, c1, c2, c3}};
}
