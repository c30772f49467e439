"""PyTorch's fastest way to run the operators of training that ATen has under no such name."""

from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten
Call = Callable[[], Any]


def cross_entropy(input: Any, target: Any) -> Call:
    return lambda: torch.nn.functional.cross_entropy(input, target)


def cross_entropy_backward(grad_output: Any, input: Any, target: Any) -> Call:
    """It starts from the log-probabilities that its forward pass has kept."""
    kept, total_weight = input.log_softmax(1), input.new_tensor(target.numel())
    loss_gradient = aten.nll_loss2d_backward if input.dim() == 4 else aten.nll_loss_backward

    def call() -> Any:
        gradient = loss_gradient(grad_output, kept, target, None, 1, -100, total_weight)
        return aten._log_softmax_backward_data(gradient, kept, 1, input.dtype)

    return call


def dropout(input: Any, p: float, **_: Any) -> Call:
    return lambda: aten.native_dropout(input, p, True)


def adamw(params: Any, grads: Any, exp_avgs: Any, exp_avg_sqs: Any, step: float) -> Call:
    steps = [torch.tensor(float(step)) for _ in params]
    options = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 1e-2, "eps": 1e-8}
    return lambda: aten._fused_adamw_(
        params, grads, exp_avgs, exp_avg_sqs, [], steps, **options, amsgrad=False, maximize=False
    )


def sgd(params: Any, grads: Any, momentum_buffers: Any, **options: float) -> Call:
    options |= {"dampening": 0.0, "nesterov": False, "maximize": False, "is_first_step": False}
    return lambda: aten._fused_sgd_(params, grads, momentum_buffers, **options)


def attention_backward(is_causal: bool = False, **tensors: Any) -> Call:
    return lambda: aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *tensors.values(), 0.0, is_causal
    )


CALLS: dict[str, Callable[..., Call]] = {
    "cross_entropy": cross_entropy,
    "cross_entropy_backward": cross_entropy_backward,
    "dropout": dropout,
    "adamw": adamw,
    "sgd": sgd,
    "attention_backward": attention_backward,
}
