"""The expressions to check, in groups that share their inputs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numexpr.tests import test_numexpr
from numpy.typing import NDArray

Array = NDArray[Any]

TYPES = "bool u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8 c8 c16"
MIXED = "bool:i1 bool:f2 u1:i1 i1:f2 i2:f2 u8:i8 i4:f4 f2:f4 f4:f8 i2:c8 f8:c8"

# The array API standard's element-wise functions, numexpr's, and a few more of NumPy's.
UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil conj copy cos cosh exp exp2
    expm1 floor imag isfinite isinf isnan log log10 log1p log2 logical_not negative ones_like
    positive real reciprocal rint round sign signbit sin sinh sqrt square tan tanh trunc
    zeros_like"""
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    copysign divide equal floor_divide fmax fmin fmod greater greater_equal heaviside hypot less
    less_equal logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter
    not_equal pow remainder subtract"""
FORMS = [
    "~a",
    "a.real",
    "a.imag",
    "round(a, 1)",
    "round(a, decimals=-1)",
    "clip(a, 0, 1000)",
    "clip(a, -1000, None)",
    "clip(a, max=2.5)",
    "clip(a, a_min=1, a_max=3)",
    "a.clip(1)",
]


@dataclass
class Group:
    name: str
    inputs: dict[str, Array]
    expressions: list[str]


def special_values(dtype: str) -> Array:
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([False, True])
    if kind in "iu":
        ends = np.iinfo(np.dtype(dtype))
        values = [0, 1, 2, 3, 7, 15, 25, 64, 100, -1, -2, -7, -15]
        values += [ends.min, ends.min + 1, ends.max - 1, ends.max]
        return np.array([value for value in values if value >= ends.min], dtype)
    limits = np.finfo(np.dtype(dtype))
    sizes = [0, 0.5, 1, 2.5, np.inf, float(limits.max), float(limits.smallest_normal)]
    if kind == "f":
        sizes += [0.1, 0.999, 1.5, 2, 3, 7, 10.25, 100, 1e4, float(limits.smallest_subnormal)]
    parts = [sign * size for size in map(float, sizes) for sign in (1, -1)] + [np.nan]
    if kind == "f":
        return np.array(parts, dtype)
    return np.array([complex(re, im) for re in parts for im in parts], dtype)


def pairs(left: str, right: str) -> dict[str, Array]:
    a, b = np.meshgrid(special_values(left), special_values(right))
    return {"a": a.ravel(), "b": b.ravel()}


def functions() -> Iterator[Group]:
    with_literals = ["a, 2", "3, a", "a, -0.5"]
    for dtype in TYPES.split():
        calls = [f"{name}({operands})" for name in BINARY.split() for operands in with_literals]
        calls += [f"{name}(a)" for name in UNARY.split()]
        yield Group(dtype, {"a": special_values(dtype)}, calls + FORMS)
    for types in [f"{dtype}:{dtype}" for dtype in TYPES.split()] + MIXED.split():
        calls = [f"{name}(a, b)" for name in BINARY.split()] + [
            "a % b",
            "a ^ b",
            "clip(a, b, None)",
        ]
        yield Group(types, pairs(*types.split(":")), calls)


def numexpr_expressions() -> Iterator[Group]:
    """The expressions of the installed numexpr's tests, with vectors and with a scalar."""
    expressions = [text for _, section in test_numexpr.tests for text in section]
    for dtype, scalar in itertools.product(["i4", "i8", "f4", "f8", "c16"], ["", "a", "b"]):
        count = np.arange(100, dtype=dtype)
        shift = 1j - 1 if dtype == "c16" else 0
        inputs: dict[str, Array] = {name: count + shift for name in "cde"}
        inputs |= {"a": 2 * count.real, "b": count / 100 + shift, "a2": 0 * count + shift}
        if scalar:
            inputs[scalar] = np.array(inputs[scalar][50])
        yield Group(f"numexpr {dtype} {scalar}", inputs, expressions)
