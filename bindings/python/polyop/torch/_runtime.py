"""What polyop needs of the PyTorch that is in the process."""

import ctypes
from functools import lru_cache

import torch

from .. import _native
from .._errors import Unsupported

# It is the first with `torch.library.get_kernel`.
OLDEST_PYTORCH = "2.9"


def check_version() -> None:
    # PyTorch's version compares by its numbers. A nightly build, such as 2.9.0.dev1, counts as that release.
    if torch.__version__ < f"{OLDEST_PYTORCH}.dev0":
        raise Unsupported(f"torch is {torch.__version__}, but polyop needs {OLDEST_PYTORCH} or later")


@lru_cache(maxsize=1)
def openmp(threads: int) -> _native.OpenMp | None:
    """So many of PyTorch's threads, if its runtime has GNU's interface."""
    library = ctypes.CDLL(torch._C.__file__)
    found = [getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    parallel, number = (ctypes.cast(it, ctypes.c_void_p).value if it else None for it in found)
    return _native.OpenMp(threads, parallel, number) if parallel and number else None
