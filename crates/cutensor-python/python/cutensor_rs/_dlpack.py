"""What the compiled module asks of the libraries whose arrays come through DLPack.

On a GPU all our work is on CUDA's legacy default stream. A producer makes that wait for its own work
when it lends an array. Afterwards its stream is made to wait for ours.
"""

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any

from ._native import order_before

_VERSION = (1, 3)
_CUDA_DEVICE_TYPES = (2, 13)
_LEGACY_STREAM = 1

# Their `from_dlpack` names the one stream on which they will go on to use, free and reuse memory.
# The protocol promises less, so for any other library a call waits until its work is done.
STREAM_ORDERED = {"torch", "cupy"}


def lend(array: Any, role: str, is_written: bool) -> Any:
    """The array's capsule."""
    # PyTorch conjugates and negates lazily, by flags that a capsule cannot carry.
    for flag in ("conj", "neg"):
        if hasattr(array, f"resolve_{flag}") and getattr(array, f"is_{flag}")():
            if is_written:
                raise ValueError(f"{role} is a lazy `{flag}` of other memory, so it is read-only")
            array = getattr(array, f"resolve_{flag}")()
    try:
        is_on_gpu = array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
        stream = {"stream": _LEGACY_STREAM} if is_on_gpu else {}
        try:
            return array.__dlpack__(max_version=_VERSION, **stream)
        except TypeError:
            return array.__dlpack__(**stream)
    except (AttributeError, BufferError, RuntimeError) as error:
        raise ValueError(f"{role} cannot be borrowed through DLPack: {error}") from error


def empty(like: Any, shape: tuple[int, ...], type_name: str) -> Any:
    """A row-major array of the library and on the device of `like`, or None if it offers none."""
    library = _library(like)
    if library is None:
        return None
    # Some spell it `bool_`.
    dtype = getattr(library, f"{type_name}_", None) or getattr(library, type_name, None)
    if dtype is None:
        raise TypeError(f"the result is of type {type_name}, which {library.__name__} lacks")
    try:
        if library.__name__ == "cupy":
            with like.device:
                return library.empty(shape, dtype=dtype)
        return library.empty(shape, dtype=dtype, device=like.device)
    except RuntimeError as error:
        # It is how PyTorch says so.
        raise MemoryError(f"cannot allocate {type_name}{list(shape)}: {error}") from error


def hand_back(arrays: Sequence[Any]) -> bool:
    """Make the current stream of each array's library wait for ours, if all can be told to."""
    for library, array in {_library(array): array for array in arrays}.items():
        if library is None or library.__name__ not in STREAM_ORDERED:
            return False
        relay = _Relay(array)
        with contextlib.suppress(_Ordered):
            library.from_dlpack(relay)
        if not relay.is_ordered:
            return False
    return True


class _Ordered(Exception):
    """Ends an import that has served its purpose."""


class _Relay:
    """Offers an array to its own library, whose request for it names the stream to order."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.is_ordered = False

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> Any:
        if stream is not None and stream > _LEGACY_STREAM:
            order_before(self.__dlpack_device__()[1], stream)
        self.is_ordered = stream != -1
        raise _Ordered


def _library(array: Any) -> Any:
    return _module_of(array.__class__) or getattr(array, "__array_namespace__", lambda: None)()


@functools.lru_cache(maxsize=64)
def _module_of(kind: type) -> Any:
    """The package that defines the class or a base of it, if that makes arrays."""
    packages = (sys.modules.get(base.__module__.partition(".")[0]) for base in reversed(kind.mro()))
    makers = (it for it in packages if hasattr(it, "empty") and hasattr(it, "from_dlpack"))
    return next((it for it in makers if it is not sys.modules["__main__"]), None)
