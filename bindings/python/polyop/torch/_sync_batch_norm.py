"""Batch normalization whose statistics span the processes of a group."""

from typing import Any

import torch
from torch import Tensor, distributed, nn

from .. import ops


def _blank(x: Tensor, *shape: int) -> Tensor:
    """Zeros in the dtype that polyop sums `x` in."""
    return x.new_zeros(shape, dtype=torch.promote_types(x.dtype, torch.float32))


class _Synchronized(torch.autograd.Function):  # type: ignore[misc]
    """One exchange each way. An empty batch takes part in both, with zeros."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> Tensor:
        running_mean, running_var, momentum, eps, group = rest
        channels, processes = x.shape[1], distributed.get_world_size(group)
        own, everyones = _blank(x, 2 * channels + 1), _blank(x, processes, 2 * channels + 1)
        if x.numel():
            ops.batch_norm_stats(x, eps, out=own[:-1].split(channels))
            own[-1] = x.numel() // channels
        distributed.all_gather(list(everyones), own, group=group)

        means, invstds, counts = everyones[:, :channels], everyones[:, channels:-1], everyones[:, -1]
        # A GPU would have to be waited for to know.
        if x.is_cpu and counts.sum() < 2:
            raise ValueError(
                f"training needs 2 values of each channel, but all batches have {counts.sum():.0f}"
            )
        mean, invstd, out = _blank(x, channels), _blank(x, channels), torch.empty_like(x)
        ops.batch_norm_gather_stats_with_counts(
            x, means, invstds, running_mean, running_var, momentum, eps, counts, out=(mean, invstd)
        )
        ops.batch_norm_elemt(x, weight, bias, mean, invstd, eps, out=out)
        context.save_for_backward(x, weight, mean, invstd, counts)
        context.group = group
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, invstd, counts = context.saved_tensors
        of_input, *of_parameters = context.needs_input_grad[:3]
        sums, grad_input = _blank(x, 2, len(mean)), None
        parameters = [
            torch.empty_like(mean if weight is None else weight) if it else None for it in of_parameters
        ]
        out = (*(sums if of_input else (None, None)), *parameters)
        of_weight, of_bias = of_parameters
        ops.batch_norm_backward_reduce(
            grad_out, x, mean, invstd, weight, of_input, of_weight, of_bias, out=out
        )
        if of_input:
            distributed.all_reduce(sums, group=context.group)
            grad_input = torch.empty_like(x)
            ops.batch_norm_backward_elemt(
                grad_out, x, mean, invstd, weight, sums[0], sums[1], counts, out=grad_input
            )
        return grad_input, *parameters, None, None, None, None, None


class SyncBatchNorm(nn.modules.batchnorm._BatchNorm):  # type: ignore[misc]
    """`torch.nn.SyncBatchNorm` for any device and back end of `torch.distributed`.

    Each process gets the gradients of the parameters for its own batch, for `DistributedDataParallel` to
    combine. In evaluation, and without other processes, it is plain batch normalization.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.process_group = process_group

    def _check_input_dim(self, x: Tensor) -> None:
        if x.dim() < 2 or x.shape[1] != self.num_features:
            raise ValueError(f"input has shape {list(x.shape)}, but must be N × {self.num_features} × …")

    def forward(self, input: Tensor) -> Tensor:
        is_joined = self.training and distributed.is_available() and distributed.is_initialized()
        if not is_joined or distributed.get_world_size(self.process_group) == 1:
            return super().forward(input)
        self._check_input_dim(input)
        momentum, running = self.momentum, [None, None]
        if self.track_running_stats:
            running = [self.running_mean, self.running_var]
            if momentum is None:
                momentum = 1 / (float(self.num_batches_tracked) + 1)
        out = _Synchronized.apply(
            input, self.weight, self.bias, *running, momentum or 0.0, self.eps, self.process_group
        )
        if self.track_running_stats:
            self.num_batches_tracked.add_(1)
        return out


def convert_sync_batchnorm(module: nn.Module, process_group: Any = None) -> nn.Module:
    """`module` with a `SyncBatchNorm` in the place of each batch norm, with the same parameters and buffers.

    A subclass with a `forward` of its own, such as timm's `BatchNormAct2d`, is refused: that would be lost.
    """
    base = nn.modules.batchnorm._BatchNorm
    known = (base.forward, nn.SyncBatchNorm.forward, SyncBatchNorm.forward)
    for name, it in module.named_modules():
        if isinstance(it, base) and type(it).forward not in known:
            raise TypeError(
                f"{name or 'the module'} is a {type(it).__name__}, whose own forward would be lost"
            )
    if not isinstance(module, base):
        for name, child in module.named_children():
            module.add_module(name, convert_sync_batchnorm(child, process_group))
        return module
    settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
    converted = SyncBatchNorm(*settings, process_group)
    for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked", "training"):
        setattr(converted, name, getattr(module, name))
    return converted
