"""Recurrent networks, attention and the operators around it."""

import torch
from torch.nn import functional

from .registry import aten, normal, oracle, sizes

GATES = {"tanh": 1, "relu": 1, "sigmoid": 1, "lstm": 4, "gru": 3, "gru_reset_first": 3}


def step(cell, x, h, c, w_ih, w_hh, b_ih=None, b_hh=None):
    """PyTorch's own cell where it has one."""
    if cell == "lstm":
        return aten.lstm_cell(x, [h, c], w_ih, w_hh, b_ih, b_hh)
    if cell in ("gru", "tanh", "relu"):
        return getattr(aten, "gru_cell" if cell == "gru" else f"rnn_{cell}_cell")(
            x, h, w_ih, w_hh, b_ih, b_hh
        ), c
    of_input, of_state = functional.linear(x, w_ih, b_ih), functional.linear(h, w_hh, b_hh)
    if cell == "sigmoid":
        return (of_input + of_state).sigmoid(), c
    reset, update, _ = (of_input + of_state).sigmoid().chunk(3, 1)
    new = (of_input + functional.linear(reset * h, w_hh, b_hh)).tanh().chunk(3, 1)[2]
    return (1 - update) * new + update * h, c


def rnn(input, cell, direction, params, h0, c0, num_layers, lengths):
    """Each sequence runs alone."""
    (steps, batch, _), hidden = input.shape, params[1].shape[1]
    leftward = {"left2right": [False], "right2left": [True]}.get(direction, [False, True])
    zeros = input.new_zeros(num_layers * len(leftward), batch, hidden)
    first, each = [zeros if it is None else it for it in (h0, c0)], len(params) // len(zeros)
    last = []
    for layer in range(num_layers):
        outputs = []
        for index, goes_left in enumerate(leftward, layer * len(leftward)):
            out, states = input.new_zeros(steps, batch, hidden), []
            for n in range(batch):
                state = [it[index, n : n + 1] for it in first]
                for t in range(steps if lengths is None else lengths[n])[:: -1 if goes_left else 1]:
                    state = step(
                        cell, input[t, n : n + 1], *state, *params[index * each : (index + 1) * each]
                    )
                    out[t, n] = state[0]
                states.append(torch.cat(state))
            outputs.append(out)
            last.append(torch.stack(states, 1))
        input = sum(outputs) if direction == "bidirectional_sum" else torch.cat(outputs, 2)
    h_n, c_n = torch.stack(last, 1)
    return input, h_n, c_n if cell == "lstm" else None, None


def rnn_backward(grad_output, grad_h_n, grad_c_n, input, params, h0, c0, **arguments):
    zeros = torch.zeros_like(rnn(input, params=params, h0=h0, c0=c0, **arguments)[1])
    x, h, c, *weights = leaves = [
        (zeros if it is None else it).clone().requires_grad_() for it in (input, h0, c0, *params)
    ]
    results = zip(
        rnn(x, params=weights, h0=h, c0=c, **arguments), (grad_output, grad_h_n, grad_c_n), strict=False
    )
    loss = sum((result * weight).sum() for result, weight in results if weight is not None) + 0 * h.sum()
    dx, dh, dc, *rest = torch.autograd.grad(loss, leaves, materialize_grads=True)
    return dx, dh, dc if arguments["cell"] == "lstm" else None, rest


@oracle(["rnn"], rnn, wide=True)
@oracle(["rnn_backward"], rnn_backward, wide=True)
@oracle(["lstm", "gru", "rnn_tanh", "rnn_relu"], wide=True)
def draw_rnn(name, rng):
    is_front = name not in ("rnn", "rnn_backward")
    cell = name.removeprefix("rnn_") if is_front else rng.choice(list(GATES))
    directions = ["left2right", "bidirectional_concat", "right2left", "bidirectional_sum"]
    direction = rng.choice(directions[: 2 if is_front else 4])
    (steps, batch), (features, hidden), layers = sizes(rng, 2, 3), sizes(rng, 2, 11), rng.choice([1, 1, 2, 3])
    ways, has_biases, rows = 1 + direction.startswith("bi"), rng.random() < 0.7, GATES[cell] * hidden
    width, params = hidden * (1 + direction.endswith("concat")), []
    for index in range(layers * ways):
        shapes = [(rows, features if index < ways else width), (rows, hidden), (rows,), (rows,)]
        params += [0.4 * normal(*shape) for shape in shapes[: 4 if has_biases else 2]]
    input, states = normal(steps, batch, features), normal(4, layers * ways, batch, hidden)
    common = {"params": params, "num_layers": layers}
    if is_front:
        batch_first = rng.random() < 0.5
        tensors = {
            "input": input.transpose(0, 1) if batch_first else input,
            "hx": list(states[:2]) if cell == "lstm" else states[0],
        }
        flags = {"has_biases": has_biases, "bidirectional": ways == 2, "batch_first": batch_first}
        return tensors | common | flags | {"dropout": 0.5, "train": False}

    names = ["h0", "c0", "grad_h_n", "grad_c_n"][: 2 if name == "rnn" else 4]
    given = {
        key: state if rng.random() < 0.7 and (cell == "lstm" or "c" not in key) else None
        for key, state in zip(names, states, strict=False)
    }
    given |= {} if name == "rnn" else {"grad_output": normal(steps, batch, width)}
    lengths = rng.choice([None, torch.randint(steps + 1, [batch])])
    return given | common | {"input": input, "cell": cell, "direction": direction, "lengths": lengths}


