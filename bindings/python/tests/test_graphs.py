"""`polyop.Graph`: recording, making and calling from Python."""

import re
from pathlib import Path

import numpy as np
import polyop
import pytest
from polyop import ops

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize("device", polyop.devices())
@pytest.mark.parametrize("skipped", [None, "fold", "fuse", "lay_out", "place"])
def test_a_graph_with_views_lists_states_and_scalars_gives_numpys_results(device, skipped):
    x, weight, total = noise(2, 3, 4), noise(5, 4), noise(2, 5)
    graph = polyop.Graph(device)
    rows, state, scale = graph.input(x.shape), graph.state(total.shape, "f32"), graph.scalar()
    y = ops.relu(ops.linear(rows, polyop.constant(polyop.tensor(weight, device))))
    ops.add(state, y.select(1, -1), alpha=scale, out=state)
    graph.output(
        ops.cat([y.flip(0).slice(1, 0, 3, 2), state.unsqueeze(1)], 1).permute([2, 0, 1]).reshape([5, -1])
    )
    values, indices = ops.max(ops.add(y, graph.constant(weight[:, 0]).broadcast_to([3, 5])), 2)
    graph.output(values, strides=[1, 2])
    graph.output(indices)
    if skipped:
        graph.skip(skipped)
    instance, kept = graph.make(), polyop.tensor(total, device)
    found = instance(polyop.tensor(x, device), states=[kept], scalars=[0.5])

    y = np.maximum(x @ weight.T, 0)
    total += 0.5 * y[:, -1]
    joined = np.concatenate([y[::-1, ::2], total[:, None]], 1).transpose(2, 0, 1).reshape(5, -1)
    wanted = [joined, (y + weight[:, 0]).max(2), (y + weight[:, 0]).argmax(2), total]
    for ours, theirs in zip([*found, kept], wanted, strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-5)
    assert instance.outputs[1] == ((2, 3), (1, 2), "f32") and instance.device == found[0].device


def test_outputs_are_written_into_the_callers_arrays_unless_they_overlap():
    graph = polyop.Graph()
    graph.output(ops.neg(graph.input([3])))
    instance, x, out = graph.make(), noise(3), np.zeros(3, np.float32)
    instance(x, out=[out])
    np.testing.assert_array_equal(out, -x)
    with pytest.raises(polyop.Error, match="output 0 is written, but overlaps input 0"):
        instance(x, out=[x])
    out.flags.writeable = False
    with pytest.raises(polyop.Error, match="output 0 can't be written"):
        instance(x, out=[out])


def test_errors_name_the_node():
    graph = polyop.Graph()
    y = ops.relu(graph.input([2, 3]))
    for call, message in [
        (lambda: ops.add(y, polyop.Graph().input([2, 3])), "add: other is a placeholder of another graph"),
        (lambda: ops.add(y, noise(2, 3)), "add: other is a tensor that may change"),
        (lambda: ops.mm(y, y), "mm: mat2 has an inner size of 2"),
        (lambda: ops.relu(y, implementation=0), "relu: implementation can't be chosen"),
        (lambda: ops.cat([y, "text"]), "cat: tensors is of type str"),
    ]:
        with pytest.raises(polyop.Error, match=f"^node 1, {message}") as caught:
            call()
        assert caught.value.node == 1
    graph.output(y)
    with pytest.raises(
        polyop.Error, match=r"^node 0, relu: input 0 is f32:3x3 on cpu, but the graph was made for f32:2x3"
    ):
        graph.make()(noise(3, 3))
    for call in [
        lambda: y.reshape([-1, 4]),
        lambda: y.select(-3, 0),
        lambda: graph.skip("all"),
        lambda: graph.input([1], "c64"),
    ]:
        with pytest.raises(polyop.Error):
            call()


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs/graphs.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "# 0 conv + 1 relu" in capsys.readouterr().out
