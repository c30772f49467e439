"""`SyncBatchNorm` in two processes against `BatchNorm` on their joined batch. `torchrun` runs this too."""

import copy
import os
import subprocess
import sys

import pytest
import torch

# DistributedDataParallel imports this module, whose default arguments then keep the current process group
# alive. The group's threads would outlive `destroy_process_group`, and abort the process if they freed a
# tensor while Python shuts down. So it is imported before there is a group.
import torch.distributed.nn
from polyop.torch import SyncBatchNorm, convert_sync_batchnorm
from torch import distributed, nn


def compare(device, sizes, layout, **settings):
    torch.manual_seed(0)
    rank, channels = distributed.get_rank(), 5
    joined = nn.Sequential(
        *(nn.Conv2d(3, channels, 3), nn.BatchNorm2d(channels, **settings), nn.Tanh(), nn.Flatten(2)),
        nn.BatchNorm1d(channels, **settings),
    ).to(device)
    for parameter in joined.parameters():
        nn.init.normal_(parameter, std=0.3)
    split = convert_sync_batchnorm(copy.deepcopy(joined))
    for _ in range(2):
        x = (torch.randn(sum(sizes), 3, 6, 7, device=device) + 2).to(memory_format=layout).requires_grad_()
        own, dy = (
            x.detach().split(sizes)[rank].requires_grad_(),
            torch.randn(len(x), channels, 20, device=device),
        )
        expected, found = joined(x), split(own)
        expected.backward(dy)
        found.backward(dy.split(sizes)[rank])
        torch.testing.assert_close(found, expected.split(sizes)[rank], rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(own.grad, x.grad.split(sizes)[rank], rtol=1e-4, atol=1e-4)
    for ours, theirs in zip(split.parameters(), joined.parameters(), strict=True):
        distributed.all_reduce(ours.grad)
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(split.state_dict(), joined.state_dict())
    torch.testing.assert_close(split.eval()(x), joined.eval()(x), rtol=1e-4, atol=1e-4)


def main(backend):
    distributed.init_process_group(backend)
    device = f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu"
    for sizes in ([5, 2], [0, 3], [4, 0], [1, 1]):
        for layout in (torch.contiguous_format, torch.channels_last):
            for settings in ({}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}):
                compare(device, sizes, layout, **settings)

    norm = SyncBatchNorm(2, device=device)
    if backend == "gloo":
        with pytest.raises(ValueError, match="needs 2 values"):
            norm(torch.ones(distributed.get_rank(), 2))
        assert not norm.running_mean.any() and norm.num_batches_tracked == 0
    x = torch.full([2, 2], 1.0 + 2 * distributed.get_rank(), dtype=torch.bfloat16, device=device)
    nn.parallel.DistributedDataParallel(norm)(x).sum().backward()
    assert norm.bias.grad.tolist() == [2, 2] and norm.running_mean.tolist() == pytest.approx([0.2, 0.2])
    distributed.destroy_process_group()


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_two_processes_with_uneven_batches_act_as_one_with_the_joined_batch(backend):
    if backend == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("there are no two NVIDIA GPUs")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, "--nproc-per-node=2", __file__, backend], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_converter_keeps_the_state_and_refuses_to_lose_a_forward():
    class Activated(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x).relu()

    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(3, eps=0.5).eval()), nn.SyncBatchNorm(3))
    weight = model[0][0].weight
    with pytest.raises(TypeError, match="1 is a Activated"):
        convert_sync_batchnorm(nn.Sequential(model, Activated(3)))
    assert type(model[0][0]) is nn.BatchNorm1d
    inner, outer = convert_sync_batchnorm(model)[0][0], model[1]
    assert type(inner) is type(outer) is SyncBatchNorm
    assert inner.weight is weight and inner.eps == 0.5 and not inner.training and outer.training
    assert outer(torch.tensor([[1.0] * 3, [3.0] * 3]))[1].tolist() == pytest.approx([1] * 3, abs=1e-4)


if __name__ == "__main__":
    main(sys.argv[1])
