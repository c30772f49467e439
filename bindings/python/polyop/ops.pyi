# Written by `cargo xtask generate`.
from collections.abc import Sequence
from typing import Literal

from ._native import Out, Tensor, TensorLike

__all__: list[str]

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

def shuffle(input: TensorLike, axis: int, groups: int, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Sees an axis as groups × the rest, and transposes it: `out[r·groups + g] = input[g·rest + r]`.

    Args:
        input: Any tensor.
        axis: A negative one counts from the end.
        groups: It must divide the size of the axis.

    Returns:
        out: The input's shape and dtype.
    """

def shuffle_backward(grad_output: TensorLike, axis: int, groups: int, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The gradient of `shuffle`, which undoes it: `grad_input[g·rest + r] = grad_output[r·groups + g]`.

    Args:
        grad_output: The gradient of `out`.
        axis: That of the forward call.
        groups: Those of the forward call.

    Returns:
        grad_input: The same shape and dtype.
    """

def channel_shuffle(self: TensorLike, groups: int, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `channel_shuffle`: channel `g·C/groups + r` becomes channel `r·groups + g`.

    Args:
        self: N × C × at least one more dimension.
        groups: It must divide the channels.

    Returns:
        out: The input's shape and dtype.
    """

def cat(tensors: Sequence[TensorLike], dim: int = 0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `cat`: tensors one after the other along a dimension.

    Args:
        tensors: Of one dtype, and of one shape but for `dim`. Those of shape `[0]` are passed over.
        dim: A negative one counts from the end.

    Returns:
        out: Channels-last if all the tensors are.
    """

def constant_pad_nd(self: TensorLike, pad: int | Sequence[int], value: float = 0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `constant_pad_nd`: the input with a border of `value`.

    Args:
        self: Any tensor.
        pad: What is added before and after each of up to four dimensions, starting with the last. A negative number crops.
        value: It is converted to the input's dtype.

    Returns:
        out: The input's dtype.
    """

def roll(self: TensorLike, shifts: int | Sequence[int], dims: int | Sequence[int] = (), *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `roll`: shifts the elements along some dimensions, and those that leave at one end enter at the other.

    Args:
        self: Any tensor.
        shifts: How far the elements move along each of `dims`.
        dims: The dimensions. Without any, the elements move in logical order, by one shift.

    Returns:
        out: The input's shape and dtype.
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

    With `x̂ = (input − mean)·invstd`, and sums over the `n` values of a channel, `grad_bias = Σ grad_out` and
    `grad_weight = Σ grad_out·x̂`. In training, `grad_input = (grad_out − grad_bias/n − x̂·grad_weight/n)·invstd·weight`,
    and otherwise `grad_out·invstd·weight`.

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

def batch_norm_stats(input: TensorLike, eps: float, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """The mean of each channel, and `1 / sqrt(variance + eps)` of its biased variance.

    Args:
        input: Floats, N × C × any further dimensions, and not empty.
        eps: Added to the variance.

    Returns:
        mean: `[C]`. polyop allocates it as f32, or as f64 for f64.
        invstd: As `mean`.
    """

def batch_norm_gather_stats_with_counts(input: TensorLike, mean: TensorLike, invstd: TensorLike, running_mean: TensorLike | None, running_var: TensorLike | None, momentum: float, eps: float, counts: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """Merges what `batch_norm_stats` gave for several batches, and moves the running statistics as `native_batch_norm` would
    for the joined batch.

    With `s` each batch's share of the counts, `save_mean = Σ s·mean` and `save_invstd = 1 / sqrt(Σ s·(invstd⁻² + (mean − save_mean)²))`.

    Args:
        input: One of the batches. Only its dtype and its channels count.
        mean: `[batches, C]`. Those of a batch with a count of 0 may be any finite numbers.
        invstd: As `mean`.
        running_mean: `[C]`.
        running_var: `[C]`.
        momentum: The weight of the joined batch in the running statistics.
        eps: That of `batch_norm_stats`.
        counts: `[batches]`, of any dtype: how many values of a channel each has.

    Returns:
        save_mean: `[C]`, of the joined batch.
        save_invstd: As `save_mean`.
    """

def batch_norm_elemt(input: TensorLike, weight: TensorLike | None, bias: TensorLike | None, mean: TensorLike, invstd: TensorLike, eps: float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`out = (input − mean)·invstd·weight + bias`, where all but the input are `[C]`.

    Args:
        input: Floats, N × C × any further dimensions.
        weight: 1 if absent.
        bias: 0 if absent.
        mean: What is subtracted.
        invstd: What the difference is multiplied by.
        eps: Not used, as in PyTorch.

    Returns:
        out: The input's shape and dtype.
    """

def batch_norm_backward_reduce(grad_out: TensorLike, input: TensorLike, mean: TensorLike, invstd: TensorLike, weight: TensorLike | None, input_g: bool, weight_g: bool, bias_g: bool, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    """The sums over one batch that the gradients of batch normalization need. Each is `[C]`.

    Args:
        grad_out: The gradient of `out`, with the input's shape and dtype.
        input: That of `batch_norm_elemt`.
        mean: That of `batch_norm_elemt`.
        invstd: That of `batch_norm_elemt`.
        weight: Only its dtype counts, which the last two results take.
        input_g: Whether to give the first two results.
        weight_g: Whether to give `grad_weight`.
        bias_g: Whether to give `grad_bias`.

    Returns:
        sum_dy: `Σ grad_out`.
        sum_dy_xmu: `Σ grad_out·(input − mean)`.
        grad_weight: `sum_dy_xmu·invstd`.
        grad_bias: `sum_dy`.
    """

def batch_norm_backward_elemt(grad_out: TensorLike, input: TensorLike, mean: TensorLike, invstd: TensorLike, weight: TensorLike | None, sum_dy: TensorLike, sum_dy_xmu: TensorLike, count: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`(grad_out − sum_dy / n − (input − mean)·invstd²·sum_dy_xmu / n)·invstd·weight`, where `n` is the sum of `count`.

    Args:
        grad_out: The gradient of `out`, with the input's shape and dtype.
        input: That of `batch_norm_elemt`.
        mean: That of `batch_norm_elemt`.
        invstd: That of `batch_norm_elemt`.
        weight: That of `batch_norm_elemt`.
        sum_dy: What `batch_norm_backward_reduce` gave, summed over all batches.
        sum_dy_xmu: As `sum_dy`.
        count: `[batches]`, of any dtype: how many values of a channel each has.

    Returns:
        grad_input: The input's shape and dtype.
    """

def normalization(input: TensorLike, kind: Literal["batch", "instance", "group", "layer", "rms"], gamma: TensorLike | None = None, beta: TensorLike | None = None, moving_mean: TensorLike | None = None, moving_variance: TensorLike | None = None, training: bool = True, momentum: float = 0.1, epsilon: float = 1e-05, num_groups: int = 1, normalization_axis: int = -1, activation: str = 'identity', invstd: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`out = activation(gamma·(input − mean) / sqrt(variance + epsilon) + beta)`, with the biased variance.

    Tensors other than the input and `out` have the input's dtype or f32.

    Args:
        input: Floats: N × C × any further dimensions, or any shape for `layer` and `rms`.
        kind: Which elements share a mean and a variance.
        gamma: `[C]`, or for `layer` and `rms` the dimensions from the axis on; 1 if absent.
        beta: As `gamma`; 0 if absent.
        moving_mean: `[C]`, for `batch` and `instance` alone. Training moves it toward the mean, averaged over N for `instance`.
        moving_variance: Present if and only if `moving_mean` is. It moves toward the unbiased variance.
        training: If not, the moving statistics are used if there are any.
        momentum: The weight of this batch in the moving statistics, from 0 to 1.
        epsilon: Added to the variance. It must not be negative.
        num_groups: For `group`. It must divide C.
        normalization_axis: For `layer` and `rms`: the first dimension that is normalized. A negative one counts from the end.
        activation: What is applied last.
        invstd: Whether `variance` gets `1 / sqrt(variance + epsilon)` instead, as PyTorch saves it.

    Returns:
        out: The input's shape and dtype.
        mean: The means that were used: `[C]`, `[N, C]`, `[N, num_groups]`, or the dimensions before the axis.
        variance: The variances that were used. For `rms`, the mean squares.
    """

def normalization_backward(grad_output: TensorLike, input: TensorLike, kind: Literal["batch", "instance", "group", "layer", "rms"], gamma: TensorLike | None, beta: TensorLike | None, mean: TensorLike, variance: TensorLike, training: bool = True, epsilon: float = 1e-05, num_groups: int = 1, normalization_axis: int = -1, activation: str = 'identity', output_mask: Sequence[bool] = (True, True, True), invstd: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of `normalization`.

    Let `d` be the gradient before the activation, and `x̂ = (input − mean)·invstd`. Then `grad_beta = Σ d` and `grad_gamma = Σ d·x̂`.
    With `g = d·gamma`, `grad_input = (g − mean(g) − x̂·mean(g·x̂))·invstd`, where the means are over the elements that share statistics.
    `rms` lacks the first mean, and moving statistics lack both.

    Args:
        grad_output: The gradient of `out`.
        input: The input of the forward call.
        kind: That of the forward call.
        gamma: That of the forward call.
        beta: That of the forward call. Only an activation needs it.
        mean: What the forward call gave.
        variance: What the forward call gave.
        training: False if the forward call used moving statistics, which only `batch` and `instance` can.
        epsilon: That of the forward call.
        num_groups: That of the forward call.
        normalization_axis: That of the forward call.
        activation: That of the forward call.
        output_mask: Which of the three gradients to compute.
        invstd: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
        grad_gamma: The shape of gamma, and its dtype if it is given.
        grad_beta: As `grad_gamma`.
    """

def native_layer_norm(input: TensorLike, normalized_shape: int | Sequence[int], weight: TensorLike | None, bias: TensorLike | None, eps: float, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's `native_layer_norm`: `(input − mean) / sqrt(variance + eps)·weight + bias`, with statistics over the last dimensions.

    Args:
        input: Floats.
        normalized_shape: The last sizes of the input, which are normalized.
        weight: Of that shape.
        bias: Of that shape.
        eps: Added to the variance.

    Returns:
        out: The input's shape and dtype.
        mean: The input's shape, with 1 for each size that is normalized.
        rstd: `1 / sqrt(variance + eps)`, likewise.
    """

def native_layer_norm_backward(grad_out: TensorLike, input: TensorLike, normalized_shape: int | Sequence[int], mean: TensorLike, rstd: TensorLike, weight: TensorLike | None, bias: TensorLike | None, output_mask: Sequence[bool], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """PyTorch's `native_layer_norm_backward`: `grad_input = (g − mean(g) − x̂·mean(g·x̂))·rstd` over each row, where `g = grad_out·weight` and
    `x̂ = (input − mean)·rstd`. `grad_weight = Σ grad_out·x̂`, and `grad_bias = Σ grad_out`.

    Args:
        grad_out: The gradient of `out`.
        input: The input of the forward call.
        normalized_shape: That of the forward call.
        mean: What the forward call gave.
        rstd: What the forward call gave.
        weight: That of the forward call.
        bias: That of the forward call.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: Of the normalized shape.
        grad_bias: Of the normalized shape.
    """

def rms_norm(input: TensorLike, normalized_shape: int | Sequence[int], weight: TensorLike | None = None, eps: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `rms_norm`: `input / sqrt(mean(input²) + eps)·weight`, with the mean over the last dimensions.

    Args:
        input: Floats.
        normalized_shape: The last sizes of the input, which are normalized.
        weight: Of that shape.
        eps: Added to the mean square. By default the spacing of f32 at 1, or of f64 for f64.

    Returns:
        out: The input's shape and dtype.
    """

def native_group_norm(input: TensorLike, weight: TensorLike | None, bias: TensorLike | None, N: int, C: int, HxW: int, group: int, eps: float, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's `native_group_norm`: `(input − mean) / sqrt(variance + eps)·weight + bias`, with statistics over each group of an
    image's channels.

    Args:
        input: Floats, N × C × any further dimensions.
        weight: One for each channel.
        bias: One for each channel.
        N: The input's first size.
        C: Its second.
        HxW: The product of the others.
        group: How many groups there are.
        eps: Added to the variance.

    Returns:
        out: The input's shape and dtype.
        mean: `[N, group]`.
        rstd: `1 / sqrt(variance + eps)`, likewise.
    """

def native_group_norm_backward(grad_out: TensorLike, input: TensorLike, mean: TensorLike, rstd: TensorLike, weight: TensorLike | None, N: int, C: int, HxW: int, group: int, output_mask: Sequence[bool], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """PyTorch's `native_group_norm_backward`: `grad_input = (g − mean(g) − x̂·mean(g·x̂))·rstd` over each group, where `g = grad_out·weight` and
    `x̂ = (input − mean)·rstd`. `grad_weight = Σ grad_out·x̂`, and `grad_bias = Σ grad_out`.

    Args:
        grad_out: The gradient of `out`.
        input: The input of the forward call.
        mean: What the forward call gave.
        rstd: What the forward call gave.
        weight: That of the forward call.
        N: The input's first size.
        C: Its second.
        HxW: The product of the others.
        group: That of the forward call.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: One for each channel.
        grad_bias: One for each channel.
    """

def instance_norm(input: TensorLike, weight: TensorLike | None, bias: TensorLike | None, running_mean: TensorLike | None, running_var: TensorLike | None, use_input_stats: bool, momentum: float, eps: float, cudnn_enabled: bool, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `instance_norm`: `(input − mean) / sqrt(variance + eps)·weight + bias`, with statistics over each channel of an image.

    Args:
        input: Floats, N × C × any further dimensions.
        weight: One for each channel.
        bias: One for each channel.
        running_mean: Updated if `use_input_stats`, and otherwise required.
        running_var: Present if and only if `running_mean` is.
        use_input_stats: Whether to use each image's own statistics.
        momentum: The weight of this batch in the running statistics.
        eps: Added to the variance.
        cudnn_enabled: It changes nothing.

    Returns:
        out: The input's shape and dtype.
    """

def add_rms_norm(input: TensorLike, residual: TensorLike, weight: TensorLike, eps: float, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """`sum = input + residual`, and `out = rms_norm(sum)` over the last dimension.

    Args:
        input: Floats.
        residual: The input's shape and dtype.
        weight: One for each place of the last dimension.
        eps: Added to the mean square.

    Returns:
        out: The input's shape and dtype.
        sum: Likewise.
    """

def pooling(input: TensorLike, algorithm: Literal["max", "avg_include_padding", "avg_exclude_padding"], kernel: int | Sequence[int], strides: int | Sequence[int], padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, divisor: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The maximum or the average of each window, in one to three spatial dimensions.

    Window `o` has its taps at `o·stride + t·dilation − begin`, for each `t` below `kernel`.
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
    """The gradient of `pooling`. Each window adds its `grad_output` to the place of its maximum, or `grad_output / divisor` to
    each of its taps.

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
    """The gradient of `adaptive_pooling`. Each window adds its `grad_output` to the place of its maximum, or `grad_output / taps`
    to each of its taps.

    Args:
        grad_output: The gradient of `out`.
        input: The input of the forward call. Its values are read only to find maxima when there are no `indices`.
        algorithm: That of the forward call.
        indices: What the forward call gave.

    Returns:
        grad_input: The input's shape and dtype.
    """

def max_pool1d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool1d`: `out[o] = max x[o·stride + t·dilation − padding]` over the taps `t` of each spatial dimension.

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
    """PyTorch's `max_pool2d`: `out[o] = max x[o·stride + t·dilation − padding]` over the taps `t` of each spatial dimension.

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
    """PyTorch's `max_pool3d`: `out[o] = max x[o·stride + t·dilation − padding]` over the taps `t` of each spatial dimension.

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
    """PyTorch's `max_pool2d_with_indices`: `out[o] = max x[o·stride + t·dilation − padding]` over the taps `t` of each spatial dimension.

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
    """PyTorch's `max_pool3d_with_indices`: `out[o] = max x[o·stride + t·dilation − padding]` over the taps `t` of each spatial dimension.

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

def avg_pool1d(self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int] = (), padding: int | Sequence[int] = 0, ceil_mode: bool = False, count_include_pad: bool = True, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool1d`: `out[o] = mean x[o·stride + t − padding]` over the taps `t` of each spatial dimension.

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
    """PyTorch's `avg_pool2d`: `out[o] = mean x[o·stride + t − padding]` over the taps `t` of each spatial dimension.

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
    """PyTorch's `avg_pool3d`: `out[o] = mean x[o·stride + t − padding]` over the taps `t` of each spatial dimension.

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

def max_pool2d_with_indices_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], dilation: int | Sequence[int], ceil_mode: bool, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool2d_with_indices_backward`: `grad_input[indices[o]] += grad_output[o]` in each channel.

    The arguments are those of the forward call.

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

def avg_pool2d_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], ceil_mode: bool, count_include_pad: bool, divisor_override: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool2d_backward`: each window adds `grad_output / divisor` to each of its taps.

    The arguments are those of the forward call.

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

def max_pool3d_with_indices_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], dilation: int | Sequence[int], ceil_mode: bool, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `max_pool3d_with_indices_backward`: `grad_input[indices[o]] += grad_output[o]` in each channel.

    The arguments are those of the forward call.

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

def avg_pool3d_backward(grad_output: TensorLike, self: TensorLike, kernel_size: int | Sequence[int], stride: int | Sequence[int], padding: int | Sequence[int], ceil_mode: bool, count_include_pad: bool, divisor_override: int | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `avg_pool3d_backward`: each window adds `grad_output / divisor` to each of its taps.

    The arguments are those of the forward call.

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
    """PyTorch's `adaptive_avg_pool1d`: the average of each window, for a given output size.

    Window `o` runs from `⌊o·input/output⌋` up to `⌈(o + 1)·input/output⌉`.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
    """

def adaptive_avg_pool2d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_avg_pool2d`: the average of each window, for a given output size.

    Window `o` runs from `⌊o·input/output⌋` up to `⌈(o + 1)·input/output⌉`.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
    """

def adaptive_avg_pool3d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_avg_pool3d`: the average of each window, for a given output size.

    Window `o` runs from `⌊o·input/output⌋` up to `⌈(o + 1)·input/output⌉`.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
    """

def adaptive_max_pool1d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `adaptive_max_pool1d`: the maximum of each window, for a given output size.

    Window `o` runs from `⌊o·input/output⌋` up to `⌈(o + 1)·input/output⌉`.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def adaptive_max_pool2d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `adaptive_max_pool2d`: the maximum of each window, for a given output size.

    Window `o` runs from `⌊o·input/output⌋` up to `⌈(o + 1)·input/output⌉`.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def adaptive_max_pool3d(self: TensorLike, output_size: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `adaptive_max_pool3d`: the maximum of each window, for a given output size.

    Window `o` runs from `⌊o·input/output⌋` up to `⌈(o + 1)·input/output⌉`.

    Args:
        self: C × spatial, with or without a batch dimension before.
        output_size: One size for each spatial dimension, or one for all.

    Returns:
        out: The input's dtype.
        indices: i64 offsets into one channel's flattened spatial extent.
    """

def _adaptive_avg_pool2d_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_adaptive_avg_pool2d_backward`: each window adds `grad_output / taps` to each of its taps.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.

    Returns:
        grad_input: The input's shape and dtype.
    """

def _adaptive_avg_pool3d_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_adaptive_avg_pool3d_backward`: each window adds `grad_output / taps` to each of its taps.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.

    Returns:
        grad_input: The input's shape and dtype.
    """

def adaptive_max_pool2d_backward(grad_output: TensorLike, self: TensorLike, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_max_pool2d_backward`: `grad_input[indices[o]] += grad_output[o]` in each channel.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.
        indices: Where the maxima were.

    Returns:
        grad_input: The input's shape and dtype.
    """

def adaptive_max_pool3d_backward(grad_output: TensorLike, self: TensorLike, indices: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `adaptive_max_pool3d_backward`: `grad_input[indices[o]] += grad_output[o]` in each channel.

    Args:
        grad_output: The gradient of `out`.
        self: The input of the forward call. Its values are not read.
        indices: Where the maxima were.

    Returns:
        grad_input: The input's shape and dtype.
    """

def eltwise(input: TensorLike, activation: str, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`activation(x)` of each element.

    Args:
        input: Floats.
        activation: The function.

    Returns:
        out: The input's shape and dtype.
    """

def eltwise_backward(grad_output: TensorLike, input: TensorLike, activation: str, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The gradient of `eltwise`: `grad_output·activation′(x)`.

    Args:
        grad_output: The gradient of `out`.
        input: The input of the forward call.
        activation: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def binary(a: TensorLike, b: TensorLike, algorithm: Literal["add", "sub", "mul", "div", "max", "min"], activation: str = 'identity', alpha: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`activation(a ∘ alpha·b)`, where the shapes broadcast by NumPy's rules.

    Args:
        a: Floats. In place, it must have the result's shape.
        b: The dtype of `a`.
        algorithm: The operation ∘.
        activation: What is applied to its result.
        alpha: The factor of `b`.

    Returns:
        out: The dtype of `a`, and the shape that both broadcast to.
    """

def relu(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `relu`: `max(x, 0)`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def leaky_relu(self: TensorLike, negative_slope: float = 0.01, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `leaky_relu`: `x` where it is positive, and otherwise `negative_slope·x`.

    Args:
        self: Floats.
        negative_slope: The slope below 0.

    Returns:
        out: The input's shape and dtype.
    """

def hardtanh(self: TensorLike, min_val: float = -1.0, max_val: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `hardtanh`: `min(max(x, min_val), max_val)`.

    Args:
        self: Floats.
        min_val: The least result.
        max_val: The greatest result.

    Returns:
        out: The input's shape and dtype.
    """

def elu(self: TensorLike, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `elu`: `scale·x` where `x` is positive, and otherwise `scale·alpha·(exp(input_scale·x) − 1)`.

    Args:
        self: Floats.
        alpha: How far below 0 it levels off, before `scale`.
        scale: The factor of the result.
        input_scale: The factor of a negative input.

    Returns:
        out: The input's shape and dtype.
    """

def sigmoid(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `sigmoid`: `1 / (1 + exp(−x))`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def tanh(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `tanh`: `(exp(2·x) − 1) / (exp(2·x) + 1)`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def gelu(self: TensorLike, approximate: Literal["none", "tanh"] = 'none', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `gelu`: `x·(1 + erf(x/√2)) / 2`, or approximately `x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2`.

    Args:
        self: Floats.
        approximate: `none` or `tanh`.

    Returns:
        out: The input's shape and dtype.
    """

def silu(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `silu`: `x·sigmoid(x)`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def mish(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `mish`: `x·tanh(log(1 + exp(x)))`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def hardswish(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `hardswish`: `x·min(max(x + 3, 0), 6) / 6`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def hardsigmoid(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `hardsigmoid`: `min(max(x + 3, 0), 6) / 6`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def softplus(self: TensorLike, beta: float = 1.0, threshold: float = 20.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `softplus`: `log(1 + exp(beta·x)) / beta`.

    Args:
        self: Floats.
        beta: The sharpness of the bend.
        threshold: Where `beta·x` is above this, the result is `x`.

    Returns:
        out: The input's shape and dtype.
    """

def abs(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `abs`: `|x|`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def sqrt(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `sqrt`: `√x`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def exp(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `exp`: `eˣ`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def log(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `log`: `ln x`.

    Args:
        self: Floats.

    Returns:
        out: The input's shape and dtype.
    """

def threshold_backward(grad_output: TensorLike, self: TensorLike, threshold: float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `threshold_backward`: `grad_output` where `x > threshold`, and otherwise 0.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.
        threshold: The gradient is 0 where the input is at most this.

    Returns:
        grad_input: The input's shape and dtype.
    """

def hardtanh_backward(grad_output: TensorLike, self: TensorLike, min_val: float, max_val: float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `hardtanh_backward`: `grad_output` where `min_val < x < max_val`, and otherwise 0.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.
        min_val: That of the forward call.
        max_val: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def gelu_backward(grad_output: TensorLike, self: TensorLike, approximate: Literal["none", "tanh"] = 'none', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `gelu_backward`: `grad_output·gelu′(x)`. Exactly, `gelu′(x) = Φ(x) + x·φ(x)` of the normal distribution.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.
        approximate: `none` or `tanh`.

    Returns:
        grad_input: The input's shape and dtype.
    """

def silu_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `silu_backward`: `grad_output·s·(1 + x·(1 − s))`, where `s = sigmoid(x)`.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def hardswish_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `hardswish_backward`: `grad_output·(x/3 + 1/2)` between −3 and 3, 0 below and `grad_output` above.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def hardsigmoid_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `hardsigmoid_backward`: `grad_output / 6` between −3 and 3, and otherwise 0.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def mish_backward(grad_output: TensorLike, self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `mish_backward`: `grad_output·mish′(x)`.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def sigmoid_backward(grad_output: TensorLike, output: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `sigmoid_backward`: `grad_output·(1 − output)·output`.

    Args:
        grad_output: The gradient of the result.
        output: The result of the forward call.

    Returns:
        grad_input: The same shape and dtype.
    """

def tanh_backward(grad_output: TensorLike, output: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `tanh_backward`: `grad_output·(1 − output²)`.

    Args:
        grad_output: The gradient of the result.
        output: The result of the forward call.

    Returns:
        grad_input: The same shape and dtype.
    """

def leaky_relu_backward(grad_output: TensorLike, self: TensorLike, negative_slope: float, self_is_result: bool, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `leaky_relu_backward`: `grad_output` where `x` is positive, and otherwise that times the slope.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call, or its result.
        negative_slope: That of the forward call.
        self_is_result: Whether `self` is the result. The slope must then not be negative.

    Returns:
        grad_input: The same shape and dtype.
    """

def elu_backward(grad_output: TensorLike, alpha: float, scale: float, input_scale: float, is_result: bool, self_or_result: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `elu_backward`: `grad_output·elu′(x)`.

    Args:
        grad_output: The gradient of the result.
        alpha: That of the forward call.
        scale: That of the forward call.
        input_scale: That of the forward call.
        is_result: Whether the last tensor is the result. Alpha must then not be negative.
        self_or_result: The input of the forward call, or its result.

    Returns:
        grad_input: The same shape and dtype.
    """

def softplus_backward(grad_output: TensorLike, self: TensorLike, beta: float, threshold: float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `softplus_backward`: `grad_output·sigmoid(beta·x)`, or `grad_output` where `beta·x` is above the threshold.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.
        beta: That of the forward call.
        threshold: That of the forward call.

    Returns:
        grad_input: The same shape and dtype.
    """

def _prelu_kernel(self: TensorLike, weight: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_prelu_kernel`: `x` where it is positive, and otherwise `weight·x`. The shapes broadcast.

    Args:
        self: Floats.
        weight: The slopes, in the same dtype. For N × C × H × W, they are 1 × C × 1 × 1.

    Returns:
        out: The shape that both broadcast to.
    """

def _prelu_kernel_backward(grad_output: TensorLike, self: TensorLike, weight: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `_prelu_kernel_backward`. The weight's gradient is not yet summed over the dimensions that were broadcast.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call.
        weight: That of the forward call.

    Returns:
        grad_input: The shape that all broadcast to.
        grad_weight: Likewise.
    """

def add(self: TensorLike, other: TensorLike | float, alpha: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `add`: `self + alpha·other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.
        alpha: The factor of `other`.

    Returns:
        out: The promoted dtype, and the shape that both broadcast to.
    """

def sub(self: TensorLike, other: TensorLike | float, alpha: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `sub`: `self − alpha·other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.
        alpha: The factor of `other`.

    Returns:
        out: The promoted dtype, and the shape that both broadcast to.
    """

def mul(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `mul`: `self·other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: The promoted dtype, and the shape that both broadcast to.
    """

def div(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `div`: `self / other`, in floats even for integers. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: The promoted dtype, and the shape that both broadcast to.
    """

def neg(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `neg`: `−x`.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def sign(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `sign`: −1, 0 or 1, and 0 for NaN.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def floor(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `floor`: the largest whole number that is at most `x`.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def ceil(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `ceil`: the smallest whole number that is at least `x`.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def round(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `round`: the nearest whole number, and of two the even one.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def reciprocal(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `reciprocal`: `1 / x`. Integers give f32.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def rsqrt(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `rsqrt`: `1 / sqrt(x)`. Integers give f32.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def erf(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `erf`: the error function. Integers give f32.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def sin(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `sin`: the sine. Integers give f32.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def cos(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `cos`: the cosine. Integers give f32.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def log1p(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `log1p`: `log(1 + x)`, which is accurate near 0. Integers give f32.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def expm1(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `expm1`: `exp(x) − 1`, which is accurate near 0. Integers give f32.

    Args:
        self: Any tensor.

    Returns:
        out: The input's shape.
    """

def maximum(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `maximum`: the larger, or NaN if either is. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: The promoted dtype, and the shape that both broadcast to.
    """

def minimum(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `minimum`: the smaller, or NaN if either is. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: The promoted dtype, and the shape that both broadcast to.
    """

def pow(self: TensorLike, exponent: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `pow`: `self` to the power of `exponent`. The shapes broadcast.

    Args:
        self: Any dtype.
        exponent: A tensor of any dtype, or a number.

    Returns:
        out: The promoted dtype, and the shape that both broadcast to.
    """

def eq(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `eq`: `self == other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def ne(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `ne`: `self != other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def lt(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `lt`: `self < other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def le(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `le`: `self <= other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def gt(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `gt`: `self > other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def ge(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `ge`: `self >= other`. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def logical_and(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `logical_and`: whether neither is 0. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def logical_or(self: TensorLike, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `logical_or`: whether either is not 0. The shapes broadcast.

    Args:
        self: Any dtype.
        other: A tensor of any dtype, or a number.

    Returns:
        out: Bool, in the shape that both broadcast to.
    """

def logical_not(self: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `logical_not`: whether an element is 0.

    Args:
        self: Any dtype.

    Returns:
        out: Bool, in the input's shape.
    """

def where(condition: TensorLike, self: TensorLike | float, other: TensorLike | float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `where`: `self` where the condition is true, and `other` elsewhere. The shapes broadcast.

    Args:
        condition: Bool.
        self: A tensor of any dtype, or a number.
        other: Likewise.

    Returns:
        out: The promoted dtype of the two, and the shape that all broadcast to.
    """

def masked_fill(self: TensorLike, mask: TensorLike, value: float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `masked_fill`: `value` where the mask is true, and `self` elsewhere. The shapes broadcast.

    Args:
        self: Any dtype.
        mask: Bool.
        value: It is converted to the input's dtype.

    Returns:
        out: The input's dtype, and the shape that both broadcast to.
    """

def fill(self: TensorLike, value: float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `fill`: a tensor like `self`, with `value` everywhere.

    Args:
        self: Any tensor. Its values are not read.
        value: It is converted to the input's dtype.

    Returns:
        out: The input's shape and dtype.
    """

def clamp(self: TensorLike, min: TensorLike | float | None = None, max: TensorLike | float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `clamp`: `minimum(maximum(self, min), max)`. The shapes broadcast.

    Args:
        self: Any dtype.
        min: A tensor of any dtype, or a number.
        max: Likewise. At least one of the two is needed.

    Returns:
        out: The promoted dtype, and the shape that all broadcast to.
    """

def tril(self: TensorLike, diagonal: int = 0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `tril`: the lower triangle of each matrix, with zeros above it.

    Args:
        self: Matrices of any dtype.
        diagonal: The last diagonal that is kept, as its column minus its row.

    Returns:
        out: The input's shape and dtype.
    """

def triu(self: TensorLike, diagonal: int = 0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `triu`: the upper triangle of each matrix, with zeros below it.

    Args:
        self: Matrices of any dtype.
        diagonal: The last diagonal that is kept, as its column minus its row.

    Returns:
        out: The input's shape and dtype.
    """

def silu_and_mul(input: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`silu(first half) · second half` of the last dimension.

    Args:
        input: Floats, … × 2·D.

    Returns:
        out: … × D.
    """

def glu(self: TensorLike, dim: int = -1, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `glu`: `first half · sigmoid(second half)` along one dimension.

    Args:
        self: Floats.
        dim: The dimension that is halved.

    Returns:
        out: The input's shape, with half its size there.
    """

def softmax(input: TensorLike, axis: int = -1, log: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`exp(x) / Σ exp(x)` along an axis, or its logarithm. A line with NaN or +∞, or with nothing but −∞, gives NaN.

    Args:
        input: Floats.
        axis: A negative one counts from the end.
        log: Whether to give the logarithm.

    Returns:
        out: The input's shape and dtype.
    """

def softmax_backward(grad_output: TensorLike, output: TensorLike, axis: int = -1, log: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The gradient of `softmax`: `y·(dy − Σ dy·y)` along the axis, or of its logarithm, `dy − exp(y)·Σ dy`.

    Args:
        grad_output: The gradient of `out`.
        output: The result of the forward call.
        axis: That of the forward call.
        log: That of the forward call.

    Returns:
        grad_input: The same shape and dtype.
    """

def _softmax(self: TensorLike, dim: int, half_to_float: bool, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_softmax`: `exp(x) / Σ exp(x)` along a dimension.

    Args:
        self: Floats.
        dim: A negative one counts from the end.
        half_to_float: Whether an f16 input gives f32.

    Returns:
        out: The input's shape.
    """

def _softmax_backward_data(grad_output: TensorLike, output: TensorLike, dim: int, input_dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_softmax_backward_data`: `output·(grad_output − Σ grad_output·output)`.

    Args:
        grad_output: The gradient of the result.
        output: The result of the forward call.
        dim: That of the forward call.
        input_dtype: That of the forward call's input.

    Returns:
        grad_input: The same shape, and `input_dtype`.
    """

def _log_softmax(self: TensorLike, dim: int, half_to_float: bool, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_log_softmax`: `x − log Σ exp(x)` along a dimension.

    Args:
        self: Floats.
        dim: A negative one counts from the end.
        half_to_float: Whether an f16 input gives f32.

    Returns:
        out: The input's shape.
    """

def _log_softmax_backward_data(grad_output: TensorLike, output: TensorLike, dim: int, input_dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `_log_softmax_backward_data`: `grad_output − exp(output)·Σ grad_output`.

    Args:
        grad_output: The gradient of the result.
        output: The result of the forward call.
        dim: That of the forward call.
        input_dtype: That of the forward call's input.

    Returns:
        grad_input: The same shape, and `input_dtype`.
    """

def lrn(input: TensorLike, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0, within_channel: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`x·(k + alpha/n·Σx²)^−beta`, where the sum is over a window of `n` places, with zeros outside the input.

    Args:
        input: N × C × up to 3 spatial dimensions, or any number of them across channels. Floats.
        size: The window runs from `size/2` before to `(size − 1)/2` after.
        alpha: The weight of the mean square.
        beta: The exponent.
        k: What is added to the weighted mean square.
        within_channel: Whether the window is over every spatial dimension, and not over the channels.

    Returns:
        out: The input's shape and dtype.
    """

def lrn_backward(grad_output: TensorLike, input: TensorLike, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0, within_channel: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The gradient of `lrn`: `dy·b^−beta − 2·alpha·beta/n·x·Σ dy·x·b^(−beta − 1)`, where `b = k + alpha/n·Σx²` and the sum
    is over the windows that hold `x`.

    Args:
        grad_output: The gradient of `out`.
        input: N × C × up to 3 spatial dimensions, or any number of them across channels. Floats.
        size: The window runs from `size/2` before to `(size − 1)/2` after.
        alpha: The weight of the mean square.
        beta: The exponent.
        k: What is added to the weighted mean square.
        within_channel: Whether the window is over every spatial dimension, and not over the channels.

    Returns:
        grad_input: The input's shape and dtype.
    """

def gemm(a: TensorLike, b: TensorLike, c: TensorLike | None = None, alpha: float = 1.0, beta: float = 1.0, trans_a: bool = False, trans_b: bool = False, activation: str = 'identity', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`activation(alpha·a·b + beta·c)`. Dimensions before the last two are a batch, in which `a` and `b` broadcast.

    Args:
        a: Floats, … × M × K.
        b: … × K × N. It may be f16 or bf16 beside an f32 `a`. A constant is packed only once.
        c: It broadcasts to the output.
        alpha: If it is 0, not even a NaN of the product counts.
        beta: If it is 0, `c` is not read.
        trans_a: Whether `a` is … × K × M.
        trans_b: Whether `b` is … × N × K.
        activation: The last step.

    Returns:
        out: … × M × N.
    """

def inner_product(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None, activation: str = 'identity', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`activation(Σ input·weight + bias)`, summed over all but the first dimension of each.

    Args:
        input: Floats, N × C × up to 3 spatial dimensions.
        weight: OC × the same sizes. It may be f16 or bf16 beside an f32 input. A constant is packed only once.
        bias: One for each of the OC channels.
        activation: The last step.

    Returns:
        out: N × OC.
    """

def inner_product_backward(grad_output: TensorLike, input: TensorLike, weight: TensorLike, output_mask: Sequence[bool] = (True, True, True), *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of `inner_product`: `grad_input = grad_output·weight`, `grad_weight = grad_outputᵀ·input` and `grad_bias = Σ grad_output`.

    Args:
        grad_output: The gradient of `out` before the activation.
        input: That of the forward call.
        weight: That of the forward call.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: The weight's shape and dtype.
        grad_bias: One for each channel of the output.
    """

def linear_backward(self: TensorLike, grad_output: TensorLike, weight: TensorLike, output_mask: Sequence[bool], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """PyTorch's `linear_backward`: the gradients of `linear`, for an input of any rank.

    Args:
        self: The input of the forward call, … × K.
        grad_output: The gradient of its result, … × N.
        weight: N × K.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: The weight's shape and dtype.
        grad_bias: N.
    """

def conv(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None, strides: int | Sequence[int] = 1, padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, groups: int = 1, activation: str = 'identity', residual: TensorLike | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`activation(convolution + bias + residual)`.

    The convolution at `[n, f, o]` is `Σ input[n, c, o·stride + t·dilation − begin]·weight[f, c, t]`, over the taps `t` and
    the channels `c` of the filter's group.

    Args:
        input: Floats, N × C × 1 to 3 spatial dimensions.
        weight: OC × C/groups × the kernel. A constant is packed only once.
        bias: One for each of the OC channels.
        strides: The distance between windows.
        padding_begin: The zeros before each spatial dimension of a convolution's input. A deconvolution cuts as many off its output.
        padding_end: Likewise, after it.
        dilation: The distance between taps.
        groups: The channels are cut into this many parts, which don't meet.
        activation: The last step.
        residual: The output's shape.

    Returns:
        out: N × OC × one for each window.
    """

def deconv(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None, strides: int | Sequence[int] = 1, padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, groups: int = 1, output_padding: int | Sequence[int] = 0, activation: str = 'identity', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`activation(transposed convolution + bias)`: each element of the input adds a window to the output.

    `input[n, c, i]·weight[c, f, t]` is added at `[n, f, i·stride + t·dilation − begin]`.

    Args:
        input: Floats, N × C × 1 to 3 spatial dimensions.
        weight: C × OC/groups × the kernel. A constant is packed only once.
        bias: One for each of the OC channels.
        strides: The distance between windows.
        padding_begin: The zeros before each spatial dimension of a convolution's input. A deconvolution cuts as many off its output.
        padding_end: Likewise, after it.
        dilation: The distance between taps.
        groups: The channels are cut into this many parts, which don't meet.
        output_padding: Lengthens the output at its end, by less than the stride or the dilation.
        activation: The last step.

    Returns:
        out: N × OC × the spatial dimensions.
    """

def conv_backward(grad_output: TensorLike, input: TensorLike, weight: TensorLike, strides: int | Sequence[int] = 1, padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, groups: int = 1, output_mask: Sequence[bool] = (True, True, True), *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of `conv`. Each term `input·weight` of an output adds `grad_output·weight` to its
    input's gradient, and `grad_output·input` to its weight's. `grad_bias = Σ grad_output`.

    Args:
        grad_output: The gradient of `out` before the activation.
        input: That of the forward call.
        weight: That of the forward call.
        strides: The distance between windows.
        padding_begin: The zeros before each spatial dimension of a convolution's input. A deconvolution cuts as many off its output.
        padding_end: Likewise, after it.
        dilation: The distance between taps.
        groups: The channels are cut into this many parts, which don't meet.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: The weight's shape and dtype.
        grad_bias: One for each channel of the output.
    """

def deconv_backward(grad_output: TensorLike, input: TensorLike, weight: TensorLike, strides: int | Sequence[int] = 1, padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, groups: int = 1, output_padding: int | Sequence[int] = 0, output_mask: Sequence[bool] = (True, True, True), *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of `deconv`, formed as those of `conv` are: `grad_input` is the convolution of `grad_output` with the weight.

    Args:
        grad_output: The gradient of `out` before the activation.
        input: That of the forward call.
        weight: That of the forward call.
        strides: The distance between windows.
        padding_begin: The zeros before each spatial dimension of a convolution's input. A deconvolution cuts as many off its output.
        padding_end: Likewise, after it.
        dilation: The distance between taps.
        groups: The channels are cut into this many parts, which don't meet.
        output_padding: That of the forward call.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: The weight's shape and dtype.
        grad_bias: One for each channel of the output.
    """

def mm(self: TensorLike, mat2: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `mm`: `out[m, n] = Σ self[m, k]·mat2[k, n]`.

    Args:
        self: Floats, M × K.
        mat2: K × N.

    Returns:
        out: M × N.
    """

def bmm(self: TensorLike, mat2: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `bmm`: `out[b, m, n] = Σ self[b, m, k]·mat2[b, k, n]`.

    Args:
        self: Floats, B × M × K.
        mat2: B × K × N.

    Returns:
        out: B × M × N.
    """

def addmm(self: TensorLike, mat1: TensorLike, mat2: TensorLike, beta: float = 1.0, alpha: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `addmm`: `beta·self + alpha·mat1·mat2`.

    Args:
        self: It broadcasts to M × N.
        mat1: Floats, M × K.
        mat2: K × N.
        beta: If it is 0, `self` is not read.
        alpha: The weight of the product.

    Returns:
        out: M × N.
    """

def matmul(self: TensorLike, other: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `matmul`: `out[…, m, n] = Σ self[…, m, k]·other[…, k, n]`.

    Batches broadcast, and a vector is a matrix whose added dimension the result lacks.

    Args:
        self: Floats, … × M × K, or K.
        other: … × K × N, or K.

    Returns:
        out: … × M × N.
    """

def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `linear`: `input·weightᵀ + bias`.

    Args:
        input: Floats, … × K.
        weight: N × K, or K. It may be f16 or bf16 beside an f32 input. A constant is packed only once.
        bias: It broadcasts to the output.

    Returns:
        out: … × N.
    """

def convolution(input: TensorLike, weight: TensorLike, bias: TensorLike | None, stride: int | Sequence[int], padding: int | Sequence[int], dilation: int | Sequence[int], transposed: bool, output_padding: int | Sequence[int], groups: int, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `convolution`: `out[n, f, o] = bias[f] + Σ input[n, c, o·stride + t·dilation − padding]·weight[f, c, t]`.

    The sum is over the taps `t`, and the channels `c` of the filter's group. Transposed, it is `deconv`.

    Args:
        input: Floats, N × C × 1 to 3 spatial dimensions.
        weight: OC × C/groups × the kernel, or if transposed C × OC/groups × the kernel. A constant is packed only once.
        bias: One for each of the OC channels.
        stride: The distance between windows.
        padding: On both sides of each spatial dimension.
        dilation: The distance between taps.
        transposed: Whether it is a deconvolution.
        output_padding: Lengthens a deconvolution's output at its end.
        groups: The channels are cut into this many parts, which don't meet.

    Returns:
        out: N × OC × the spatial dimensions.
    """

def convolution_backward(grad_output: TensorLike, input: TensorLike, weight: TensorLike, bias_sizes: int | Sequence[int] | None, stride: int | Sequence[int], padding: int | Sequence[int], dilation: int | Sequence[int], transposed: bool, output_padding: int | Sequence[int], groups: int, output_mask: Sequence[bool], *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """PyTorch's `convolution_backward`. Each term `input·weight` of an output adds `grad_output·weight` to its
    input's gradient, and `grad_output·input` to its weight's. `grad_bias = Σ grad_output`.

    Args:
        grad_output: The gradient of `out`.
        input: That of the forward call.
        weight: That of the forward call.
        bias_sizes: Not needed, since the weight tells.
        stride: The distance between windows.
        padding: On both sides of each spatial dimension.
        dilation: The distance between taps.
        transposed: Whether it is a deconvolution.
        output_padding: Lengthens a deconvolution's output at its end.
        groups: The channels are cut into this many parts, which don't meet.
        output_mask: Which of the three gradients to compute.

    Returns:
        grad_input: The input's shape and dtype.
        grad_weight: The weight's shape and dtype.
        grad_bias: One for each channel of the output.
    """

def rnn(input: TensorLike, cell: Literal["tanh", "relu", "sigmoid", "lstm", "gru", "gru_reset_first"], direction: Literal["left2right", "right2left", "bidirectional_concat", "bidirectional_sum"], params: Sequence[TensorLike], h0: TensorLike | None = None, c0: TensorLike | None = None, num_layers: int = 1, lengths: TensorLike | None = None, training: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Recurrent layers, each of which takes the output of the one before.

    A step is `h′ = cell(W_ih·x + b_ih, W_hh·h + b_hh, h)`, and its output is `h′`. `lstm` and `gru` give their cells' formulas.

    Args:
        input: Floats, T × N × features.
        cell: What a layer does at each step.
        direction: The order of the steps. Two directions are joined after every layer.
        params: For each layer and direction `w_ih` and `w_hh`, and then `b_ih` and `b_hh` if there are biases. Constants are packed only once.
        h0: layers·directions × N × H. Zeros by default.
        c0: Likewise, for an LSTM.
        num_layers: How many layers there are.
        lengths: N integers up to T. Each sequence runs as if alone, and its output from its length on is zero.
        training: Whether to fill `reserve`.

    Returns:
        out: T × N × H, or 2·H for `bidirectional_concat`.
        h_n: The last states, like `h0`.
        c_n: Likewise, for an LSTM.
        reserve: In training, what `rnn_backward` needs. Its contents are no part of the API.
    """

def rnn_backward(grad_output: TensorLike, grad_h_n: TensorLike | None, grad_c_n: TensorLike | None, input: TensorLike, cell: Literal["tanh", "relu", "sigmoid", "lstm", "gru", "gru_reset_first"], direction: Literal["left2right", "right2left", "bidirectional_concat", "bidirectional_sum"], params: Sequence[TensorLike], h0: TensorLike | None, c0: TensorLike | None, reserve: TensorLike, num_layers: int = 1, lengths: TensorLike | None = None, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor | None, Sequence[Tensor]]:
    """The gradients of `rnn`, by the chain rule from the last step back to the first. Those of the parameters are sums over all steps.

    Args:
        grad_output: The gradient of `out`.
        grad_h_n: That of `h_n`. Zeros by default.
        grad_c_n: That of `c_n`, likewise.
        input: That of the forward call.
        cell: That of the forward call.
        direction: That of the forward call.
        params: Those of the forward call.
        h0: That of the forward call.
        c0: That of the forward call.
        reserve: What the forward call gave.
        num_layers: That of the forward call.
        lengths: Those of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
        grad_h0: layers·directions × N × H.
        grad_c0: Likewise, for an LSTM.
        grad_params: One for each of `params`.
    """

def lstm(input: TensorLike, hx: Sequence[TensorLike], params: Sequence[TensorLike], has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's `lstm`, without projections: `c′ = σ(f)·c + σ(i)·tanh(g)` and `h′ = σ(o)·tanh(c′)`.

    `i`, `f`, `g` and `o` are the quarters of `W_ih·x + b_ih + W_hh·h + b_hh`.

    Args:
        input: Floats, T × N × features.
        hx: The first state, layers·directions × N × H. An LSTM has `h` and `c`.
        params: For each layer and direction `w_ih` and `w_hh`, and then perhaps `b_ih` and `b_hh`. Constants are packed only once.
        has_biases: Whether `params` has the biases.
        num_layers: How many layers there are.
        dropout: Between layers. In training it must be 0.
        train: Whether `dropout` would apply.
        bidirectional: Whether each layer runs both ways, with the outputs side by side.
        batch_first: Whether the input and the output are N × T × features.

    Returns:
        out: T × N × H·directions.
        h_n: The last state.
        c_n: The last state.
    """

def gru(input: TensorLike, hx: TensorLike, params: Sequence[TensorLike], has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `gru`: `h′ = (1 − z)·tanh(a_n + r·b_n) + z·h`, with `r = σ(a_r + b_r)` and `z = σ(a_z + b_z)`.

    `a = W_ih·x + b_ih` and `b = W_hh·h + b_hh` have the thirds `r`, `z` and `n`.

    Args:
        input: Floats, T × N × features.
        hx: The first state, layers·directions × N × H. An LSTM has `h` and `c`.
        params: For each layer and direction `w_ih` and `w_hh`, and then perhaps `b_ih` and `b_hh`. Constants are packed only once.
        has_biases: Whether `params` has the biases.
        num_layers: How many layers there are.
        dropout: Between layers. In training it must be 0.
        train: Whether `dropout` would apply.
        bidirectional: Whether each layer runs both ways, with the outputs side by side.
        batch_first: Whether the input and the output are N × T × features.

    Returns:
        out: T × N × H·directions.
        h_n: The last state.
    """

def rnn_tanh(input: TensorLike, hx: TensorLike, params: Sequence[TensorLike], has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `rnn_tanh`: `h′ = tanh(W_ih·x + b_ih + W_hh·h + b_hh)`.

    Args:
        input: Floats, T × N × features.
        hx: The first state, layers·directions × N × H. An LSTM has `h` and `c`.
        params: For each layer and direction `w_ih` and `w_hh`, and then perhaps `b_ih` and `b_hh`. Constants are packed only once.
        has_biases: Whether `params` has the biases.
        num_layers: How many layers there are.
        dropout: Between layers. In training it must be 0.
        train: Whether `dropout` would apply.
        bidirectional: Whether each layer runs both ways, with the outputs side by side.
        batch_first: Whether the input and the output are N × T × features.

    Returns:
        out: T × N × H·directions.
        h_n: The last state.
    """

def rnn_relu(input: TensorLike, hx: TensorLike, params: Sequence[TensorLike], has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `rnn_relu`: `h′ = max(W_ih·x + b_ih + W_hh·h + b_hh, 0)`.

    Args:
        input: Floats, T × N × features.
        hx: The first state, layers·directions × N × H. An LSTM has `h` and `c`.
        params: For each layer and direction `w_ih` and `w_hh`, and then perhaps `b_ih` and `b_hh`. Constants are packed only once.
        has_biases: Whether `params` has the biases.
        num_layers: How many layers there are.
        dropout: Between layers. In training it must be 0.
        train: Whether `dropout` would apply.
        bidirectional: Whether each layer runs both ways, with the outputs side by side.
        batch_first: Whether the input and the output are N × T × features.

    Returns:
        out: T × N × H·directions.
        h_n: The last state.
    """

def scaled_dot_product_attention(query: TensorLike, key: TensorLike, value: TensorLike, attn_mask: TensorLike | None = None, dropout_p: float = 0.0, is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `scaled_dot_product_attention`, without dropout: `softmax(scale·query·keyᵀ + attn_mask)·value`.

    A row whose keys are all hidden gives zeros.

    Args:
        query: Floats, … × H × L × D. Dimensions before the last two broadcast.
        key: … × H × S × D.
        value: … × H × S × E.
        attn_mask: It broadcasts to … × H × L × S. Floats are added to the scores, and a false hides a key.
        dropout_p: It must be 0.
        is_causal: Whether query `i` sees only the keys up to `i`.
        scale: The weight of the scores. By default `1 / sqrt(D)`.
        enable_gqa: Whether the key and the value may have fewer heads, each for as many neighbouring heads of the query.

    Returns:
        out: … × H × L × E.
    """

def paged_attention(query: TensorLike, key_cache: TensorLike, value_cache: TensorLike, block_tables: TensorLike, lengths: TensorLike, scale: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`softmax(scale·query·keyᵀ)·value` for one new token of each sequence, over keys and values in blocks of a cache.

    Key `s` of sequence `b` is `key_cache[block_tables[b, s / block size], s % block size]`.

    Args:
        query: Floats, B × H × D.
        key_cache: blocks × block size × KV heads × D. The KV heads divide H. It may be f16 or bf16 beside an f32 query.
        value_cache: Likewise, with E features.
        block_tables: Integers, B × the most blocks of a sequence: its blocks in order. Those beyond its length are not read.
        lengths: B integers: the keys of each sequence. One with none gives zeros.
        scale: The weight of the scores. By default `1 / sqrt(D)`.

    Returns:
        out: B × H × E.
    """

def paged_attention_prefill(query: TensorLike, key_cache: TensorLike, value_cache: TensorLike, block_tables: TensorLike, lengths: TensorLike, query_starts: TensorLike, scale: float | None = None, window: int = 0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Causal attention over a paged cache for several new tokens of each sequence, which are packed one after the other.

    The new tokens are the last of their sequence, and `reshape_and_cache` has written their keys and values already. A token sees the
    keys up to its own. A token from the last of `query_starts` on is padding, and gives zeros.

    Args:
        query: Floats, tokens × H × D.
        key_cache: blocks × block size × KV heads × D. The KV heads divide H. It may be f16 or bf16 beside an f32 query.
        value_cache: Likewise, with E features.
        block_tables: Integers, B × the most blocks of a sequence: its blocks in order. Those beyond its length are not read.
        lengths: B integers: the keys of each sequence, with those of its new tokens.
        query_starts: B + 1 integers that start at 0 and never fall. Sequence `b` has the tokens from `query_starts[b]` up to the next.
        scale: The weight of the scores. By default `1 / sqrt(D)`.
        window: A sliding window: a token sees only so many keys, which end with its own. 0 means all.

    Returns:
        out: tokens × H × E.
    """

def causal_softmax(input: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Softmax along the last dimension, in which row `q` sees the keys up to `K − Q + q`, and the others get 0.

    Args:
        input: Floats, … × Q × K, with Q at most K.

    Returns:
        out: The input's shape and dtype.
    """

def reshape_and_cache(key: TensorLike, value: TensorLike, key_cache: TensorLike, value_cache: TensorLike, slots: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> None:
    """Writes new keys and values into the caches of `paged_attention`: `cache[slot / block size, slot % block size] = new[token]`.

    Args:
        key: Floats, tokens × KV heads × D.
        value: Likewise, with E features.
        key_cache: blocks × block size × KV heads × D. It may be f16 or bf16 beside f32 keys.
        value_cache: Likewise, with E features.
        slots: An integer for each token: its block times the block size, plus its place there. A negative one is skipped, and the others differ.

    Returns:
    """

def rotary_embedding(input: TensorLike, positions: TensorLike, cos: TensorLike, sin: TensorLike, interleaved: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Turns pairs of the first R features of each head by an angle that depends on the token's position:
    `(a, b)` becomes `(a·cos − b·sin, b·cos + a·sin)`.

    Args:
        input: Floats, tokens × H × D.
        positions: An integer for each token.
        cos: positions × R/2, in the input's dtype or f32.
        sin: Likewise.
        interleaved: Whether a pair is two neighbours, and not one feature from each half.

    Returns:
        out: The input's shape and dtype.
    """

def attention(query: TensorLike, key: TensorLike, value: TensorLike, mask: TensorLike | None = None, is_causal: bool = False, scale: float | None = None, dropout: float = 0.0, seed: float = 0, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """`dropout(softmax(scale·query·keyᵀ + mask))·value`, in memory that is linear in the length.

    A row whose keys are all hidden gives zeros, and a log-sum-exp of −∞.

    Args:
        query: Floats, B × H × L × D. B, or B and H, may be left out.
        key: B × KV × S × D, where KV divides H. Each serves as many adjacent heads of the query.
        value: B × KV × S × E.
        mask: It broadcasts to B × H × L × S. Floats are added to the scores, and a false hides a key.
        is_causal: Whether query `i` sees only the keys up to `i`.
        scale: The weight of the scores. By default `1 / sqrt(D)`.
        dropout: The probability with which a weight is dropped, as `dropout` would drop it from all B × H × L × S.
        seed: An integer: the seed of that dropout.

    Returns:
        out: B × H × L × E.
        logsumexp: B × H × L, in the accumulator's dtype.
    """

def attention_backward(grad_output: TensorLike, query: TensorLike, key: TensorLike, value: TensorLike, output: TensorLike, logsumexp: TensorLike, mask: TensorLike | None = None, is_causal: bool = False, scale: float | None = None, dropout: float = 0.0, seed: float = 0, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `attention`, in memory that is linear in the length.

    Args:
        grad_output: The gradient of the forward call's `out`.
        query: That of the forward call.
        key: That of the forward call.
        value: That of the forward call.
        output: The forward call's `out`.
        logsumexp: What the forward call gave.
        mask: That of the forward call.
        is_causal: That of the forward call.
        scale: That of the forward call.
        dropout: That of the forward call.
        seed: That of the forward call.

    Returns:
        grad_query: The query's shape and dtype.
        grad_key: The key's.
        grad_value: The value's.
    """

def embedding(weight: TensorLike, indices: TensorLike, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `embedding`: `out[…, f] = weight[indices[…], f]`.

    Args:
        weight: Floats, rows × features.
        indices: Integers, in any shape.
        padding_idx: It matters only to a gradient.
        scale_grad_by_freq: It matters only to a gradient.
        sparse: It matters only to a gradient.

    Returns:
        out: The shape of the indices × features.
    """

def gather(self: TensorLike, dim: int, index: TensorLike, sparse_grad: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `gather`: `out[…, j, …] = self[…, index[…, j, …], …]`.

    Args:
        self: Any tensor.
        dim: The axis.
        index: Integers, with the input's rank, and no larger than it along the other axes.
        sparse_grad: It matters only to a gradient.

    Returns:
        out: The input's dtype, in the shape of the index.
    """

def index_select(self: TensorLike, dim: int, index: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `index_select`: the slices along one axis that a vector names.

    Args:
        self: Any tensor.
        dim: The axis.
        index: A vector of integers.

    Returns:
        out: The input's dtype, and its shape with the length of the index along the axis.
    """

def index(self: TensorLike, indices: Sequence[TensorLike], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `index`, with integer indices for the leading dimensions: `self[indices[0], indices[1], …]`.

    To index other dimensions, permute them to the front.

    Args:
        self: Any tensor.
        indices: Integers, whose shapes broadcast. A negative one counts from the end.

    Returns:
        out: The shape of the indices, and then the dimensions that are not indexed.
    """

def scatter(self: TensorLike, dim: int, index: TensorLike, src: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `scatter`: `self`, with `out[…, index[…, j, …], …] = src[…, j, …]`. Of repeated indices the last wins.

    Args:
        self: Any tensor.
        dim: The axis.
        index: Integers, with the input's rank. It is no larger than `src`, nor than the input along the other axes.
        src: The input's dtype.

    Returns:
        out: The input's shape and dtype.
    """

def scatter_add(self: TensorLike, dim: int, index: TensorLike, src: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `scatter_add`: `self`, with `out[…, index[…, j, …], …] += src[…, j, …]`, in the order of `j`.

    Args:
        self: Any tensor.
        dim: The axis.
        index: Integers, with the input's rank. It is no larger than `src`, nor than the input along the other axes.
        src: The input's dtype.

    Returns:
        out: The input's shape and dtype.
    """

def index_add(self: TensorLike, dim: int, index: TensorLike, source: TensorLike, alpha: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `index_add`: `self`, with `alpha` times each slice of `source` added to the slice that the index names.

    Args:
        self: Any tensor.
        dim: The axis.
        index: A vector of integers.
        source: The input's dtype, and its shape with the length of the index along the axis.
        alpha: The factor of the source.

    Returns:
        out: The input's shape and dtype.
    """

def index_put(self: TensorLike, indices: Sequence[TensorLike], values: TensorLike, accumulate: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `index_put`, with integer indices for the leading dimensions: `self`, with `out[indices[0], …] = values`.

    Args:
        self: Any tensor.
        indices: Integers, whose shapes broadcast. A negative one counts from the end.
        values: The input's dtype. It broadcasts to the shape that `index` would give.
        accumulate: Whether the values are added. Otherwise the last of repeated indices wins.

    Returns:
        out: The input's shape and dtype.
    """

def embedding_dense_backward(grad_output: TensorLike, indices: TensorLike, num_weights: int, padding_idx: int, scale_grad_by_freq: bool, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `embedding_dense_backward`: each row of the table's gradient is the sum of the gradients of its lookups.

    Args:
        grad_output: Floats: the shape of the indices × features.
        indices: Those of the forward call.
        num_weights: The rows of the table.
        padding_idx: A row whose gradient is 0, or −1.
        scale_grad_by_freq: Whether each row is divided by the number of its lookups.

    Returns:
        grad_weight: `num_weights` × features.
    """

def reduce(input: TensorLike, algorithm: Literal["sum", "mean", "prod", "max", "min", "norm1", "norm2", "logsumexp", "any", "all"], axes: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Reduces any set of axes, in one pass over the input.

    Floats add up in f32 or wider, in an order that the problem alone decides, and integers in i64.

    Args:
        input: Any tensor.
        algorithm: What is computed, which also decides the result's dtype.
        axes: The axes to reduce. By default all.
        keepdim: Whether the result keeps them, with size 1.

    Returns:
        out: The input's shape without those axes.
    """

def sum(self: TensorLike, dim: int | Sequence[int] | None = None, keepdim: bool = False, dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `sum`: the sum. Integers and bool give i64.

    Args:
        self: Any tensor.
        dim: The axes to reduce. By default all.
        keepdim: Whether the result keeps what is reduced, with size 1.
        dtype: What the input is converted to first, and so the dtype of the result.

    Returns:
        out: The input's shape without what is reduced.
    """

def mean(self: TensorLike, dim: int | Sequence[int] | None = None, keepdim: bool = False, dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `mean`: the mean of floats.

    Args:
        self: Any tensor.
        dim: The axes to reduce. By default all.
        keepdim: Whether the result keeps what is reduced, with size 1.
        dtype: What the input is converted to first, and so the dtype of the result.

    Returns:
        out: The input's shape without what is reduced.
    """

def prod(self: TensorLike, dim: int, keepdim: bool = False, dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `prod`: the product. Integers and bool give i64.

    Args:
        self: Any tensor.
        dim: The axis to reduce.
        keepdim: Whether the result keeps what is reduced, with size 1.
        dtype: What the input is converted to first, and so the dtype of the result.

    Returns:
        out: The input's shape without what is reduced.
    """

def amax(self: TensorLike, dim: int | Sequence[int] = (), keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `amax`: the largest value, or NaN if there is one.

    Args:
        self: Any tensor.
        dim: The axes to reduce. By default all.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        out: The input's shape without what is reduced.
    """

def amin(self: TensorLike, dim: int | Sequence[int] = (), keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `amin`: the smallest value, or NaN if there is one.

    Args:
        self: Any tensor.
        dim: The axes to reduce. By default all.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        out: The input's shape without what is reduced.
    """

def logsumexp(self: TensorLike, dim: int | Sequence[int], keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `logsumexp`: `log Σeˣ`, without overflow.

    Args:
        self: Any tensor.
        dim: The axes to reduce.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        out: The input's shape without what is reduced.
    """

def any(self: TensorLike, dim: int, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `any`: whether any element is not 0.

    Args:
        self: Any tensor.
        dim: The axis to reduce.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        out: The input's shape without what is reduced.
    """

def all(self: TensorLike, dim: int, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `all`: whether no element is 0.

    Args:
        self: Any tensor.
        dim: The axis to reduce.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        out: The input's shape without what is reduced.
    """

def max(self: TensorLike, dim: int, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `max.dim`: the largest value along an axis, and the lowest index that has it. NaN wins.

    Args:
        self: Any tensor.
        dim: The axis to reduce.
        keepdim: Whether the results keep it, with size 1.

    Returns:
        values: The input's dtype, and its shape without that axis.
        indices: i64, in the same shape.
    """

def min(self: TensorLike, dim: int, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `min.dim`: the smallest value along an axis, and the lowest index that has it. NaN wins.

    Args:
        self: Any tensor.
        dim: The axis to reduce.
        keepdim: Whether the results keep it, with size 1.

    Returns:
        values: The input's dtype, and its shape without that axis.
        indices: i64, in the same shape.
    """

def argmax(self: TensorLike, dim: int | None = None, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `argmax`: the lowest index of the largest value. NaN wins.

    Args:
        self: Any tensor.
        dim: The axis to reduce. By default all, and the index then counts the elements in logical order.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        out: i64, in the input's shape without what is reduced.
    """

def argmin(self: TensorLike, dim: int | None = None, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `argmin`: the lowest index of the smallest value. NaN wins.

    Args:
        self: Any tensor.
        dim: The axis to reduce. By default all, and the index then counts the elements in logical order.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        out: i64, in the input's shape without what is reduced.
    """

def var(self: TensorLike, dim: int | Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `var`: `Σ(x − mean)² / (count − correction)`, in one pass.

    Args:
        self: Floats.
        dim: The axes to reduce. By default all.
        correction: What is subtracted from the count. By default 1, which is Bessel's correction.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        var: The input's dtype, and its shape without what is reduced.
    """

def var_mean(self: TensorLike, dim: int | Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `var_mean`: `var`, and the mean with it.

    Args:
        self: Floats.
        dim: The axes to reduce. By default all.
        correction: What is subtracted from the count. By default 1, which is Bessel's correction.
        keepdim: Whether the result keeps what is reduced, with size 1.

    Returns:
        var: The input's dtype, and its shape without what is reduced.
        mean: Likewise.
    """

def linalg_vector_norm(self: TensorLike, ord: float = 2.0, dim: int | Sequence[int] | None = None, keepdim: bool = False, dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `linalg_vector_norm`: `(Σ|x|^ord)^(1/ord)`.

    An `ord` of 0 counts the elements that are not 0, and one of ±∞ gives the largest or the smallest magnitude.

    Args:
        self: Floats.
        ord: The order.
        dim: The axes to reduce. By default all.
        keepdim: Whether the result keeps what is reduced, with size 1.
        dtype: A float dtype that holds the input's, for the result.

    Returns:
        out: The input's shape without what is reduced.
    """

def cumsum(self: TensorLike, dim: int, dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `cumsum`: the sum of each element and those before it along one axis.

    Args:
        self: Any tensor.
        dim: The axis.
        dtype: What the input is converted to first. By default floats stay as they are, and all else becomes i64.

    Returns:
        out: The input's shape, in that dtype.
    """

def sort(self: TensorLike, stable: bool | None = None, dim: int = -1, descending: bool = False, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `sort.stable`. NaN is the largest value.

    Args:
        self: Any tensor.
        stable: It changes nothing, since every sort is stable.
        dim: The axis.
        descending: Whether the largest comes first.

    Returns:
        values: The input's shape and dtype.
        indices: i64: where along the axis each value came from.
    """

def topk(self: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `topk`: the first `k` values of a stable sort. NaN is the largest value.

    Args:
        self: Any tensor.
        k: How many values are kept.
        dim: The axis.
        largest: Whether they are the largest, and not the smallest.
        sorted: It changes nothing, since they are always sorted.

    Returns:
        values: The input's dtype, and its shape with `k` along the axis.
        indices: i64: where along the axis each value came from.
    """

def upsample_nearest1d(self: TensorLike, output_size: int | Sequence[int], scales: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_nearest1d`: each output is the input at or before its coordinate.

    Args:
        self: Floats: N × C, and then the spatial dimensions.
        output_size: The spatial sizes of the result.
        scales: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.

    Returns:
        out: The input's dtype, N and C.
    """

def upsample_nearest1d_backward(grad_output: TensorLike, output_size: int | Sequence[int], input_size: int | Sequence[int], scales: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_nearest1d_backward`: each input gets the weighted sum of the gradients of its outputs.

    Args:
        grad_output: The gradient of the result.
        output_size: That of the forward call.
        input_size: The whole shape of the forward call's input.
        scales: That of the forward call.

    Returns:
        grad_input: The gradient of the input.
    """

def upsample_nearest2d(self: TensorLike, output_size: int | Sequence[int], scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_nearest2d`: each output is the input at or before its coordinates.

    Args:
        self: Floats: N × C, and then the spatial dimensions.
        output_size: The spatial sizes of the result.
        scales_h: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.
        scales_w: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.

    Returns:
        out: The input's dtype, N and C.
    """

def upsample_nearest2d_backward(grad_output: TensorLike, output_size: int | Sequence[int], input_size: int | Sequence[int], scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_nearest2d_backward`: each input gets the weighted sum of the gradients of its outputs.

    Args:
        grad_output: The gradient of the result.
        output_size: That of the forward call.
        input_size: The whole shape of the forward call's input.
        scales_h: That of the forward call.
        scales_w: That of the forward call.

    Returns:
        grad_input: The gradient of the input.
    """

def upsample_nearest3d(self: TensorLike, output_size: int | Sequence[int], scales_d: float | None = None, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_nearest3d`: each output is the input at or before its coordinates.

    Args:
        self: Floats: N × C, and then the spatial dimensions.
        output_size: The spatial sizes of the result.
        scales_d: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.
        scales_h: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.
        scales_w: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.

    Returns:
        out: The input's dtype, N and C.
    """

def upsample_nearest3d_backward(grad_output: TensorLike, output_size: int | Sequence[int], input_size: int | Sequence[int], scales_d: float | None = None, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_nearest3d_backward`: each input gets the weighted sum of the gradients of its outputs.

    Args:
        grad_output: The gradient of the result.
        output_size: That of the forward call.
        input_size: The whole shape of the forward call's input.
        scales_d: That of the forward call.
        scales_h: That of the forward call.
        scales_w: That of the forward call.

    Returns:
        grad_input: The gradient of the input.
    """

def upsample_linear1d(self: TensorLike, output_size: int | Sequence[int], align_corners: bool, scales: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_linear1d`: linear interpolation.

    Args:
        self: Floats: N × C, and then the spatial dimensions.
        output_size: The spatial sizes of the result.
        align_corners: Whether the centers of the corner pixels are aligned, and not their outer edges.
        scales: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.

    Returns:
        out: The input's dtype, N and C.
    """

def upsample_linear1d_backward(grad_output: TensorLike, output_size: int | Sequence[int], input_size: int | Sequence[int], align_corners: bool, scales: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_linear1d_backward`: each input gets the weighted sum of the gradients of its outputs.

    Args:
        grad_output: The gradient of the result.
        output_size: That of the forward call.
        input_size: The whole shape of the forward call's input.
        align_corners: That of the forward call.
        scales: That of the forward call.

    Returns:
        grad_input: The gradient of the input.
    """

def upsample_bilinear2d(self: TensorLike, output_size: int | Sequence[int], align_corners: bool, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_bilinear2d`: linear interpolation along two axes.

    Args:
        self: Floats: N × C, and then the spatial dimensions.
        output_size: The spatial sizes of the result.
        align_corners: Whether the centers of the corner pixels are aligned, and not their outer edges.
        scales_h: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.
        scales_w: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.

    Returns:
        out: The input's dtype, N and C.
    """

def upsample_bilinear2d_backward(grad_output: TensorLike, output_size: int | Sequence[int], input_size: int | Sequence[int], align_corners: bool, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_bilinear2d_backward`: each input gets the weighted sum of the gradients of its outputs.

    Args:
        grad_output: The gradient of the result.
        output_size: That of the forward call.
        input_size: The whole shape of the forward call's input.
        align_corners: That of the forward call.
        scales_h: That of the forward call.
        scales_w: That of the forward call.

    Returns:
        grad_input: The gradient of the input.
    """

def upsample_trilinear3d(self: TensorLike, output_size: int | Sequence[int], align_corners: bool, scales_d: float | None = None, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_trilinear3d`: linear interpolation along three axes.

    Args:
        self: Floats: N × C, and then the spatial dimensions.
        output_size: The spatial sizes of the result.
        align_corners: Whether the centers of the corner pixels are aligned, and not their outer edges.
        scales_d: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.
        scales_h: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.
        scales_w: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.

    Returns:
        out: The input's dtype, N and C.
    """

def upsample_trilinear3d_backward(grad_output: TensorLike, output_size: int | Sequence[int], input_size: int | Sequence[int], align_corners: bool, scales_d: float | None = None, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_trilinear3d_backward`: each input gets the weighted sum of the gradients of its outputs.

    Args:
        grad_output: The gradient of the result.
        output_size: That of the forward call.
        input_size: The whole shape of the forward call's input.
        align_corners: That of the forward call.
        scales_d: That of the forward call.
        scales_h: That of the forward call.
        scales_w: That of the forward call.

    Returns:
        grad_input: The gradient of the input.
    """

def upsample_bicubic2d(self: TensorLike, output_size: int | Sequence[int], align_corners: bool, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_bicubic2d`: cubic convolution along two axes.

    Args:
        self: Floats: N × C, and then the spatial dimensions.
        output_size: The spatial sizes of the result.
        align_corners: Whether the centers of the corner pixels are aligned, and not their outer edges.
        scales_h: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.
        scales_w: The factor that maps coordinates along this axis, if it is not the ratio of the sizes.

    Returns:
        out: The input's dtype, N and C.
    """

def upsample_bicubic2d_backward(grad_output: TensorLike, output_size: int | Sequence[int], input_size: int | Sequence[int], align_corners: bool, scales_h: float | None = None, scales_w: float | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `upsample_bicubic2d_backward`: each input gets the weighted sum of the gradients of its outputs.

    Args:
        grad_output: The gradient of the result.
        output_size: That of the forward call.
        input_size: The whole shape of the forward call's input.
        align_corners: That of the forward call.
        scales_h: That of the forward call.
        scales_w: That of the forward call.

    Returns:
        grad_input: The gradient of the input.
    """

def reflection_pad1d(self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `reflection_pad1d`: pads the last dimension with its mirror image.

    Args:
        self: Floats: N × C or C, and then the dimensions to pad.
        padding: What is added before and after each, starting with the last. A negative number crops.

    Returns:
        out: The input's dtype.
    """

def reflection_pad1d_backward(grad_output: TensorLike, self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `reflection_pad1d_backward`: each input gets the sum of the gradients of its copies.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call. Its values are not read.
        padding: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def reflection_pad2d(self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `reflection_pad2d`: pads the last two dimensions with their mirror images.

    Args:
        self: Floats: N × C or C, and then the dimensions to pad.
        padding: What is added before and after each, starting with the last. A negative number crops.

    Returns:
        out: The input's dtype.
    """

def reflection_pad2d_backward(grad_output: TensorLike, self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `reflection_pad2d_backward`: each input gets the sum of the gradients of its copies.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call. Its values are not read.
        padding: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def replication_pad1d(self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `replication_pad1d`: pads the last dimension with copies of its ends.

    Args:
        self: Floats: N × C or C, and then the dimensions to pad.
        padding: What is added before and after each, starting with the last. A negative number crops.

    Returns:
        out: The input's dtype.
    """

def replication_pad1d_backward(grad_output: TensorLike, self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `replication_pad1d_backward`: each input gets the sum of the gradients of its copies.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call. Its values are not read.
        padding: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def replication_pad2d(self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `replication_pad2d`: pads the last two dimensions with copies of their edges.

    Args:
        self: Floats: N × C or C, and then the dimensions to pad.
        padding: What is added before and after each, starting with the last. A negative number crops.

    Returns:
        out: The input's dtype.
    """

def replication_pad2d_backward(grad_output: TensorLike, self: TensorLike, padding: int | Sequence[int], *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `replication_pad2d_backward`: each input gets the sum of the gradients of its copies.

    Args:
        grad_output: The gradient of the result.
        self: The input of the forward call. Its values are not read.
        padding: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def cross_entropy(input: TensorLike, target: TensorLike, weight: TensorLike | None = None, reduction: Literal["none", "mean", "sum"] = 'mean', ignore_index: int = -100, label_smoothing: float = 0.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `cross_entropy`, with class indices: `−weight[target]·log_softmax(input)[target]` for each sample.

    A mean is divided by the sum of the targets' weights. With label smoothing ε, each class has a share ε / C of the target.

    Args:
        input: The logits: floats, C or N × C × ….
        target: Integers, in the input's shape without C.
        weight: C weights, in the input's dtype.
        reduction: What becomes of the samples' losses.
        ignore_index: A target whose samples have a loss and a weight of 0.
        label_smoothing: From 0 to 1.

    Returns:
        out: The input's dtype: one number, or without a reduction the shape of the target.
    """

def cross_entropy_backward(grad_output: TensorLike, input: TensorLike, target: TensorLike, weight: TensorLike | None = None, reduction: Literal["none", "mean", "sum"] = 'mean', ignore_index: int = -100, label_smoothing: float = 0.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The gradient of `cross_entropy`: the softmax of each sample minus its target, weighted.

    Args:
        grad_output: The gradient of the loss.
        input: That of the forward call.
        target: That of the forward call.
        weight: That of the forward call.
        reduction: That of the forward call.
        ignore_index: That of the forward call.
        label_smoothing: That of the forward call.

    Returns:
        grad_input: The input's shape and dtype.
    """

def nll_loss_forward(self: TensorLike, target: TensorLike, weight: TensorLike | None, reduction: int, ignore_index: int, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """PyTorch's `nll_loss_forward`: `−weight[target]·self[target]` for each sample.

    Args:
        self: Floats, C or N × C.
        target: Integers, in the input's shape without C.
        weight: C weights, in the input's dtype.
        reduction: 0 for none, 1 for the mean and 2 for the sum.
        ignore_index: A target whose samples have a loss and a weight of 0.

    Returns:
        output: One number, or without a reduction the shape of the target.
        total_weight: One number: the sum of the targets' weights, or 0 for a batch without a reduction.
    """

def nll_loss_backward(grad_output: TensorLike, self: TensorLike, target: TensorLike, weight: TensorLike | None, reduction: int, ignore_index: int, total_weight: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `nll_loss_backward`: `−weight[target]·grad_output` at each sample's class, and 0 elsewhere.

    Args:
        grad_output: The gradient of the loss.
        self: The input of the forward call.
        target: That of the forward call.
        weight: That of the forward call.
        reduction: That of the forward call.
        ignore_index: That of the forward call.
        total_weight: What the forward call gave.

    Returns:
        grad_input: The input's shape and dtype.
    """

def mse_loss(self: TensorLike, target: TensorLike, reduction: int = 1, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `mse_loss`: `(self − target)²`.

    Args:
        self: Floats.
        target: The same dtype. The shapes broadcast.
        reduction: 0 for none, 1 for the mean and 2 for the sum.

    Returns:
        out: One number, or without a reduction the shape that both broadcast to.
    """

def mse_loss_backward(grad_output: TensorLike, self: TensorLike, target: TensorLike, reduction: int, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `mse_loss_backward`: `2·(self − target)·grad_output`, which for a mean is divided by the number of elements.

    Args:
        grad_output: The gradient of the loss.
        self: The input of the forward call.
        target: That of the forward call.
        reduction: That of the forward call.

    Returns:
        grad_input: The shape that all broadcast to.
    """

def binary_cross_entropy_with_logits(self: TensorLike, target: TensorLike, weight: TensorLike | None = None, pos_weight: TensorLike | None = None, reduction: int = 1, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `binary_cross_entropy_with_logits`: `−weight·(pos_weight·target·log σ(x) + (1 − target)·log(1 − σ(x)))`.

    Args:
        self: The logits, as floats.
        target: Probabilities, in the input's shape and dtype.
        weight: The factor of each loss. It broadcasts to the input.
        pos_weight: The factor of the positive term, likewise.
        reduction: 0 for none, 1 for the mean and 2 for the sum.

    Returns:
        out: One number, or without a reduction the input's shape.
    """

def uniform(input: TensorLike, seed: float, offset: float = 0, low: float = 0.0, high: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Uniform random numbers from `low` up to `high`, with 24 random bits each, by Philox4x32-10.

    Rounding to the dtype can give `high` itself.

    Args:
        input: Floats, whose values are not read.
        seed: An integer: the generator's key.
        offset: An integer. Each offset gives another sequence, so a caller counts its calls here.
        low: The lower end.
        high: The upper end.

    Returns:
        out: The input's shape and dtype.
    """

def normal(input: TensorLike, seed: float, offset: float = 0, mean: float = 0.0, std: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Normally distributed random numbers, each from two of `uniform`'s by the Box–Muller transform.

    Args:
        input: Floats, whose values are not read.
        seed: An integer: the generator's key.
        offset: An integer. Each offset gives another sequence, so a caller counts its calls here.
        mean: The mean.
        std: The standard deviation.

    Returns:
        out: The input's shape and dtype.
    """

def dropout(input: TensorLike, p: float, seed: float, offset: float = 0, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """Zeroes each element with probability `p`, and scales the others by `1 / (1 − p)`.

    An element is kept where `uniform`, with the same seed and offset, gives at least `p`.

    Args:
        input: Floats.
        p: From 0 to 1.
        seed: An integer: the generator's key.
        offset: An integer. Each offset gives another mask, so a caller counts its calls here.

    Returns:
        out: The input's shape and dtype.
        mask: Bool: whether each element was kept.
    """

def native_dropout_backward(grad_output: TensorLike, mask: TensorLike, scale: float, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """PyTorch's `native_dropout_backward`: `grad_output·mask·scale`.

    Args:
        grad_output: The gradient of the result.
        mask: That of the forward call.
        scale: `1 / (1 − p)`.

    Returns:
        grad_input: The same shape and dtype.
    """

def sgd(params: Sequence[TensorLike], grads: Sequence[TensorLike], lr: float, momentum_buffers: Sequence[TensorLike] | None = None, momentum: float = 0.0, dampening: float = 0.0, weight_decay: float = 0.0, nesterov: bool = False, maximize: bool = False, is_first_step: bool = False, *, out: Out = None, implementation: int | str | None = None) -> None:
    """One step of `torch.optim.SGD`.

    With `g = grad + weight_decay·param`, the buffer becomes `momentum·buffer + (1 − dampening)·g`. The parameter then loses
    `lr` times the buffer, or with Nesterov's momentum `lr·(g + momentum·buffer)`. Without buffers it loses `lr·g`.

    Args:
        params: Floats, which are updated.
        grads: One like each parameter.
        lr: The learning rate.
        momentum_buffers: One like each parameter, which is updated. Without them there is no momentum.
        momentum: The factor of the buffers.
        dampening: The share of the gradient that is left out of the buffers.
        weight_decay: The L2 penalty.
        nesterov: Whether the momentum is Nesterov's.
        maximize: Whether the gradient is followed upwards.
        is_first_step: Whether the buffers are not read, but start as `g`.

    Returns:
    """

def adamw(params: Sequence[TensorLike], grads: Sequence[TensorLike], exp_avgs: Sequence[TensorLike], exp_avg_sqs: Sequence[TensorLike], step: float, max_exp_avg_sqs: Sequence[TensorLike] | None = None, lr: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, eps: float = 1e-08, weight_decay: float = 0.01, maximize: bool = False, *, out: Out = None, implementation: int | str | None = None) -> None:
    """One step of `torch.optim.AdamW`.

    The averages become `m = beta1·m + (1 − beta1)·g` and `v = beta2·v + (1 − beta2)·g²`. The parameter is scaled by
    `1 − lr·weight_decay`, and then loses `lr·m̂ / (sqrt(v̂) + eps)`, where `m̂` and `v̂` are corrected for their bias.

    Args:
        params: Floats, which are updated.
        grads: One like each parameter.
        exp_avgs: `m` for each parameter, which starts as zeros.
        exp_avg_sqs: `v`, likewise.
        step: The number of this step. The first is 1.
        max_exp_avg_sqs: For AMSGrad, the largest `v` so far, which then takes its place.
        lr: The learning rate.
        beta1: The decay of `m`.
        beta2: The decay of `v`.
        eps: What is added to the denominator.
        weight_decay: The decoupled weight decay.
        maximize: Whether the gradient is followed upwards.

    Returns:
    """

def dequantize(weight: TensorLike, format: Literal["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"], dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] = 'f32', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The values of a weight in one of GGUF's block formats. They are exact in f32.

    Args:
        weight: u8, … × the bytes of a row, as a GGUF file holds them.
        format: The format of the blocks.
        dtype: The float dtype of the result.

    Returns:
        out: … × the values of a row.
    """

def quantized_embedding(weight: TensorLike, format: Literal["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"], indices: TensorLike, dtype: Literal["f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"] = 'f32', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`embedding` with a table in one of GGUF's block formats: `out[…, f] = dequantize(weight)[indices[…], f]`.

    Args:
        weight: u8, rows × the bytes of a row, as a GGUF file holds them.
        format: The format of the blocks.
        indices: Integers, in any shape.
        dtype: The float dtype of the result.

    Returns:
        out: The shape of the indices × the values of a row.
    """

def quantized_linear(input: TensorLike, weight: TensorLike, format: Literal["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"], bias: TensorLike | None = None, activation: str = 'identity', *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """`activation(input·dequantize(weight)ᵀ + bias)`, for a weight in one of GGUF's block formats.

    The input may be rounded to 8 bits in blocks of 32, as llama.cpp does. The error is then under 1% of the result's norm.

    Args:
        input: f32, f16 or bf16, … × K.
        weight: u8, N × the bytes of a row, as a GGUF file holds them. A constant is packed only once.
        format: The format of the blocks.
        bias: N, in the input's dtype.
        activation: The last step.

    Returns:
        out: … × N, in the input's dtype.
    """

def grouped_linear(input: TensorLike, weight: TensorLike, experts: TensorLike, format: Literal["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"] | None = None, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """The linear layer of a mixture of experts: `out[t, s] = input[t]·weight[experts[t, s]]ᵀ`.

    Args:
        input: f32, f16 or bf16, tokens × K. For the second layer of the experts it is tokens × S × K, with a row for each.
        weight: experts × N × K, in the input's dtype or in 16 bits beside f32. With a format it is u8, and a row is bytes.
        experts: Integers, tokens × S, as `topk_softmax` gives them. With one expert for each token, S may be left out.
        format: The format of the weight's blocks, as for `quantized_linear`.

    Returns:
        out: The shape of `experts` × N, in the input's dtype.
    """

def quantize_linear(input: TensorLike, scale: TensorLike, zero_point: TensorLike, axis: int = 1, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """ONNX's `QuantizeLinear`: `round(input / scale) + zero_point`, with ties to even, and saturated.

    Args:
        input: Floats.
        scale: One number, or one for each index along `axis`, in the input's dtype or f32.
        zero_point: u8 or i8, likewise.
        axis: It counts only if there are several scales or zero points.

    Returns:
        out: The input's shape, in the dtype of the zero point.
    """

def dequantize_linear(input: TensorLike, scale: TensorLike, zero_point: TensorLike, axis: int = 1, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """ONNX's `DequantizeLinear`: `(input − zero_point)·scale`.

    Args:
        input: u8, i8 or i32.
        scale: Floats: one number, or one for each index along `axis`.
        zero_point: Likewise, in the input's dtype.
        axis: It counts only if there are several scales or zero points.

    Returns:
        out: The input's shape, in the dtype of the scale.
    """

def qlinear_conv(input: TensorLike, input_scale: TensorLike, input_zero_point: TensorLike, weight: TensorLike, weight_scale: TensorLike, weight_zero_point: TensorLike, out_scale: TensorLike, out_zero_point: TensorLike, bias: TensorLike | None = None, strides: int | Sequence[int] = 1, padding_begin: int | Sequence[int] = 0, padding_end: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, groups: int = 1, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """ONNX's `QLinearConv`: the convolution of the dequantized input and weight, quantized again.

    The sums are exact in i32. Each is multiplied in f32 by `input_scale·weight_scale / out_scale`, and rounded with ties to even.

    Args:
        input: u8 or i8, N × C × 1 to 3 spatial dimensions. Channels-last is the quicker layout.
        input_scale: One float.
        input_zero_point: One number, in the input's dtype. It is also the value of the padding.
        weight: u8 or i8, OC × C/groups × the kernel. A constant is packed only once.
        weight_scale: One float, or one for each of the OC channels.
        weight_zero_point: Likewise, in the weight's dtype.
        out_scale: One float.
        out_zero_point: One u8 or i8.
        bias: i32, one for each of the OC channels. Its scale is `input_scale·weight_scale`.
        strides: The distance between windows.
        padding_begin: The padding before each spatial dimension.
        padding_end: Likewise, after it.
        dilation: The distance between taps.
        groups: The channels are cut into this many parts, which don't meet.

    Returns:
        out: N × OC × one for each window, in the dtype of `out_zero_point`.
    """

def qlinear_matmul(a: TensorLike, a_scale: TensorLike, a_zero_point: TensorLike, b: TensorLike, b_scale: TensorLike, b_zero_point: TensorLike, out_scale: TensorLike, out_zero_point: TensorLike, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """ONNX's `QLinearMatMul`: `matmul` of the dequantized factors, quantized again as by `qlinear_conv`.

    Args:
        a: u8 or i8, … × M × K, or K.
        a_scale: One float.
        a_zero_point: One number, in the dtype of `a`.
        b: u8 or i8, … × K × N, or K. A constant is packed only once.
        b_scale: One float, or one for each of the N columns.
        b_zero_point: Likewise, in the dtype of `b`.
        out_scale: One float.
        out_zero_point: One u8 or i8.

    Returns:
        out: … × M × N, in the dtype of `out_zero_point`.
    """

def sample(logits: TensorLike, random: TensorLike, temperature: float = 1.0, top_k: int = 0, top_p: float = 1.0, *, out: Out = None, implementation: int | str | None = None) -> Tensor:
    """Draws one token for each row of logits, from `softmax(logits / temperature)`.

    The tokens are sorted with the likeliest first. The first `top_k` are kept, and of those the fewest that hold `top_p` of their
    probability. The result is the first token at which the running sum exceeds `random` times the probability that is left.

    Args:
        logits: Floats, … × the vocabulary.
        random: Floats, one for each row, uniform from 0 to 1.
        temperature: At 0 the result is the token with the largest logit.
        top_k: 0 keeps all tokens.
        top_p: From 0 to 1. The likeliest token is always kept.

    Returns:
        out: i64, one for each row.
    """

def topk_softmax(logits: TensorLike, k: int, renormalize: bool, *, out: Out = None, implementation: int | str | None = None) -> tuple[Tensor, Tensor]:
    """The routing of a mixture of experts: the `k` largest values of `softmax(logits)` in each row, and their indices.

    Args:
        logits: Floats, … × experts.
        k: How many experts each row gets.
        renormalize: Whether the weights of a row are divided by their sum.

    Returns:
        weights: … × k, in the dtype of the logits, with the largest first.
        experts: i64, in the same shape. Among equal logits the lowest index comes first.
    """
