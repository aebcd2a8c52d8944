"""NumPy's results, less the differences that docs/fusion.md lists, and how near ours must be."""

import re
from typing import Any

import numpy as np

from .cases import Array

ORDERS = re.compile(r"less|greater|[<>]|min|max|clip")
# NumPy's choice between -0 and 0 depends on the processor.
EITHER_ZERO = re.compile(r"min|max|clip")
EXACT = re.compile(
    r"^(add|subtract|ceil|floor|trunc|rint|round|copysign|nextafter|fmod|remainder|heaviside)\w*\("
)
# Each side may be off by 4.
ULPS = 8


def numpy_result(expression: str, inputs: dict[str, Array]) -> Array | None:
    """None if NumPy refuses, or if the result is a listed difference."""
    names: dict[str, Any] = vars(np) | inputs
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(eval(expression, names))
    except (TypeError, ValueError, OverflowError, ZeroDivisionError):
        return None
    kinds = {array.dtype.kind for name, array in inputs.items() if reads(expression, name)}
    if "c" in kinds and ORDERS.search(expression):
        return None
    if kinds == {"b"} and expression in ("conj(a)", "reciprocal(a)", "pow(a, 2)"):
        return None
    return result


def reads(expression: str, name: str) -> bool:
    return re.search(rf"\b{name}\b", expression) is not None


def is_specified(expression: str, inputs: dict[str, Array], expected: Array) -> Array:
    """Where NumPy's result is one that is promised."""
    operands = [array for name, array in inputs.items() if reads(expression, name)]
    is_promised = np.ones(expected.shape, bool)
    if expression == "reciprocal(a)" and expected.dtype.kind in "iu":
        is_promised &= inputs["a"] != 0
    if expression.startswith("round(a, dec") and expected.dtype.kind in "iu":
        # The result may be out of range.
        is_promised &= abs(inputs["a"].astype(float)) < 2.0**31 - 8
    if expected.dtype.kind == "c" and re.match(
        r"(divide|multiply|pow|square|reciprocal|exp2|expm1|log1p)\(", expression
    ):
        # No standard says what these give at the ends of the range, and NumPy's formulas overflow.
        for array in operands:
            for part in (array.real, array.imag):
                size = abs(part.astype(float))
                is_promised &= (size == 0) | ((size > 1e-30) & (size < 1e30))
        is_promised &= np.isfinite(expected)
    if expected.dtype.kind == "c" and expression == "sign(a)":
        # NumPy's magnitude overflows.
        is_promised &= np.isinf(inputs["a"]) | ~np.isinf(abs(inputs["a"]))
    if expected.dtype.kind == "c" and expression in ("sin(a)", "sinh(a)"):
        # C leaves the sign of an infinity beside a NaN open.
        is_promised &= ~(np.isinf(expected) & np.isnan(expected))
    if expected.dtype == np.float16 and expression == "nextafter(a, b)":
        # From one zero to the other, NumPy's halves alone stay where they are.
        is_promised &= inputs["a"] != inputs["b"]
    return is_promised


def agrees(expression: str, found: Array, expected: Array, slack: float) -> Array:
    """Whether each element is right. `slack` is an error that cancellation may leave."""
    if expected.dtype.kind not in "fc":
        return np.asarray(found == expected)
    limits = np.finfo(expected.dtype)
    # Halves are computed in f32, and rounded once.
    ulps = 0 if EXACT.match(expression) else 1 if expected.dtype == np.float16 else ULPS
    ours, theirs = found.astype(np.clongdouble), expected.astype(np.clongdouble)
    finite = [np.where(np.isfinite(part), abs(part), 0) for part in (theirs.real, theirs.imag)]
    size = np.maximum(*finite)
    if expected.dtype.kind == "c" and "pow" in expression:
        size = size * (1 + abs(np.log(np.maximum(size, limits.tiny))))
    allowed = ulps * limits.eps * (np.maximum(size, limits.smallest_normal) + slack)
    is_right = np.ones(expected.shape, bool)
    for mine, other in [(ours.real, theirs.real), (ours.imag, theirs.imag)]:
        with np.errstate(invalid="ignore"):
            is_near = (mine == other) | (abs(mine - other) <= allowed)
        is_right &= is_near | (np.isnan(mine) & np.isnan(other))
    if expected.dtype.kind == "f" and not EITHER_ZERO.search(expression):
        is_right &= (expected != 0) | (np.signbit(found) == np.signbit(expected))
    return is_right
