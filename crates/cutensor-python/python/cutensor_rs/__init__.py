"""Einsum and fused element-wise programs, on the CPU or on NVIDIA cuTENSOR.

`einsum`, `tensordot` and `transpose` are NumPy's, for its arrays and for those of any library that
speaks DLPack. `evaluate` is in numexpr's manner. `plan` and `Program` are for work that is repeated.
"""

import atexit
import os
import site

from . import _native
from ._axes import tensordot, transpose
from ._fused import Program, evaluate
from ._native import (
    Plan,
    __version__,
    clear_cache,
    doctor,
    einsum,
    get_num_threads,
    plan,
    set_num_threads,
)

__all__ = [
    "Plan",
    "Program",
    "__version__",
    "clear_cache",
    "doctor",
    "einsum",
    "evaluate",
    "get_num_threads",
    "plan",
    "set_num_threads",
    "tensordot",
    "transpose",
]

# The extras put NVIDIA's wheels beside this package.
_native.prefer_wheels_in([os.path.dirname(__path__[0]), *site.getsitepackages()])
# GPU memory and handles go while the driver is still loaded.
atexit.register(clear_cache)
atexit.register(_native.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.after_fork)
