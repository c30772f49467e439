// One step of a recurrent layer but for its products. With a `dy`, its gradient. A thread has one hidden unit, with its gates in lanes.
// include include/math.wgsl

struct Sizes {
    hidden: u32,
    units: u32,
    cell: u32,
    gates: u32,
}

// As `RnnCell` lists them. The last is the GRU whose reset gate comes first.
const TANH = 0u;
const RELU = 1u;
const SIGMOID = 2u;
const LSTM = 3u;
const GRU = 4u;

fn gates() {
    let at = block * THREADS + thread;
    let sizes = arguments.sizes;
    if at >= sizes.units {
        return;
    }
    let cell = sizes.cell;
    let first = at / sizes.hidden * sizes.gates * sizes.hidden + at % sizes.hidden;
    var x = vec4f();
    var y = vec4f();
    for (var gate = 0u; gate < sizes.gates; gate++) {
        x[gate] = read_of_input(first + gate * sizes.hidden, 0u).x;
        y[gate] = read_of_state(first + gate * sizes.hidden, 0u).x;
    }
    let h = read_state(at, 0u).x;
    let c = read_state(sizes.units + at, 0u).x;

    // The first gate is an LSTM's input gate or a GRU's reset gate, and the second the forget or the update gate.
    let sums = x + y;
    let opened = logistic(sums);
    let open = opened.value;
    let candidate = hyperbolic_tangent(vec4(select(x.z + select(1.0, open.x, cell == GRU) * y.z, sums.x, cell == TANH))).x;
    let kept = open.y * c + open.x * candidate;
    let squashed = hyperbolic_tangent(vec4(kept)).x;
    let is_off = at_most(sums, vec4f()).x;
    let has_ended = has_lengths() && arguments.scalars.x >= read_lengths_or(at / sizes.hidden, 0u, 0.0).x;
    var next = vec2f();
    if !has_dy() {
        switch cell {
            case TANH: { next.x = candidate; }
            case RELU: { next.x = select(sums.x, 0.0, is_off); }
            case SIGMOID: { next.x = open.x; }
            case LSTM: { next = vec2(open.w * squashed, kept); }
            default: { next = vec2(candidate + open.y * (h - candidate), open.x * h); }
        }
        write_out(at, 0u, vec4(select(next.x, 0.0, has_ended)));
        next = select(next, vec2(h, c), has_ended);
    } else {
        let carried = read_later(at, 0u).x + read_later(2u * sizes.units + at, 0u).x;
        let dh = read_dy(at, 0u).x + carried;
        let dc = read_later(sizes.units + at, 0u).x;
        let of_candidate = 1.0 - candidate * candidate;
        var gradients = vec4f();
        switch cell {
            case TANH: { gradients.x = dh * of_candidate; }
            case RELU: { gradients.x = select(dh, 0.0, is_off); }
            case SIGMOID: { gradients.x = dh * opened.slope.x; }
            case LSTM: {
                let all_dc = dc + dh * open.w * (1.0 - squashed * squashed);
                gradients = vec4(all_dc * vec3(candidate, c, open.x), dh * squashed) * vec4(opened.slope.xy, of_candidate, opened.slope.w);
                next.y = all_dc * open.y;
            }
            default: {
                let of_new = dh * (1.0 - open.y) * of_candidate;
                gradients = vec4(vec2(select(dc * h, of_new * y.z, cell == GRU), dh * (h - candidate)) * opened.slope.xy, of_new, 0.0);
                next.x = dh * open.y + select(dc * open.x, 0.0, cell == GRU);
            }
        }
        next = select(next, vec2(carried, select(0.0, dc, cell == LSTM)), has_ended);
        for (var gate = 0u; gate < sizes.gates; gate++) {
            let both = gradients[gate] * vec2(1.0, select(1.0, open.x, cell == GRU && gate == 2u));
            write_out(first + gate * sizes.hidden, 0u, vec4(select(both.x, 0.0, has_ended)));
            write_out(sizes.units * sizes.gates + first + gate * sizes.hidden, 0u, vec4(select(both.y, 0.0, has_ended)));
        }
    }
    write_next(at, 0u, next.xxxx);
    write_next(sizes.units + at, 0u, next.yyyy);
}
