//! Each activation and its gradient, as one loop over an array of the lane type, unrolled by [`UNROLL`] vectors.
//!
//! Callers convert other dtypes around it, so the loops are compiled once for each vector type.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use polyop_ops::{Activation, activation::Function::*};

use crate::{
    simd::{
        Arithmetic, Lane, MAX_LANES, UNROLL, Unrolled, Vector,
        math::{erf, exp, exp_m1, exp_of_negative, log, log_1p_of_fraction, normal_tail, splat, tanh},
    },
    span::{Span, SpanMut},
};

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// The coefficient of x³ in the tanh approximation of GELU.
const GELU_CUBIC: f64 = 0.044_715;

/// e^−|x|, which can't overflow. Sigmoid and softplus are written in terms of it.
#[inline(always)]
fn exp_of_minus_abs<V: Arithmetic>(x: V) -> V {
    exp_of_negative(x.copysign(splat(-1.0)))
}

#[inline(always)]
pub(crate) fn sigmoid<V: Arithmetic>(x: V) -> V {
    let (small, one) = (exp_of_minus_abs(x), splat::<V>(1.0));
    x.if_less(V::zero(), small, one) / (one + small)
}

/// The sigmoid and its derivative.
#[inline(always)]
fn sigmoid_and_slope<V: Arithmetic>(x: V) -> [V; 2] {
    let (small, one) = (exp_of_minus_abs(x), splat::<V>(1.0));
    let large = one / (one + small);
    [x.if_less(V::zero(), small * large, large), small * large * large]
}

#[inline(always)]
fn softplus<V: Arithmetic>(x: V) -> V {
    x.clamp_min(V::zero()) + log_1p_of_fraction(exp_of_minus_abs(x))
}

#[inline(always)]
fn hard_sigmoid<V: Arithmetic>(x: V) -> V {
    (x + splat(3.0)).clamp_min(V::zero()).clamp_max(splat(6.0)) * splat(1.0 / 6.0)
}

/// `tanh(softplus(x))` and its derivative. With e = eˣ and n = e·(e + 2), it is n / (n + 2).
#[inline(always)]
fn mish_gate<V: Arithmetic>(x: V) -> [V; 2] {
    let e = exp(x.clamp_max(splat(40.0)));
    let two = splat::<V>(2.0);
    let (n, far) = (e * (e + two), splat::<V>(40.0));
    let inverse = two / (n + two);
    [n / (n + two), far.if_less(x, V::zero(), e * inverse * ((e + splat(1.0)) * inverse))]
}

/// `2·√(2/π)·(x + 0.044715·x³)`. Since `(1 + tanh u) / 2 = sigmoid(2u)`, `gelu_tanh` is `x` times the sigmoid of this.
#[inline(always)]
fn gelu_argument<V: Arithmetic>(x: V) -> V {
    x * (x * x).mul_add(splat(2.0 * SQRT_2_OVER_PI * GELU_CUBIC), splat(2.0 * SQRT_2_OVER_PI))
}

/// [`apply`] has no tail loop, so the length of its output must be a multiple of this.
pub(crate) const fn granularity<V: Vector>() -> usize {
    if V::NATIVE { UNROLL * V::LANES } else { V::LANES }
}

/// `out ← activation(x)`, or with a `dy`, `out ← dy·activation′(x)`. `out` may be either input.
#[inline(never)]
pub(crate) fn apply<V: Vector>(
    activation: Activation,
    x: Span<'_, V::Scalar>,
    dy: Option<Span<'_, V::Scalar>>,
    out: SpanMut<'_, V::Scalar>,
) {
    if V::NATIVE {
        apply_unrolled::<V, UNROLL>(activation, x, dy, out)
    } else {
        apply_unrolled::<V, 1>(activation, x, dy, out)
    }
}

/// `values ← activation(values)`, for any length. The elements after the last whole group of vectors go through a buffer.
pub(crate) fn apply_in_place<V: Vector>(activation: Activation, values: SpanMut<'_, V::Scalar>) {
    let rest = values.len() % granularity::<V>();
    let (whole, tail) = (values.slice(0, values.len() - rest), values.slice(values.len() - rest, rest));
    apply::<V>(activation, *whole, None, whole);
    if rest > 0 {
        let mut buffer = [<V::Scalar as Lane>::of(0); UNROLL * MAX_LANES];
        let buffer = SpanMut::new(&mut buffer).slice(0, granularity::<V>());
        buffer.slice(0, rest).copy_from(*tail);
        apply::<V>(activation, *buffer, None, buffer);
        tail.copy_from(*buffer.slice(0, rest));
    }
}

/// In elements, for when the arrays are whole tensors: the forward loop prefetches its input and its output this
/// far ahead.
const PREFETCH_DISTANCE: usize = 512;

