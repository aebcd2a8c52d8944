"""Plans, and the options of planning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cutensor_rs as ct

X = np.random.default_rng(0).normal(size=(128, 128))


def test_a_plan_runs_on_other_values_strides_and_outputs():
    plan = ct.plan("ij,jk->ik", np.empty_like(X), np.empty_like(X), alpha=2)
    assert_allclose(plan(X, X), 2 * X @ X, atol=1e-12)
    assert_allclose(plan(X.T, X[::-1], alpha=1), X.T @ X[::-1], atol=1e-12)
    out = X.copy()
    assert plan(X, X, out=out, beta=-1) is out
    assert_allclose(out, 2 * X @ X - X, atol=1e-12)


def test_a_plan_refuses_other_operands():
    plan = ct.plan("ij->i", X)
    with pytest.raises(ValueError, match=r"float64\[5, 128\], but the plan is for float64\[128, 1"):
        plan(X[:5])
    with pytest.raises(ValueError, match="input 0 is float32"):
        plan(X.astype("f4"))
    with pytest.raises(ValueError, match="takes 1 operand"):
        plan(X, X)


def test_a_plan_gives_no_view():
    result = ct.plan("ij->ji", X)(X)
    assert_array_equal(result, X.T)
    assert not np.shares_memory(result, X)


def test_a_plan_explains_itself():
    plan = ct.plan("ij,jk,k->i", X, X, X[0])
    assert (plan.path, plan.flops, plan.slices) == ([(1, 2), (0, 1)], 4 * X.size, 1)
    assert (plan.results, plan.device) == ([((128,), "float64")], "cpu")
    assert [step["engine"] for step in plan.steps] == ["cpu", "cpu"]
    assert plan.steps[0]["why"] in plan.explain()


@pytest.mark.parametrize("cap", [100_000, 1e5, "100 kB"])
def test_a_memory_cap_is_met_by_slices(cap):
    assert ct.plan("ij,jk,kl,li", X, X, X, X).workspace_bytes > 100_000
    plan = ct.plan("ij,jk,kl,li", X, X, X, X, memory_cap=cap)
    assert plan.workspace_bytes <= 100_000 and plan.slices > 1
    assert_allclose(plan(X, X, X, X), np.trace(X @ X @ X @ X))


def test_a_cap_that_cannot_be_met_is_a_memory_error():
    with pytest.raises(MemoryError, match="cap"):
        ct.einsum("ij,jk,kl,li", X, X, X, X, memory_cap=0)


def test_the_compute_type_reaches_the_plan():
    x = np.array([2**24, 1, -(2**24)], np.float32)
    assert ct.einsum("i,i", x + 0, x[1] + np.zeros(3, "f4"), compute="f64") == 1
    assert ct.einsum("i,i", [1 + 2**-30], [1.0], compute="F32") == 1


def test_tuning_keeps_its_choices_in_a_file(tmp_path):
    file = tmp_path / "choices.txt"
    tuned = ct.plan("ij,jk", X, X, tune=5, tuning_file=file)
    assert sum(timing["chosen"] for timing in tuned.steps[0]["timings"]) == 1
    ct.clear_cache()
    again = ct.plan("ij,jk", X, X, tune=5, tuning_file=str(file))
    assert again.steps[0]["timings"] == []
    assert_array_equal(again(X, X), tuned(X, X))
    assert_allclose(again(X, X), X @ X, atol=1e-12)


def test_a_file_that_is_no_tuning_file_gets_a_warning(tmp_path):
    (file := tmp_path / "thesis.tex").write_text("Chapter 1\n")
    with pytest.warns(RuntimeWarning, match="thesis.tex"):
        ct.einsum("ij,jk", X, X, tuning_file=file)


def test_a_plan_keeps_the_type_that_its_out_gave_it():
    x = np.full(3, 100, "i1")
    result = ct.plan("i,i", x, x, out=np.zeros((), "i8"))(x, x)
    assert (result, result.dtype) == (30_000, "i8")
