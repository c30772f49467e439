"""Copies, shuffles and concatenation."""

from .registry import input_gradient, normal, oracle, sizes


@oracle(["copy"], lambda input: input.clone())
def draw_copy(_, rng):
    return {"input": normal(*sizes(rng, rng.randint(0, 5)))}


def shuffle(input, axis, groups):
    axis = range(input.dim())[axis]
    return input.unflatten(axis, (groups, -1)).transpose(axis, axis + 1).flatten(axis, axis + 1)


def shuffle_backward(grad_output, **arguments):
    return input_gradient(shuffle)(grad_output, grad_output, **arguments)


@oracle(["shuffle"], shuffle)
@oracle(["shuffle_backward"], shuffle_backward)
@oracle(["channel_shuffle"])
def draw_shuffle(name, rng):
    x = normal(*(rng.choice([1, 4, 6, 12]) for _ in range(rng.randint(2, 4))))
    groups = {"groups": rng.choice([1, 2, 2, 3, 4, 0])}
    if name == "channel_shuffle":
        return {"self": x} | groups
    return {"input" if name == "shuffle" else "grad_output": x, "axis": rng.randint(-3, 3)} | groups


@oracle(["cat"])
def draw_cat(_, rng):
    shape, dim = sizes(rng, rng.randint(1, 4)), rng.randint(-2, 2)

    def part():
        own = list(shape)
        own[(dim + (rng.random() < 0.03)) % len(own)] = rng.randint(0, 9)
        return normal(*own) if rng.random() < 0.95 else normal(0)

    return {"tensors": [normal(*shape), *(part() for _ in range(rng.randint(0, 3)))], "dim": dim}
