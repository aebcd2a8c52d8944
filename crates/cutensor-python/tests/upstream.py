"""A pytest plugin that points NumPy's and opt_einsum's own tests at this package.

Many of those compare one einsum with another, so each of our results is also compared with NumPy's.
The tests that the manual lists as differences must fail, and all others pass.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from opt_einsum.backends import dispatch

import cutensor_rs

MANUAL = Path(__file__).parents[3] / "docs/python.md"
# NumPy takes seconds over a larger sum of many operands, unless it may order it.
PLAIN_OPERANDS = 3
calls = []


def checked(ours, theirs):
    def call(*operands, **options):
        calls.append(ours)
        result = ours(*operands, **options)
        # NumPy would write to `out` again, and rounds each partial sum of halves.
        if options.get("out") is None and result.dtype != np.float16:
            if ours is cutensor_rs.einsum:
                is_long = isinstance(operands[0], str) and len(operands) > 1 + PLAIN_OPERANDS
                options = {**options, "optimize": is_long}
            try:
                expected = theirs(*operands, **options)
            except ValueError:
                # We take more. Where a test wants the refusal, it fails by itself.
                return result
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-12)
        return result

    return call


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    for name in ("einsum", "tensordot", "transpose"):
        # opt_einsum's tests name no back end, so they get whatever is filed as NumPy's.
        dispatch._cached_funcs[name, "numpy"] = checked(
            getattr(cutensor_rs, name), getattr(np, name)
        )
    np.einsum = dispatch._cached_funcs["einsum", "numpy"]
    return (yield)


def pytest_collection_modifyitems(items):
    differences = set(re.findall(r"`(test_[^`]+)`", MANUAL.read_text()))
    for item in items:
        if {item.name, item.originalname} & differences:
            item.add_marker(pytest.mark.xfail(strict=True))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(calls)} calls")
