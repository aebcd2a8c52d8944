"""NumPy's functions that number axes, as einsums."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, Unpack

import numpy as np

from ._native import einsum
from ._options import EinsumOptions

Axes = SupportsIndex | Sequence[SupportsIndex]


def tensordot(
    a: Any, b: Any, axes: SupportsIndex | Sequence[Axes] = 2, **options: Unpack[EinsumOptions]
) -> Any:
    """Sum products over pairs of axes, as `numpy.tensordot` does.

    `axes` is a number N, for the last N axes of `a` with the first N of `b`, or the axes of `a` and
    those of `b`. The keywords are those of `einsum`, with `order="C"` unless given.
    """
    a, b = _shaped(a), _shaped(b)
    a_shape, b_shape = a.shape, b.shape
    try:
        pairs, a_labels, b_labels = _recent_pairs(len(a_shape), len(b_shape), axes)
    except TypeError:
        # Lists cannot be looked up.
        pairs, a_labels, b_labels = _pairs(len(a_shape), len(b_shape), axes)
    for i, j in pairs:
        # An einsum would broadcast an extent of 1.
        if a_shape[i] != b_shape[j]:
            raise ValueError(
                f"axis {i} of `a` has extent {a_shape[i]}, but axis {j} of `b` has {b_shape[j]}"
            )
    options.setdefault("order", "C")
    # The labels that occur once, in ascending order, are the axes that are kept.
    result = einsum(a, a_labels, b, b_labels, **options)
    return np.asarray(result) if isinstance(result, np.generic) else result


def _pairs(
    a_rank: int, b_rank: int, axes: Any
) -> tuple[list[tuple[int, int]], list[int], list[int]]:
    """The pairs of axes that are summed, and the labels of each operand."""
    if _is_many(axes):
        sides = list(axes)
    elif 0 <= (count := operator.index(axes)) <= min(a_rank, b_rank):
        sides = [range(a_rank - count, a_rank), range(count)]
    else:
        raise ValueError(f"cannot sum over {count} axes of ranks {a_rank} and {b_rank}")
    if len(sides) != 2:
        raise ValueError(f"`axes` must be a number, or axes of `a` and of `b`, but is {axes}")
    of_a, of_b = _positions(sides[0], a_rank, "a"), _positions(sides[1], b_rank, "b")
    if len(of_a) != len(of_b):
        raise ValueError(f"`axes` names {len(of_a)} of `a`, but {len(of_b)} of `b`")
    partners = dict(zip(of_b, of_a, strict=True))
    b_labels = [partners.get(j, a_rank + j) for j in range(b_rank)]
    return list(zip(of_a, of_b, strict=True)), list(range(a_rank)), b_labels


_recent_pairs: Callable[..., Any] = functools.lru_cache(maxsize=4096, typed=True)(_pairs)


def transpose(a: Any, axes: Axes | None = None, **options: Unpack[EinsumOptions]) -> Any:
    """Permute the axes, or else reverse them, as `numpy.transpose` does.

    A NumPy array gives a view. With `order="C"` or `out`, or for another library's array, the
    elements are copied. The keywords are those of `einsum`.
    """
    a = _shaped(a)
    rank = len(a.shape)
    order = list(reversed(range(rank))) if axes is None else _positions(axes, rank, "a")
    if len(order) != rank:
        raise ValueError(f"`axes` names {len(order)} axes, but `a` has {rank}")
    if isinstance(a, np.ndarray) and not options:
        # This keeps a subclass, and so a mask.
        return a.transpose(order)
    result = einsum(a, range(rank), order, **options)
    return np.asarray(result) if isinstance(result, np.generic) else result


def _shaped(array: Any) -> Any:
    return array if hasattr(array, "shape") else np.asarray(array)


def _is_many(axes: Any) -> bool:
    return hasattr(axes, "__iter__") and getattr(axes, "ndim", 1) > 0


def _positions(axes: Any, rank: int, owner: str) -> list[int]:
    """Distinct axes, counted from the first."""
    given = list(map(operator.index, axes)) if _is_many(axes) else [operator.index(axes)]
    positions = [axis % rank for axis in given if -rank <= axis < rank]
    if len(set(positions)) != len(given):
        raise ValueError(f"{given} are not distinct axes of `{owner}`, which has {rank}")
    return positions
