"""A seeded sweep for cliffs: problems of every family on which polyop takes twice PyTorch's time or more.

Half of the shapes are those that users bring (images, audio, text and video), and half are degenerate.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from math import prod
from random import Random

from .race import Race, Row

# A cliff takes more than so many microseconds, and so many times PyTorch's.
NOTICEABLE, STEEP = 100, 2
MAX_ELEMENTS, MAX_MULTIPLICATIONS = 3_000_000, 1_500_000_000
Shape = list[int]


def tensor(shape: Sequence[int], dtype: str = "f32", is_last: bool = False) -> str:
    return f"{dtype}:{'x'.join(map(str, shape))}" + (":channels_last" if is_last and len(shape) > 2 else "")


def commas(sizes: Sequence[int]) -> str:
    return ",".join(map(str, sizes))


class Draws(Random):
    """Each method that gives a string draws one line of a family, or nothing if that would be too large."""

    def size(self, most: int) -> int:
        """Evenly spread over the magnitudes, and often a power of two."""
        exponent = self.uniform(0, most.bit_length() - 1)
        return int(2 ** (round(exponent) if self.random() < 0.5 else exponent))

    def degenerate(self, rank: int) -> Shape:
        """Some sizes are tiny, and one takes what is left."""
        shape = [self.choice([1, 1, 2, 3, self.size(64)]) for _ in range(rank)]
        shape[self.randrange(rank)] *= max(1, self.choice([100_000, 1_000_000]) // prod(shape))
        return shape

    def feature_map(self, dims: int) -> Shape:
        if self.random() < 0.5:
            return self.degenerate(2 + dims)
        side = self.choice([7, 13, 14, 28, 35, 56, 112, 224])
        spatial = {1: [self.choice([100, 1500, 16_000])], 2: [side, side], 3: [8, side, side]}[dims]
        return [self.choice([1, 1, 4, 16]), self.choice([1, 3, 16, 24, 64, 80, 256, 960]), *spatial]

    def any_shape(self) -> Shape:
        text = [self.size(16), self.size(512), self.choice([64, 384, 768, 4096])]
        return self.choice([text, self.feature_map(2), self.degenerate(2), self.degenerate(3)])

    def dtype(self) -> str:
        return self.choice(["f32"] * 6 + ["bf16", "f16"])

    def convolution(self) -> str | None:
        dims = self.choice([1, 2, 2, 2, 3])
        batch, channels, *spatial = shape = self.feature_map(dims)
        groups = self.choice([1, 1, 1, channels, channels // 16 if channels % 16 == 0 else 1])
        filters = channels if groups > 1 else self.choice([1, 3, 16, 64, 256, min(channels, 1024)])
        taps, stride = self.choice([1, 1, 3, 3, 3, 4, 5, 7, 31 if dims == 1 else 2]), self.choice([1, 1, 2])
        kernel, transposed = [min(taps, size) for size in spatial], self.random() < 0.15
        padding = [(size - 1) // 2 for size in kernel]
        sizes = zip(spatial, kernel, padding, strict=True)
        out = [
            (n - 1) * stride + k - 2 * p if transposed else (n + 2 * p - k) // stride + 1 for n, k, p in sizes
        ]
        weight = [channels, filters // groups] if transposed else [filters, channels // groups]
        multiplications = batch * prod(spatial if transposed else out) * prod(weight + kernel)
        largest = max(prod(shape), batch * filters * prod(out), prod(weight + kernel))
        if largest > MAX_ELEMENTS or multiplications > MAX_MULTIPLICATIONS:
            return None
        is_last = dims > 1 and self.random() < 0.4
        line = f"input={tensor(shape, is_last=is_last)} stride={stride} padding={commas(padding)} dilation=1"
        line += f" transposed={str(transposed).lower()} output_padding=0 groups={groups}"
        line += f" weight={tensor(weight + kernel)}"
        if self.random() < 0.6:
            return f"convolution {line}:constant bias={tensor([filters])}"
        gradient = tensor([batch, filters, *out], is_last=is_last)
        return f"convolution_backward grad_output={gradient} {line} output_mask=true,true,false"

    def matrices(self) -> str | None:
        batch = self.choice([1, 1, self.size(4096)])
        m, k, n = self.choice([self.degenerate(3), [self.size(8192) for _ in range(3)]])
        if batch * max(m * k, k * n, m * n) > MAX_ELEMENTS or batch * m * k * n > MAX_MULTIPLICATIONS:
            return None
        if batch > 1:
            return f"bmm self={tensor([batch, m, k])} mat2={tensor([batch, k, n])}"
        a, b = (
            tensor([m, k]) + self.choice(["", "", f":1,{m}"]),
            tensor([k, n]) + self.choice(["", f":1,{k}"]),
        )
        return self.choice([f"mm self={a} mat2={b}", f"linear input={a} weight={tensor([n, k])}:constant"])

    def attention(self) -> str | None:
        heads, depth = [self.size(32), self.size(16)], self.choice([8, 32, 64, 80, 128])
        queries, keys = self.size(1024), self.size(4096)
        if prod(heads) * depth * max(queries, keys, queries * keys // 200) > MAX_ELEMENTS:
            return None
        query, key = tensor([*heads, queries, depth]), tensor([*heads, keys, depth])
        return f"scaled_dot_product_attention query={query} key={key} value={key}"

    def pooling(self) -> str | None:
        dims = self.choice([2, 2, 3])
        shape, kind = self.feature_map(dims), self.choice(["max", "avg"])
        x = tensor(shape, "f32", self.random() < 0.5)
        kernel = [min(size, taps) for taps in [self.choice([2, 3, 3, 5, 13])] for size in shape[2:]]
        stride = self.choice([[1] * dims, [2] * dims, kernel])
        out = [*shape[:2], *((n - k) // s + 1 for n, k, s in zip(shape[2:], kernel, stride, strict=True))]
        windows = f"self={x} kernel_size={commas(kernel)} stride={commas(stride)}"
        backward = f"grad_output={tensor(out, 'f32', x.endswith('last'))} {windows} padding=0 ceil_mode=false"
        lines = [
            f"{kind}_pool{dims}d {windows}",
            f"adaptive_{kind}_pool{dims}d self={x} output_size={commas([self.choice([1, 1, 3, 7])] * dims)}",
            f"avg_pool{dims}d_backward {backward} count_include_pad=true",
            f"max_pool{dims}d_with_indices_backward {backward} dilation=1 indices={tensor(out, 'i64')}",
        ]
        return self.choice(lines) if prod(shape) <= MAX_ELEMENTS else None

    def per_channel(self) -> str | None:
        dims = self.choice([1, 2, 2, 3])
        batch, channels, *spatial = shape = self.feature_map(dims)
        x, each = tensor(shape, "f32", dims > 1 and self.random() < 0.5), tensor([channels])
        groups = self.choice([1, channels, 8 if channels % 8 == 0 else 1])
        statistics = f"weight={each} running_mean={each} running_var={each} eps=1e-5"
        lines = [
            f"native_batch_norm input={x} {statistics} bias={each} training={flag} momentum=0.1"
            for flag in ("true", "false")
        ]
        lines += [
            f"native_batch_norm_backward grad_out={x} input={x} {statistics} save_mean={each}"
            f" save_invstd={each} train=true output_mask=true,true,true",
            f"native_group_norm input={x} weight={each} bias={each} N={batch} C={channels}"
            f" HxW={prod(spatial)} group={groups} eps=1e-5",
        ]
        if dims == 2:
            sizes = commas([max(1, int(size * self.choice([0.5, 1.5, 2]))) for size in spatial])
            lines += [
                f"upsample_nearest2d self={x} output_size={sizes}",
                f"upsample_bilinear2d self={x} output_size={sizes} align_corners=false",
                f"replication_pad2d self={x} padding=1,2,1,2",
            ]
        return self.choice(lines) if prod(shape) <= MAX_ELEMENTS else None

    def along_an_axis(self) -> str | None:
        shape, dtype = self.any_shape(), self.dtype()
        dim, x, row = self.randrange(len(shape)), tensor(shape, dtype), tensor(shape[-1:], dtype)
        picked = tensor([self.size(shape[dim])], "i64")
        lines = [
            f"{name} self={x} dim={dim}" for name in ("sum", "mean", "amax", "argmax", "logsumexp", "cumsum")
        ]
        lines += [f"{name} self={x} dim={dim} half_to_float=false" for name in ("_softmax", "_log_softmax")]
        lines += [
            f"var_mean self={x} dim={dim} correction=0",
            f"topk self={x} k={min(shape[dim], self.size(64))} dim={dim}",
            f"index_select self={x} dim={dim} index={picked}",
            f"gather self={x} dim={dim} index={tensor(shape, 'i64')}",
            f"scatter_add self={tensor(shape)} dim={dim} index={tensor(shape, 'i64')} src={tensor(shape)}",
            f"cat tensors={'+'.join([x] * self.choice([2, 3]))} dim={dim}",
            f"native_layer_norm input={x} normalized_shape={shape[-1]} weight={row} bias={row} eps=1e-5",
        ]
        return self.choice(lines) if prod(shape) <= MAX_ELEMENTS else None

    def elementwise(self) -> str | None:
        shape, dtype = self.any_shape(), self.dtype()
        x = tensor(shape, dtype, self.random() < 0.3)
        other = tensor([self.choice([size, 1]) for size in shape], dtype)
        unary = self.choice(["relu", "gelu", "silu", "tanh", "exp", "sigmoid"])
        binary = self.choice(["add", "mul", "div", "maximum", "lt"])
        lines = [f"{unary} self={x}", *[f"{binary} self={x} other={other}"] * 3]
        lines += [f"where condition={tensor(shape, 'bool')} self={x} other={other}"]
        return self.choice(lines) if prod(shape) <= MAX_ELEMENTS else None

    def recurrence(self) -> str | None:
        steps, batch, features, hidden = self.size(1024), self.size(256), self.size(1024), self.size(1024)
        name, gates = self.choice([("lstm", 4), ("gru", 3), ("rnn_tanh", 1)])
        state, bias = tensor([1, batch, hidden]), tensor([gates * hidden])
        weights = [f"{tensor([gates * hidden, size])}:constant" for size in (features, hidden)]
        if steps * batch * gates * hidden * max(features + hidden, 500) > MAX_MULTIPLICATIONS:
            return None
        return (
            f"{name} input={tensor([steps, batch, features])} hx={state}{f'+{state}' * (name == 'lstm')}"
            f" params={'+'.join([*weights, bias, bias])} has_biases=true num_layers=1 dropout=0 train=false"
            " bidirectional=false batch_first=false"
        )

    def training(self) -> str | None:
        shape = self.choice([self.degenerate(2), [self.size(4096), self.size(65536)], self.feature_map(2)])
        x, targets = tensor(shape), tensor([shape[0], *shape[2:]], "i64")
        longest = self.choice([16, 4096, 100_000])
        each = "+".join(tensor([self.size(longest)]) for _ in range(1 + self.size(128)))
        lines = [
            f"cross_entropy input={x} target={targets}",
            f"cross_entropy_backward grad_output=f32:scalar input={x} target={targets}",
            f"dropout input={x} p=0.1 seed=0",
            f"adamw params={each} grads={each} exp_avgs={each} exp_avg_sqs={each} step=10",
            f"sgd params={each} grads={each} lr=0.001 momentum_buffers={each} momentum=0.9 weight_decay=0",
        ]
        return self.choice(lines) if prod(shape) <= MAX_ELEMENTS else None


def problems(seed: int, count: int) -> list[str]:
    draws = Draws(seed)
    families: list[Callable[[], str | None]] = [draws.convolution, draws.convolution, draws.matrices]
    families += [draws.attention, draws.pooling, draws.per_channel, draws.along_an_axis, draws.along_an_axis]
    families += [draws.elementwise, draws.recurrence, draws.training]
    return [next(filter(None, iter(families[index % len(families)], ""))) for index in range(count)]


def is_cliff(row: Row) -> bool:
    return row["polyop"] > max(NOTICEABLE, STEEP * row["PyTorch"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --cliffs", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=1000)
    parser.add_argument("--match", default="", help="only lines with this text")
    options = parser.parse_args()
    lines = [line for line in problems(options.seed, options.problems) if options.match in line]
    race = Race(os.cpu_count() or 1, 0.002, ["PyTorch", "polyop"])
    cliffs: list[tuple[str, Row]] = [(line, {}) for line in lines]
    # Noise is no cliff, so each has to show in three rounds.
    for _ in range(3):
        race.run([line for line, _ in cliffs], [row for _, row in cliffs])
        cliffs = [(line, row) for line, row in cliffs if is_cliff(row)]
    for line, row in sorted(cliffs, key=lambda it: it[1]["PyTorch"] / it[1]["polyop"]):
        print(f"{line} # {row['polyop']:.0f} µs, {row['polyop'] / row['PyTorch']:.1f} times PyTorch's")
    print(f"{len(cliffs)} of {len(lines)} problems are cliffs")
    raise SystemExit(bool(cliffs))


if __name__ == "__main__":
    main()
