// One step of a recurrent layer but for its products. With a `dy`, its gradient. A thread has one hidden unit.
#include "include/divisor.cuh"
#include "include/math.cuh"
#include "include/tile.cuh"

enum Cell { TANH, RELU, SIGMOID, LSTM, GRU, GRU_RESET_FIRST };

template <class I>
struct Step {
    Divisor<I> hidden;
    I units, cell, gates;
};

template <class F, class T = Element<F>, class R = Real<F>, class I = Index<F>>
KERNEL gates(const T* of_input, const T* of_state, const T* state, const T* dy, const T* later, const R* lengths, T* next, T* out,
             Step<I> sizes, R time) {
    I at = I(blockIdx.x) * THREADS + threadIdx.x, units = sizes.units, hidden = sizes.hidden.value, cell = sizes.cell;
    if (at >= units) return;
    I sequence = at, first = sizes.hidden.split_off(sequence);
    first += sequence * sizes.gates * hidden;
    R x[4] = {}, y[4] = {}, h = widen(state[at]), c = widen(state[units + at]);
    EACH(gate, 4) if (gate < sizes.gates) x[gate] = widen(of_input[first + gate * hidden]), y[gate] = widen(of_state[first + gate * hidden]);

    // The first gate is an LSTM's input gate or a GRU's reset gate, and the second the forget or the update gate.
    Sigmoid<R> a(x[0] + y[0]), b(x[1] + y[1]), output(x[3] + y[3]);
    R candidate = tanh(cell == TANH ? x[0] + y[0] : x[2] + (cell == GRU ? a.value : 1) * y[2]);
    R kept = b.value * c + a.value * candidate, squashed = cell == LSTM ? tanh(kept) : 0;
    bool has_ended = lengths && time >= lengths[sequence];
    if (!dy) {
        R result = cell == LSTM ? output.value * squashed : cell > LSTM ? candidate + b.value * (h - candidate)
                 : cell == TANH ? candidate : cell == SIGMOID ? a.value : x[0] + y[0] <= 0 ? 0 : x[0] + y[0];
        convert(out[at], has_ended ? 0 : result);
        convert(next[at], has_ended ? h : result);
        convert(next[units + at], has_ended ? c : cell == LSTM ? kept : cell > LSTM ? a.value * h : 0);
        return;
    }

    R carried = widen(later[at]) + widen(later[2 * units + at]), dh = widen(dy[at]) + carried, dc = widen(later[units + at]);
    R gradients[4] = {}, direct = 0, of_candidate = 1 - candidate * candidate;
    if (has_ended) {
        direct = carried;
    } else if (cell == LSTM) {
        dc += dh * output.value * (1 - squashed * squashed);
        gradients[0] = dc * candidate * a.slope, gradients[1] = dc * c * b.slope;
        gradients[2] = dc * a.value * of_candidate, gradients[3] = dh * squashed * output.slope;
        dc *= b.value;
    } else if (cell > LSTM) {
        gradients[2] = dh * (1 - b.value) * of_candidate, gradients[1] = dh * (h - candidate) * b.slope;
        gradients[0] = (cell == GRU ? gradients[2] * y[2] : dc * h) * a.slope;
        direct = dh * b.value + (cell == GRU ? 0 : dc * a.value);
    } else {
        gradients[0] = cell == TANH ? dh * of_candidate : cell == SIGMOID ? dh * a.slope : x[0] + y[0] <= 0 ? 0 : dh;
    }
    EACH(gate, 4) if (gate < sizes.gates) {
        convert(out[first + gate * hidden], gradients[gate]);
        convert(out[units * sizes.gates + first + gate * hidden], gradients[gate] * (cell == GRU && gate == 2 && !has_ended ? a.value : 1));
    }
    convert(next[at], direct);
    convert(next[units + at], cell == LSTM ? dc : 0);
}
