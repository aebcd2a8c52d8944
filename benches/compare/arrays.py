"""The arrays that contenders share: where they lie, and what they hold."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cases import DTYPES, Shape, View

Array = NDArray[Any]

CACHE_LINE = 64
# Integers are small and positive, so that they can be divided by and raised to powers.
GREATEST_INTEGER = 9


def allocate(shape: Shape, dtype: Any, offset: int, view: View | None = None) -> Array:
    """An array whose memory starts `offset` bytes into a cache line."""
    if view:
        stored = tuple(
            shape[axis] * abs(view.steps[axis]) + view.spare[axis] for axis in view.order
        )
        whole = allocate(stored, dtype, offset).transpose(np.argsort(view.order))
        stepped = whole[tuple(slice(None, None, step) for step in view.steps)]
        return stepped[tuple(map(slice, shape))]
    length = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(length + 2 * CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE + offset
    return np.ndarray(shape, dtype, memory, start)


def allocate_like(array: Array, offset: int) -> Array:
    """A dense array with its axes in the same order in memory."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    view = View(tuple(order), (1,) * array.ndim, (0,) * array.ndim) if order else None
    return allocate(array.shape, array.dtype, offset, view)


def random_inputs(
    shapes: list[Shape], dtype: str, offset: int, views: tuple[View | None, ...]
) -> list[Array]:
    generator = np.random.default_rng(0)
    inputs = []
    for shape, view in zip(shapes, views or [None] * len(shapes), strict=False):
        array = allocate(shape, DTYPES[dtype], offset, view)
        # This keeps a product of hundreds of factors within range.
        scale = 3.5 * max(array.size, 1) ** -0.25 if len(shapes) > 4 else 2
        if array.dtype.kind in "iu":
            array[...] = generator.integers(1, GREATEST_INTEGER, shape, np.uint8, endpoint=True)
        elif array.dtype.kind == "b":
            array[...] = generator.integers(0, 2, shape, np.uint8)
        else:
            for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
                part[...] = (generator.random(shape, np.float32) - 0.5) * scale
        inputs.append(array)
    return inputs


def disagreement(ours: Array, theirs: Array) -> str | None:
    """How a peer's result differs from ours, if by more than rounding explains."""
    if ours.shape != theirs.shape:
        return f"gives extents {theirs.shape}, but we give {ours.shape}"
    if ours.dtype.kind not in "fc":
        return None if np.array_equal(ours, theirs) else "gives other integers"
    # NumPy adds halves in their own type, which says nothing about long sums.
    if ours.dtype == np.float16:
        return None
    # Loose enough for a peer's long naive sums, and far tighter than any misplaced element.
    tolerance = 2e-3 if ours.real.dtype == np.float32 else 1e-9
    error, scale = magnitude(ours - theirs), magnitude(theirs)
    if error <= tolerance * scale:
        return None
    return f"differs from us by {error}, in values of up to {scale}"


def magnitude(array: Array) -> float:
    return float(np.abs(array).max(initial=0))
