// Every activation and its gradient. Which one is a number at run time, and its parameters are the first three scalars.
// include include/math.wgsl

const IDENTITY = 0u;
const RELU = 1u;

// √(2/π).
const ROOT = 0.7978845608;
const CUBIC = 0.044715;

// The value at `x`, and `dy` times the derivative there.
struct Evaluated {
    value: vec4f,
    gradient: vec4f,
}

// The cases are numbered as `Function` lists them.
fn evaluate(function: u32, x: vec4f, dy: vec4f) -> Evaluated {
    let a = arguments.scalars.x;
    let b = arguments.scalars.y;
    let c = arguments.scalars.z;
    let zero = vec4f();
    let is_positive = below(zero, x);
    switch function {
        case IDENTITY: { return Evaluated(x, dy); }
        case RELU: { return Evaluated(select(x, zero, at_most(x, vec4(a))), select(dy, zero, at_most(x, vec4(a)))); }
        // leaky_relu
        case 2u: { return Evaluated(select(a * x, x, is_positive), select(a * dy, dy, is_positive)); }
        // clip
        case 3u: { return Evaluated(clip(x, a, b), select(zero, dy, below(vec4(a), x) & below(x, vec4(b)))); }
        // linear
        case 4u: { return Evaluated(a * x + b, a * dy); }
        // elu
        case 5u: {
            let grown = exponential(c * x);
            let less_1 = select(exponential_less_1(c * x), grown, c * x > vec4(80.0));
            return Evaluated(b * select(a * less_1, x, is_positive), b * select(a * c * grown * dy, dy, is_positive));
        }
        // hard_sigmoid
        case 9u: { return Evaluated(clip(x + 3.0, 0.0, 6.0) / 6.0, select(zero, dy / 6.0, below(abs(x), vec4(3.0)))); }
        // hard_swish
        case 10u: {
            let rising = select((x / 3.0 + 0.5) * dy, dy, at_most(vec4(3.0), x));
            return Evaluated(x * (clip(x + 3.0, 0.0, 6.0) / 6.0), select(rising, zero, at_most(x, vec4(-3.0))));
        }
        // tanh, scaled_tanh
        case 11u, 12u: {
            let scales = select(vec2(1.0), vec2(a, b), function == 12u);
            let slope = 4.0 * scales.x * scales.y * logistic(2.0 * scales.y * x).slope;
            return Evaluated(scales.x * hyperbolic_tangent(scales.y * x), slope * dy);
        }
        // softsign
        case 14u: {
            let inverse = select(not_a_number(), 1.0 / (1.0 + min(abs(x), vec4(1e30))), is_finite(x));
            return Evaluated(clip(x, -1e30, 1e30) * inverse, dy * inverse * inverse);
        }
        // mish. With e = eˣ and n = e·(e + 2), tanh(softplus(x)) is n / (n + 2).
        case 15u: {
            let e = exponential(min(x, vec4(40.0)));
            let inverse = 1.0 / (e * (e + 2.0) + 2.0);
            let gate = e * (e + 2.0) * inverse;
            let slope = select(4.0 * rounded(e * inverse) * rounded((e + 1.0) * inverse), zero, x > vec4(40.0));
            return Evaluated(x * gate, (gate + x * rounded(slope)) * dy);
        }
        // gelu
        case 17u: {
            let gate = rounded(normal(x));
            return Evaluated(x * gate, (gate + x * (ROOT / 2.0 * exponential(-0.5 * x * x))) * dy);
        }
        // square
        case 19u: { return Evaluated(x * x, 2.0 * x * dy); }
        // abs
        case 20u: { return Evaluated(abs(x), rounded(vec4f(is_positive) - vec4f(below(x, zero))) * dy); }
        // sqrt
        case 21u: {
            let root = select(sqrt(x), not_a_number(), below(x, zero));
            return Evaluated(root, dy / (2.0 * rounded(root)));
        }
        // exp
        case 22u: { return Evaluated(exponential(x), exponential(x) * dy); }
        // log
        case 23u: { return Evaluated(logarithm(x), dy / x); }
        // Those that are made of one sigmoid, of which the shader then has one copy.
        default: {
            var argument = x;
            switch function {
                case 8u: { argument = -x; }
                case 13u: { argument = a * x; }
                case 18u: { argument = 2.0 * ROOT * x * (1.0 + CUBIC * x * x); }
                default: {}
            }
            return of_logistic(function, x, dy, logistic(argument));
        }
    }
}

fn of_logistic(function: u32, x: vec4f, dy: vec4f, it: Logistic) -> Evaluated {
    switch function {
        // sigmoid
        case 7u: { return Evaluated(it.value, it.slope * dy); }
        // log_sigmoid
        case 8u: { return Evaluated(-it.softplus, it.value * dy); }
        // softplus
        case 13u: {
            let is_linear = below(arguments.scalars.yyyy, arguments.scalars.x * x);
            return Evaluated(select(it.softplus / arguments.scalars.x, x, is_linear), select(it.value * dy, dy, is_linear));
        }
        // silu
        case 16u: { return Evaluated(x * it.value, (it.value + x * it.slope) * dy); }
        // gelu_tanh
        default: {
            let product = 2.0 * ROOT * rounded(x * it.slope);
            return Evaluated(x * it.value, (it.value + product + rounded(product * x) * x * (3.0 * CUBIC)) * dy);
        }
    }
}