@oracle(["scaled_dot_product_attention"])
def draw_attention(_, rng):
    queries, keys, depth, features = sizes(rng, 4, rng.choice([4, 40]))
    batch, shared, group = sizes(rng, rng.randint(0, 2), 2), rng.randint(1, 2), rng.choice([1, 1, 3])
    heads = shared * group + (rng.random() < 0.03)
    shape = [1 if rng.random() < 0.3 else size for size in (heads, queries, keys)]
    mask = rng.choice([None, None, normal(*shape), normal(*shape) > 0])
    return {
        "query": normal(*batch, heads, queries, depth),
        "key": normal(*batch, shared, keys, depth),
        "value": normal(*batch, shared, keys, features),
        "attn_mask": mask,
        "is_causal": mask is None and rng.random() < 0.5,
        "scale": rng.choice([None, 0.3]),
        "enable_gqa": rng.random() < 0.8,
    }


def paged_attention(query, key_cache, value_cache, block_tables, lengths):
    def one(query, table, length):
        key, value = (it[table].flatten(0, 1)[:length].transpose(0, 1) for it in (key_cache, value_cache))
        return aten.scaled_dot_product_attention(query[:, None], key, value, enable_gqa=True)[:, 0]

    return torch.stack(list(map(one, query, block_tables, lengths)))


@oracle(["paged_attention"], paged_attention)
def draw_paged_attention(_, rng):
    (batch, shared, group, pages), (blocks, block, depth) = sizes(rng, 4, 3), sizes(rng, 3, 20)
    return {
        "query": normal(batch, shared * group, depth),
        "key_cache": normal(blocks, block, shared, depth),
        "value_cache": normal(blocks, block, shared, depth),
        "block_tables": torch.randint(blocks, [batch, pages], dtype=rng.choice([torch.int32, torch.int64])),
        "lengths": 1 + torch.randint(pages * block, [batch]),
    }


def reshape_and_cache(key, value, key_cache, value_cache, slots):
    for new, cache in [(key, key_cache), (value, value_cache)]:
        cache.flatten(0, 1)[slots[slots >= 0]] = new[slots >= 0]


@oracle(["reshape_and_cache"], reshape_and_cache)
def draw_reshape_and_cache(_, rng):
    blocks, block, *head = sizes(rng, 4)
    slots = (torch.randperm(blocks * block + 1) - 1)[: rng.randint(1, 9)]
    new, caches = normal(2, len(slots), *head), normal(2, blocks, block, *head)
    return {"key": new[0], "value": new[1], "key_cache": caches[0], "value_cache": caches[1], "slots": slots}


def rotary_embedding(input, positions, cos, sin, interleaved):
    turned, rest = input.split([2 * cos.shape[1], input.shape[2] - 2 * cos.shape[1]], 2)
    pairs = turned.unflatten(2, (-1, 2)) if interleaved else turned.unflatten(2, (2, -1)).mT
    pairs = torch.view_as_real(torch.complex(*pairs.unbind(3)) * torch.complex(cos, sin)[positions, None])
    return torch.cat([(pairs if interleaved else pairs.mT).flatten(2), rest], 2)


@oracle(["rotary_embedding"], rotary_embedding)
def draw_rotary_embedding(_, rng):
    (tokens, heads, count), pairs = sizes(rng, 3), rng.randint(1, 20)
    angles, input = normal(count, pairs), normal(tokens, heads, 2 * pairs + rng.choice([0, 0, 3, -1]))
    tensors = {"input": input, "positions": torch.randint(count, [tokens])}
    return tensors | {"cos": angles.cos(), "sin": angles.sin(), "interleaved": rng.random() < 0.5}


def add_rms_norm(input, residual, weight, eps):
    return functional.rms_norm(input + residual, input.shape[-1:], weight, eps), input + residual


def causal_softmax(input):
    queries, keys = input.shape[-2:]
    return input.masked_fill(torch.ones(queries, keys).triu(keys - queries + 1).bool(), -torch.inf).softmax(
        -1
    )


@oracle(["add_rms_norm"], add_rms_norm, wide=True)
@oracle(
    ["silu_and_mul"], lambda input: functional.silu(input.chunk(2, -1)[0]) * input.chunk(2, -1)[1], wide=True
)
@oracle(["causal_softmax"], causal_softmax)
def draw_rows(name, rng):
    shape = [*sizes(rng, rng.randint(1, 2), 5), 2 * rng.randint(3, 20)]
    others = {"residual": normal(*shape), "weight": normal(shape[-1]), "eps": 1e-5}
    return {"input": normal(*shape)} | (others if name == "add_rms_norm" else {})


@oracle(["embedding"])
def draw_embedding(_, rng):
    rows, features = sizes(rng, 2, 30)
    return {
        "weight": normal(rows, features),
        "indices": torch.randint(rows, sizes(rng, rng.randint(0, 3), 4)),
    }
