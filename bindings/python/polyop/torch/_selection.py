"""The operators that gain more on polyop than a visit to Python costs. The others stay in C++."""

# Each takes PyTorch about as long as it takes polyop: the time of reading and writing its tensors.
MEMORY_BOUND = """
    abs add cat div hardsigmoid hardswish hardtanh leaky_relu mul
    native_batch_norm native_layer_norm relu sqrt sub threshold
"""


def can_win(name: str) -> bool:
    return name.removesuffix("_").removesuffix("_backward") not in MEMORY_BOUND.split()
