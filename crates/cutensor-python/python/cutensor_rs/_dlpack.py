"""What the compiled module asks of the libraries whose arrays come through DLPack.

On a GPU all our work is on CUDA's legacy default stream. A producer makes that wait for its own work
when it lends an array. Afterwards its stream is made to wait for ours, or else the host waits.
"""

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._native import Buffer, order_before

_VERSION = (1, 3)
_CUDA_DEVICE_TYPES = (2, 13)
_LEGACY_STREAM = 1

# Their `empty` makes an array that may be written, and their `from_dlpack` names the one stream on
# which they go on to use, free and reuse memory. The protocol promises neither.
STREAM_ORDERED = {"torch", "cupy"}


def lend(array: Any, role: str, is_written: bool) -> tuple[Any, int]:
    """The array's capsule, and the ordinal of its device, which that of managed memory lacks."""
    # PyTorch conjugates and negates lazily, by flags that a capsule cannot carry.
    if hasattr(array, "resolve_neg") and (array.is_conj() or array.is_neg()):
        if is_written:
            raise ValueError(f"{role} is a lazy conjugate or negation, so it is read-only")
        array = array.resolve_conj().resolve_neg()
    try:
        kind, ordinal = array.__dlpack_device__()
        if kind not in _CUDA_DEVICE_TYPES:
            return _capsule(array), 0
        with _on_its_device(array):
            return _capsule(array, stream=_LEGACY_STREAM), ordinal
    except (AttributeError, BufferError, RuntimeError, ValueError) as error:
        raise ValueError(f"{role} cannot be borrowed through DLPack: {error}") from error


def _capsule(array: Any, **stream: int) -> Any:
    try:
        return array.__dlpack__(max_version=_VERSION, **stream)
    except TypeError:
        return array.__dlpack__(**stream)


def _on_its_device(array: Any) -> Any:
    """Makes a GPU array's device the current one, as its library needs to order its stream."""
    library = _library(array)
    match getattr(library, "__name__", None):
        case "torch":
            return library.cuda.device(array.device)
        case "cupy":
            return array.device
    return contextlib.nullcontext()


def is_mutable(array: Any) -> bool:
    """Whether its library is known to allow writing, whatever its capsule can say."""
    library = _library(array)
    return library is not None and library.__name__ in STREAM_ORDERED


def empty(like: Any, shape: tuple[int, ...], type_name: str) -> Any:
    """A row-major array of the library and on the device of `like`, or None if a `Buffer` is to be."""
    library = _library(like)
    if library is None or library.__name__ not in STREAM_ORDERED:
        return None
    if library.__name__ == "cupy":
        with like.device:
            return library.empty(shape, dtype=type_name)
    try:
        return library.empty(shape, dtype=getattr(library, type_name), device=like.device)
    except RuntimeError as error:
        # It is how PyTorch says so.
        raise MemoryError(f"cannot allocate {type_name}{list(shape)}: {error}") from error


def adopt(like: Any, result: Buffer) -> Any:
    """The result as an array of the library of `like`, or else of NumPy if that can hold it."""
    if (library := _library(like)) is not None:
        return library.from_dlpack(result)
    is_on_gpu = result.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    return result if is_on_gpu or result.dtype == "bfloat16" else np.from_dlpack(result)


def hand_back(arrays: Sequence[Any]) -> bool:
    """Make the current stream of each array's library wait for ours, if all can be told to."""
    for library, array in {_library(array): array for array in arrays}.items():
        if library is None or library.__name__ not in STREAM_ORDERED:
            return False
        relay = _Relay(array.__dlpack_device__())
        with contextlib.suppress(_Ordered):
            library.from_dlpack(relay)
        if not relay.is_ordered:
            return False
    return True


class _Ordered(Exception):
    """Ends an import that has served its purpose."""


class _Relay:
    """Offers a library an array on a device. Its request for that names the stream to order."""

    def __init__(self, device: tuple[int, int]) -> None:
        self.device = device
        self.is_ordered = False

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> Any:
        if stream is not None and stream > _LEGACY_STREAM:
            order_before(self.device[1], stream)
        self.is_ordered = stream != -1
        raise _Ordered


def _library(array: Any) -> Any:
    """The namespace with the `from_dlpack` that makes arrays of this kind, if there is one."""
    package = _package(array.__class__)
    if package is None and hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return package


@functools.lru_cache(maxsize=64)
def _package(kind: type) -> Any:
    # A script that has imported such names is no library.
    names = (base.__module__.partition(".")[0] for base in reversed(kind.mro()))
    packages = (sys.modules.get(name) for name in names if name != "__main__")
    return next((it for it in packages if hasattr(it, "from_dlpack")), None)
