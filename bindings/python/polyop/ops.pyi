# Written by `cargo xtask stubs`.
from collections.abc import Sequence
from typing import Literal

from ._native import Out, Tensor, TensorLike

def copy(input: TensorLike, dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Copies a tensor into any layout, with a cast.

    Floats round to nearest even. A float becomes an integer toward zero, saturating, with NaN as 0.
    An integer that is too wide wraps around. Anything but zero is true.

    Args:
        input: Any tensor.
        dtype: The dtype of the result. By default that of `out` if it is given, or else the input's.

    Returns:
        out: The input's shape.
    """

def native_batch_norm(input: TensorLike, weight: TensorLike | None, bias: TensorLike | None, running_mean: TensorLike | None, running_var: TensorLike | None, training: bool, momentum: float, eps: float, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Normalizes each channel: `out = (input − mean) / sqrt(variance + eps) · weight + bias`.

    Training uses the batch's mean and biased variance, and moves the running statistics by
    `r ← (1 − momentum)·r + momentum·batch`, with the unbiased variance. Inference uses the running
    statistics. Per-channel tensors have shape `[C]`, and the input's dtype or f32.

    Args:
        input: Floats, N × C × any further dimensions.
        weight: The scale of each channel; 1 if absent.
        bias: The shift of each channel; 0 if absent.
        running_mean: Updated in training, and required for inference.
        running_var: Present if and only if `running_mean` is.
        training: Whether to use the batch's own statistics.
        momentum: The weight of this batch in the running statistics.
        eps: Added to the variance.

    Returns:
        out: The input's shape and dtype.
        save_mean: The mean that was used. polyop allocates it as f32, or as f64 for f64.
        save_invstd: `1 / sqrt(variance + eps)` of the variance that was used.
    """

def native_batch_norm_backward(grad_out: TensorLike, input: TensorLike, weight: TensorLike | None, running_mean: TensorLike | None, running_var: TensorLike | None, save_mean: TensorLike | None, save_invstd: TensorLike | None, train: bool, eps: float, output_mask: Sequence[bool], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of `native_batch_norm`.

    Args:
        grad_out: The gradient of `out`, with the input's shape and dtype.
        input: The input of the forward call.
        weight: The weight of the forward call.
        running_mean: Required unless `train`.
        running_var: Required unless `train`.
        save_mean: Required if `train`.
        save_invstd: Required if `train`.
        train: Whether the forward call used the batch's own statistics.
        eps: Added to `running_var`.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: One value for each channel.
        grad_bias: One value for each channel.
    """

def pooling(input: TensorLike, algorithm: Literal["max", "avg_include_padding", "avg_exclude_padding"], kernel: int | Sequence[int], strides: int | Sequence[int], padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, divisor: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The maximum or the average of each window, in one to three spatial dimensions.

    An output size is `⌊(input + begin + end − dilation·(kernel − 1) − 1) / stride⌋ + 1`. A window that lies
    wholly in the padding is refused. Integer averages are exact, and rounded half to even.

    Args:
        input: N × C × spatial: floats, or on the CPU also i8, u8 or i32.
        algorithm: What becomes of a window.
        kernel: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        strides: The distance between windows.
        padding_begin: The padding before the input.
        padding_end: The padding after the input.
        dilation: The distance between taps.
        ceil_mode: Adds a last window that reaches beyond the padding, if it starts in the input.
        divisor: What every average is divided by, in place of a count of taps.

    Returns:
        out: The input's dtype.
    """

def pooling_with_indices(input: TensorLike, algorithm: Literal["max", "avg_include_padding", "avg_exclude_padding"], kernel: int | Sequence[int], strides: int | Sequence[int], padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, divisor: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """Max `pooling` that also tells where each maximum is.

    Args:
        input: N × C × spatial: floats, or on the CPU also i8, u8 or i32.
        algorithm: What becomes of a window.
        kernel: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        strides: The distance between windows.
        padding_begin: The padding before the input.
        padding_end: The padding after the input.
        dilation: The distance between taps.
        ceil_mode: Adds a last window that reaches beyond the padding, if it starts in the input.
        divisor: What every average is divided by, in place of a count of taps.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent: the first maximum, or the last NaN.
    """

def pooling_backward(grad_output: TensorLike, input: TensorLike, algorithm: Literal["max", "avg_include_padding", "avg_exclude_padding"], kernel: int | Sequence[int], strides: int | Sequence[int], padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, indices: TensorLike | None = None, ceil_mode: bool = False, divisor: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The gradient of `pooling`.

    Args:
        grad_output: The gradient of `out`.
        input: The input of the forward call. Its values are read only to find maxima when there are no `indices`.
        algorithm: What becomes of a window.
        kernel: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        strides: The distance between windows.
        padding_begin: The padding before the input.
        padding_end: The padding after the input.
        dilation: The distance between taps.
        indices: What `pooling_with_indices` gave.
        ceil_mode: Adds a last window that reaches beyond the padding, if it starts in the input.
        divisor: What every average is divided by, in place of a count of taps.

    Returns:
        grad_input: The input's shape and dtype.
    """

def adaptive_pooling(input: TensorLike, algorithm: Literal["max", "avg_include_padding", "avg_exclude_padding"], output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor | None]:
    """Pooling to a given size. Window `o` runs from `⌊o·input/output⌋` up to `⌈(o + 1)·input/output⌉`.

    Args:
        input: N × C × spatial: floats, or on the CPU also i8, u8 or i32.
        algorithm: What becomes of a window. There is no padding, so the two averages are the same.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
        indices: For `max`, as in `pooling_with_indices`.
    """

def adaptive_pooling_backward(grad_output: TensorLike, input: TensorLike, algorithm: Literal["max", "avg_include_padding", "avg_exclude_padding"], indices: TensorLike | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The gradient of `adaptive_pooling`.

    Args:
        grad_output: The gradient of `out`.
        input: The input of the forward call. Its values are read only to find maxima when there are no `indices`.
        algorithm: That of the forward call.
        indices: What the forward call gave.

    Returns:
        grad_input: The input's shape and dtype.
    """

def max_pool1d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool1d`: the maximum of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        dilation: The distance between taps.
        ceil_mode: Rounds the output size up.

    Returns:
        out: The input's dtype.
    """

def max_pool2d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool2d`: the maximum of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        dilation: The distance between taps.
        ceil_mode: Rounds the output size up.

    Returns:
        out: The input's dtype.
    """

def max_pool3d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool3d`: the maximum of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        dilation: The distance between taps.
        ceil_mode: Rounds the output size up.

    Returns:
        out: The input's dtype.
    """

def max_pool2d_with_indices(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `max_pool2d_with_indices`: the maximum of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        dilation: The distance between taps.
        ceil_mode: Rounds the output size up.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def max_pool3d_with_indices(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `max_pool3d_with_indices`: the maximum of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        dilation: The distance between taps.
        ceil_mode: Rounds the output size up.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def max_pool2d_with_indices_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], dilation: int | Sequence[int], ceil_mode: bool, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool2d_with_indices_backward`. The arguments are those of the forward call.

    Args:
        grad_output: The gradient of `out`.
        self: The input. Its values are not read.
        kernel_size: The taps of a window.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side.
        dilation: The distance between taps.
        ceil_mode: Whether the output size was rounded up.
        indices: Where the maxima were.

    Returns:
        grad_input: The input's shape and dtype.
    """

def max_pool3d_with_indices_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], dilation: int | Sequence[int], ceil_mode: bool, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool3d_with_indices_backward`. The arguments are those of the forward call.

    Args:
        grad_output: The gradient of `out`.
        self: The input. Its values are not read.
        kernel_size: The taps of a window.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side.
        dilation: The distance between taps.
        ceil_mode: Whether the output size was rounded up.
        indices: Where the maxima were.

    Returns:
        grad_input: The input's shape and dtype.
    """

def avg_pool1d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, ceil_mode: bool = False, count_include_pad: bool = True, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool1d`: the average of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        ceil_mode: Rounds the output size up.
        count_include_pad: Whether padding counts as zeros.

    Returns:
        out: The input's dtype.
    """

def avg_pool2d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool2d`: the average of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        ceil_mode: Rounds the output size up.
        count_include_pad: Whether padding counts as zeros.
        divisor_override: What every sum is divided by, in place of a count of taps.

    Returns:
        out: The input's dtype.
    """

def avg_pool3d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool3d`: the average of each window.

    Args:
        self: C × spatial, with or without a batch dimension before.
        kernel_size: The taps of a window. Here and below, one number for each spatial dimension, or one for all.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side, at most half of `kernel_size`.
        ceil_mode: Rounds the output size up.
        count_include_pad: Whether padding counts as zeros.
        divisor_override: What every sum is divided by, in place of a count of taps.

    Returns:
        out: The input's dtype.
    """

def avg_pool2d_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], ceil_mode: bool, count_include_pad: bool, divisor_override: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool2d_backward`. The arguments are those of the forward call.

    Args:
        grad_output: The gradient of `out`.
        self: The input. Its values are not read.
        kernel_size: The taps of a window.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side.
        ceil_mode: Whether the output size was rounded up.
        count_include_pad: Whether padding counted as zeros.
        divisor_override: What every sum was divided by, in place of a count of taps.

    Returns:
        grad_input: The input's shape and dtype.
    """

def avg_pool3d_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], ceil_mode: bool, count_include_pad: bool, divisor_override: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool3d_backward`. The arguments are those of the forward call.

    Args:
        grad_output: The gradient of `out`.
        self: The input. Its values are not read.
        kernel_size: The taps of a window.
        stride: The distance between windows; `kernel_size` if empty.
        padding: The padding on each side.
        ceil_mode: Whether the output size was rounded up.
        count_include_pad: Whether padding counted as zeros.
        divisor_override: What every sum was divided by, in place of a count of taps.

    Returns:
        grad_input: The input's shape and dtype.
    """

def adaptive_avg_pool1d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_avg_pool1d`: pooling to a given size.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
    """

def adaptive_avg_pool2d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_avg_pool2d`: pooling to a given size.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
    """

def adaptive_avg_pool3d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_avg_pool3d`: pooling to a given size.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
    """

def _adaptive_avg_pool2d_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_adaptive_avg_pool2d_backward`: the gradient of pooling to a given size.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.

    Returns:
        grad_input: The input's shape and dtype.
    """

def _adaptive_avg_pool3d_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_adaptive_avg_pool3d_backward`: the gradient of pooling to a given size.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.

    Returns:
        grad_input: The input's shape and dtype.
    """

def adaptive_max_pool1d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `adaptive_max_pool1d`: pooling to a given size.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def adaptive_max_pool2d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `adaptive_max_pool2d`: pooling to a given size.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def adaptive_max_pool3d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `adaptive_max_pool3d`: pooling to a given size.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def adaptive_max_pool2d_backward(grad_output: TensorLike, self: TensorLike, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_max_pool2d_backward`: the gradient of pooling to a given size.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.
        indices: Where the maxima were.

    Returns:
        grad_input: The input's shape and dtype.
    """

def adaptive_max_pool3d_backward(grad_output: TensorLike, self: TensorLike, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_max_pool3d_backward`: the gradient of pooling to a given size.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.
        indices: Where the maxima were.

    Returns:
        grad_input: The input's shape and dtype.
    """