#[inline(always)]
fn apply_unrolled<V: Vector, const N: usize>(
    activation: Activation,
    x: Span<'_, V::Scalar>,
    dy: Option<Span<'_, V::Scalar>>,
    out: SpanMut<'_, V::Scalar>,
) {
    let (function, parameters) = activation.reduced();
    let (x, dy) = (x.slice(0, out.len()), dy.map(|dy| dy.slice(0, out.len())));
    macro_rules! functions {
        (|$x:ident, $dy:ident, [$a:ident, $b:ident, $c:ident], $zero:ident, $one:ident| $($Function:pat => $value:expr, $gradient:expr;)*) => {
            match (function, dy) {$(
                ($Function, None) => V::vectorize(#[inline(always)] move || {
                    let ([$a, $b, $c], $zero, $one) = (constants::<Unrolled<V, N>>(parameters), Unrolled::<V, N>::zero(), splat::<Unrolled<V, N>>(1.0));
                    for at in (0..out.len() / (N * V::LANES)).map(|index| index * N * V::LANES) {
                        x.prefetch_range(at + PREFETCH_DISTANCE, N * V::LANES);
                        out.prefetch_range(at + PREFETCH_DISTANCE, N * V::LANES);
                        let $x = Unrolled::<V, N>::load(x, at);
                        Unrolled::store($value, out, at);
                    }
                }),
                ($Function, Some(dy)) => V::vectorize(#[inline(always)] move || {
                    let ([$a, $b, $c], $zero, $one) = (constants::<Unrolled<V, N>>(parameters), Unrolled::<V, N>::zero(), splat::<Unrolled<V, N>>(1.0));
                    for at in (0..out.len() / (N * V::LANES)).map(|index| index * N * V::LANES) {
                        let ($x, $dy) = (Unrolled::<V, N>::load(x, at), Unrolled::<V, N>::load(dy, at));
                        Unrolled::store($gradient, out, at);
                    }
                }),
            )*}
        };
    }
    // Each line is `function => value, gradient;`, where `a`, `b` and `c` are the activation's parameters.
    #[allow(unused_variables, reason = "each function uses a few")]
    {
        functions! {
            |x, dy, [a, b, c], zero, one|
            Identity => x, dy;
            Relu => x.if_at_most(a, zero, x), x.if_at_most(a, zero, dy);
            LeakyRelu => zero.if_less(x, x, a * x), zero.if_less(x, dy, a * dy);
            Clip => x.clamp_min(a).clamp_max(b), a.if_less(x, x.if_less(b, dy, zero), zero);
            Linear => a.mul_add(x, b), a * dy;
            Elu | Selu => b * zero.if_less(x, x, a * exp_m1(c * x)), b * dy * zero.if_less(x, one, a * c * exp(c * x));
            Sigmoid => sigmoid(x), sigmoid_and_slope(x)[1] * dy;
            LogSigmoid => zero - softplus(zero - x), sigmoid(zero - x) * dy;
            HardSigmoid => hard_sigmoid(x), x.abs().if_less(splat(3.0), dy / splat(6.0), zero);
            HardSwish => x * hard_sigmoid(x),
                x.if_at_most(splat(-3.0), zero, (one * splat(3.0)).if_at_most(x, dy, x.mul_add(splat(1.0 / 3.0), splat(0.5)) * dy));
            Tanh => tanh(x), sigmoid_and_slope(x + x)[1] * splat(4.0) * dy;
            ScaledTanh => a * tanh(b * x), a * b * splat(4.0) * sigmoid_and_slope((b + b) * x)[1] * dy;
            Softplus => b.if_less(a * x, x, softplus(a * x) / a), b.if_less(a * x, dy, sigmoid(a * x) * dy);
            Softsign => x / (one + x.abs()), dy / (one + x.abs()) / (one + x.abs()) + zero * x;
            Mish => x * mish_gate(x)[0], { let [gate, slope] = mish_gate(x); x.mul_add(slope, gate) * dy };
            Silu => x * sigmoid(x), { let [gate, slope] = sigmoid_and_slope(x); x.mul_add(slope, gate) * dy };
            Gelu => { let tail = normal_tail(x); x * x.if_less(zero, tail, one - tail) }, {
                let cdf = erf(x * splat(FRAC_1_SQRT_2)).mul_add(splat(0.5), splat(0.5));
                (x * splat(0.5 * SQRT_2_OVER_PI)).mul_add(exp_of_negative(x * x * splat(-0.5)), cdf) * dy
            };
            GeluTanh => x * sigmoid(gelu_argument(x)), {
                let [gate, slope] = sigmoid_and_slope(gelu_argument(x));
                let product = x * slope;
                (product * x * x).mul_add(splat(6.0 * SQRT_2_OVER_PI * GELU_CUBIC), product.mul_add(splat(2.0 * SQRT_2_OVER_PI), gate)) * dy
            };
            Square => x * x, (x + x) * dy;
            Abs => x.abs(), zero.if_less(x.abs(), one.copysign(x), zero) * dy;
            Sqrt => x.sqrt(), dy / (x.sqrt() * splat(2.0));
            Exp => exp(x), exp(x) * dy;
            Log => log(x), dy / x;
        }
    }
}

#[inline(always)]
fn constants<V: Arithmetic>([a, b, c]: [f64; 3]) -> [V; 3] {
    [splat(a), splat(b), splat(c)]
}
