"""Fused programs, beside the same text in NumPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cutensor_rs as ct

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 50, 40)).astype("f4")
ROW = RNG.integers(-9, 9, 40, dtype="i1")


@pytest.mark.parametrize(
    "text",
    [
        "A * B + ROW",
        "np.where(A >= B, np.tanh(A), rate * B)",
        "A ** count * turn",
        "A * wide",
        "ROW * count + flag",
        "(ROW < big) != (ROW == count)",
        "ROW * rate",
        "(A.astype(np.float64) + e) * swapped",
        "rate * count",
        "np.clip(A, min=rate, max=None) + (A * turn).imag",
        "A <= rate",
    ],
)
def test_an_expression_has_numpys_types_and_values(text):
    rate, count, big, turn, flag, e = 0.25, 3, 300, 1j, True, 2.0  # noqa: F841
    wide, swapped = np.float64(2), B.astype(">f4")[::-1]  # noqa: F841
    assert_allclose(ct.evaluate(text), eval(text), rtol=1e-5, atol=1e-6, strict=True)


def test_names_come_from_the_dicts_and_not_from_assignments_or_functions():
    scope = {"x": A, "t": "no array", "exp": "no array", "y": None}
    text = "\ufeff# y = nothing\nt = exp(x)\nx += pi * z; y = t - x"
    assert_allclose(ct.evaluate(text, scope, {"z": B}), np.exp(A) - (A + np.pi * B), atol=1e-5)
    assert_array_equal(ct.evaluate("\n  # twice, x = 2x\n  x + x\n", scope), A + A)


def test_the_inputs_are_the_names_that_are_read():
    text = "y = np.clip(x.astype(float32), min=low, max=None) * z.real + pi; w = y + v"
    assert ct.Program(text).inputs == ("x", "low", "z", "v")


def test_a_program_can_be_sent_to_another_process():
    program = pickle.loads(pickle.dumps(ct.Program("y = a - b; z = y", ["b", "a"], ["y"])))
    assert_array_equal(program(A, B), B - A)


def test_numbers_may_change_between_calls():
    program = ct.Program("x * n")
    plan = program.plan(ROW, 2)
    for n in (2, 3, -1):
        assert_array_equal(plan(ROW, n), ROW * n, strict=True)
    for n in (0.5, 1.5, np.float64(3)):
        assert_array_equal(program(A, n=n), A * n, strict=True)
    with pytest.raises(ValueError, match="300 is not a value of i8"):
        plan(ROW, 300)


def test_several_outputs_update_their_inputs():
    step = ct.Program("m = 0.9 * m + g; p -= rate * m", outputs=["p", "m"])
    assert step.inputs == ("m", "g", "p", "rate")
    p, m = A.copy(), B.copy()
    plan = step.plan(m, A, p, 0.5, out=(p, m))
    results = plan(m, A, p, 0.25, out=(p, m))
    assert results[0] is p and results[1] is m
    assert_allclose(m, 0.9 * B + A, atol=1e-6)
    assert_allclose(p, A - 0.25 * m, atol=1e-6)


def test_out_may_overlap_or_have_another_type():
    x = np.arange(10_000).reshape(100, 100)
    expected = x + x.T
    ct.evaluate("x + y", {"x": x, "y": x.T}, out=x)
    assert_array_equal(x, expected)
    out = np.empty((2, 50, 40), ">f2")
    assert_array_equal(ct.evaluate("A * B", out=out), [(A * B).astype("f2")] * 2)


def test_column_major_inputs_give_such_a_result():
    assert ct.Program("a + b")(A.T, B.T).flags.f_contiguous
    assert ct.Program("a + b", order="C")(A.T, B.T).flags.c_contiguous


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ct.evaluate("tahn(A)"), ValueError, "did you mean `tanh`"),
        (lambda: ct.evaluate("A + absent"), ValueError, "`absent` is not an input"),
        (lambda: ct.evaluate("A × B"), ValueError, r"write `\*`"),
        (lambda: ct.evaluate(""), ValueError, "expected"),
        (lambda: ct.Program("a + b")(A, "B"), TypeError, r'(?s)input 1 .*are \["a", "b"\]'),
        (lambda: ct.evaluate(3), TypeError, "a program is a str"),
        (lambda: ct.evaluate("A", out=ROW.copy()), TypeError, "from float32 to int8"),
        (lambda: ct.evaluate("A", out=(A, B)), ValueError, "`out` has 2 array"),
        (lambda: ct.evaluate("A", alpha=2), TypeError, "no keyword `alpha`"),
        (lambda: ct.Program("a + b")(A, B.T), ValueError, r"\[50, 40\] with \[40, 50\]"),
        (lambda: ct.Program("a + b")(A, c=B), TypeError, r"takes \['a', 'b'\]"),
        (lambda: ct.Program("a").plan(A)(A, beta=1), TypeError, "no `beta`"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_out_that_would_lose_a_result_is_refused():
    out = np.zeros(3)
    with pytest.raises(ValueError, match="overlap"):
        ct.evaluate("x = a + 1; y = a * 5", {"a": out[::-1]}, out=(out, out))
    with pytest.raises(TypeError, match="empty"):
        ct.evaluate("a + 1", {"a": out}, out=())
    with pytest.raises(TypeError, match="when it is called"):
        ct.Program("a + 1", out=out)
    assert not out.any()
