"""`torch.compile(model, backend="polyop")`: a translation of ATen's graphs into polyop's.

It knows nothing of fusion or layouts. `_backend` has AOTAutograd trace the forward and the backward
graph. `_partition` cuts each into the segments that polyop can run and the nodes that stay with PyTorch.
`_segment` records a segment for each size of its inputs, with the `_translations` of its operators.
"""

from ._backend import backend

__all__ = ["backend"]
