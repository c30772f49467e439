// Every activation and its gradient. The function is a number at run time, so that no kernel has a variant for each. Only the
// identity has shaders of its own, without HAS_ACTIVATION, which compile in a fraction of the time.
// include include/math.wgsl

const SQRT_2_OVER_PI = 0.7978845608;
const GELU_CUBIC = 0.044715;

// The value at `x`, and `dy` times the derivative there.
struct Evaluated {
    value: vec4f,
    gradient: vec4f,
}

fn evaluate(function: u32, x: vec4f, dy: vec4f) -> Evaluated {
    if !HAS_ACTIVATION {
        return Evaluated(x, dy);
    }
    let a = args.activation.a;
    let b = args.activation.b;
    let c = args.activation.c;
    let zero = vec4f();
    let is_positive = less(zero, x);
    switch function {
        case ACTIVATION_IDENTITY: {
            return Evaluated(x, dy);
        }
        case ACTIVATION_RELU: {
            return Evaluated(select(x, zero, less_equal(x, vec4(a))), select(dy, zero, less_equal(x, vec4(a))));
        }
        case ACTIVATION_LEAKY_RELU: {
            return Evaluated(select(a * x, x, is_positive), select(a * dy, dy, is_positive));
        }
        case ACTIVATION_CLIP: {
            return Evaluated(clip(x, a, b), select(zero, dy, less(vec4(a), x) & less(x, vec4(b))));
        }
        case ACTIVATION_LINEAR: {
            return Evaluated(a * x + b, a * dy);
        }
        case ACTIVATION_ELU: {
            let power = exponential(c * x);
            let expm1 = select(exponential_minus_1(c * x), power, c * x > vec4(80.0));
            return Evaluated(b * select(a * expm1, x, is_positive), b * select(a * c * power * dy, dy, is_positive));
        }
        case ACTIVATION_HARD_SIGMOID: {
            return Evaluated(clip(x + 3.0, 0.0, 6.0) / 6.0, select(zero, dy / 6.0, less(abs(x), vec4(3.0))));
        }
        case ACTIVATION_HARD_SWISH: {
            let rising = select((x / 3.0 + 0.5) * dy, dy, less_equal(vec4(3.0), x));
            return Evaluated(x * (clip(x + 3.0, 0.0, 6.0) / 6.0), select(rising, zero, less_equal(x, vec4(-3.0))));
        }
        case ACTIVATION_TANH, ACTIVATION_SCALED_TANH: {
            let scales = select(vec2(1.0), vec2(a, b), function == ACTIVATION_SCALED_TANH);
            let slope = 4.0 * scales.x * scales.y * sigmoid(2.0 * scales.y * x).slope;
            return Evaluated(scales.x * hyperbolic_tangent(scales.y * x), slope * dy);
        }
        case ACTIVATION_SOFTSIGN: {
            let inverse = select(not_a_number(), 1.0 / (1.0 + min(abs(x), vec4(1e30))), is_finite(x));
            return Evaluated(clip(x, -1e30, 1e30) * inverse, dy * inverse * inverse);
        }
        // With e = eˣ and n = e·(e + 2), tanh(softplus(x)) is n / (n + 2).
        case ACTIVATION_MISH: {
            let e = exponential(min(x, vec4(40.0)));
            let inverse = 1.0 / (e * (e + 2.0) + 2.0);
            let gate = e * (e + 2.0) * inverse;
            let slope = select(4.0 * rounded(e * inverse) * rounded((e + 1.0) * inverse), zero, x > vec4(40.0));
            return Evaluated(x * gate, (gate + x * rounded(slope)) * dy);
        }
        case ACTIVATION_GELU: {
            let gate = rounded(normal_cdf(x));
            return Evaluated(x * gate, (gate + x * (SQRT_2_OVER_PI / 2.0 * exponential(-0.5 * x * x))) * dy);
        }
        case ACTIVATION_SQUARE: {
            return Evaluated(x * x, 2.0 * x * dy);
        }
        case ACTIVATION_ABS: {
            return Evaluated(abs(x), rounded(vec4f(is_positive) - vec4f(less(x, zero))) * dy);
        }
        case ACTIVATION_SQRT: {
            let root = select(sqrt(x), not_a_number(), less(x, zero));
            return Evaluated(root, dy / (2.0 * rounded(root)));
        }
        case ACTIVATION_EXP: {
            return Evaluated(exponential(x), exponential(x) * dy);
        }
        case ACTIVATION_LOG: {
            return Evaluated(logarithm(x), dy / x);
        }
        // Those that are made of one sigmoid, of which the shader then has one copy.
        default: {
            var argument = x;
            switch function {
                case ACTIVATION_LOG_SIGMOID: {
                    argument = -x;
                }
                case ACTIVATION_SOFTPLUS: {
                    argument = a * x;
                }
                case ACTIVATION_GELU_TANH: {
                    argument = 2.0 * SQRT_2_OVER_PI * x * (1.0 + GELU_CUBIC * x * x);
                }
                default: {}
            }
            return from_sigmoid(function, x, dy, sigmoid(argument));
        }
    }
}

fn from_sigmoid(function: u32, x: vec4f, dy: vec4f, gate: Sigmoid) -> Evaluated {
    switch function {
        case ACTIVATION_SIGMOID: {
            return Evaluated(gate.value, gate.slope * dy);
        }
        case ACTIVATION_LOG_SIGMOID: {
            return Evaluated(-gate.softplus, gate.value * dy);
        }
        case ACTIVATION_SOFTPLUS: {
            let is_linear = less(vec4(args.activation.b), args.activation.a * x);
            return Evaluated(select(gate.softplus / args.activation.a, x, is_linear), select(gate.value * dy, dy, is_linear));
        }
        case ACTIVATION_SILU: {
            return Evaluated(x * gate.value, (gate.value + x * gate.slope) * dy);
        }
        case ACTIVATION_GELU_TANH, default: {
            let product = 2.0 * SQRT_2_OVER_PI * rounded(x * gate.slope);
            return Evaluated(x * gate.value, (gate.value + product + rounded(product * x) * x * (3.0 * GELU_CUBIC)) * dy);
        }
    }
}

fn activate(x: vec4f) -> vec4f {
    return evaluate(args.activation.function, x, vec4f()).value;
}
