"""polyop under PyTorch: `enabled` serves an unchanged model, and `SyncBatchNorm` spans processes."""

from ._bridge import enabled
from ._report import Report
from ._sync_batch_norm import SyncBatchNorm, convert_sync_batchnorm

__all__ = ["Report", "SyncBatchNorm", "convert_sync_batchnorm", "enabled"]
