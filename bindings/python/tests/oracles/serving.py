"""Attention over a prompt from a paged cache, sampling, and the routing of experts."""

import itertools

import torch

from .registry import aten, normal, oracle, sizes


def paged_attention_prefill(query, key_cache, value_cache, block_tables, lengths, query_starts, window):
    def one(query, table, length):
        key, value = (it[table].flatten(0, 1)[:length].transpose(0, 1) for it in (key_cache, value_cache))
        age = torch.arange(length - len(query), length)[:, None] - torch.arange(length)
        mask = (age >= 0) & (age < (window or length))
        return aten.scaled_dot_product_attention(
            query.transpose(0, 1), key, value, mask, enable_gqa=True
        ).transpose(0, 1)

    return torch.cat(list(map(one, query.split(query_starts.diff().tolist()), block_tables, lengths)))


@oracle(["paged_attention_prefill"], paged_attention_prefill)
def draw_paged_attention_prefill(_, rng):
    (batch, shared, group, pages), (blocks, block, depth) = sizes(rng, 4, 3), sizes(rng, 3, 20)
    lengths = sizes(rng, batch, pages * block)
    starts = [0, *itertools.accumulate(rng.randint(1, length) for length in lengths)]
    return {
        "query": normal(starts[-1], shared * group, depth),
        "key_cache": normal(blocks, block, shared, depth),
        "value_cache": normal(blocks, block, shared, depth),
        "block_tables": torch.randint(blocks, [batch, pages]),
        "lengths": torch.tensor(lengths),
        "query_starts": torch.tensor(starts, dtype=rng.choice([torch.int32, torch.int64])),
        "window": rng.choice([0, rng.randint(1, 20)]),
    }


def sample(logits, random, temperature, top_k, top_p):
    ordered, tokens = (it[:, : top_k or None] for it in logits.sort(descending=True, stable=True))
    if not temperature:
        return tokens[:, 0]
    shares = (ordered / temperature).softmax(1)
    sums = (shares * (shares.cumsum(1) - shares < top_p)).cumsum(1)
    return tokens.gather(1, torch.searchsorted(sums, random[:, None] * sums[:, -1:], right=True))[:, 0]


@oracle(["sample"], sample)
def draw_sample(_, rng):
    rows, settings = (
        rng.randint(1, 5),
        {"temperature": [0, 0.6, 1], "top_k": [0, 1, 7], "top_p": [0.3, 0.9, 1]},
    )
    tensors = {"logits": 2 * normal(rows, rng.randint(1, 50)), "random": 0.99 * torch.rand(rows).double()}
    return tensors | {name: rng.choice(values) for name, values in settings.items()}


def topk_softmax(logits, k, renormalize):
    experts = logits.sort(descending=True, stable=True).indices[..., :k]
    weights = logits.softmax(-1).gather(-1, experts)
    return weights / weights.sum(-1, True) if renormalize else weights, experts


@oracle(["topk_softmax"], topk_softmax)
def draw_topk_softmax(_, rng):
    shape = sizes(rng, rng.randint(1, 3))
    return {"logits": 2 * normal(*shape), "k": rng.randint(1, shape[-1]), "renormalize": rng.random() < 0.5}
