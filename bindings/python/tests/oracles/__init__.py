"""For each operator: how to draw a problem, and how PyTorch computes it.

A draw gives keyword arguments with the tensors in f64. Some draws are invalid on purpose.
"""

from . import (  # noqa: F401
    formulas,
    indexing,
    movement,
    normalization,
    pointwise,
    pooling,
    products,
    quantized,
    reductions,
    resampling,
    sequences,
    serving,
    training,
)
from .registry import DTYPES, ORACLES, aten, overload

__all__ = ["DTYPES", "ORACLES", "aten", "overload"]
