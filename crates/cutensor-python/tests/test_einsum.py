"""`einsum`, `tensordot` and `transpose` on NumPy's arrays, beside NumPy's own."""

import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cutensor_rs as ct

TYPES = [np.dtype(code) for code in "?BHILbhilefdFD"]
A = np.arange(6.0).reshape(2, 3)
B = np.arange(12.0).reshape(3, 4)


def same(result, expected):
    assert type(result) is type(expected)
    assert_array_equal(result, expected, strict=True)


def disguised(rng, values):
    """An array of these values, in some layout that NumPy allows."""
    shape, dtype = values.shape, values.dtype
    match rng.integers(6):
        case 0:
            array = np.empty(shape, dtype.newbyteorder())
        case 1:
            array = np.empty(shape, [("pad", "u1"), ("value", dtype)])["value"]
        case 2:
            array = np.empty(shape, [("pad", values.real.dtype), ("value", dtype)])["value"]
        case _:
            axes, steps = rng.permutation(len(shape)), rng.choice([1, 1, -1, 2], len(shape))
            whole = np.empty([shape[axis] * abs(steps[axis]) for axis in axes], dtype)
            array = whole.transpose(np.argsort(axes))[*(slice(None, None, s) for s in steps), ...]
    array[...] = values
    return array


@pytest.mark.parametrize("seed", range(8))
def test_random_equations_types_and_layouts(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        extents = dict(zip("abcde", rng.choice([0, 1, 2, 3, 3, 4, 4, 5], 5), strict=True))
        terms = [
            "".join(rng.choice(list(extents), rng.integers(4))) for _ in range(rng.integers(1, 5))
        ]
        labels = list(rng.permutation(sorted(set("".join(terms)))))
        equation = ",".join(terms) + "->" + "".join(labels[: rng.integers(len(labels) + 1)])
        values = [
            np.asarray(rng.integers(2, size=[extents[it] for it in term]), TYPES[rng.integers(14)])
            for term in terms
        ]
        operands = [disguised(rng, it) for it in values]
        expected = np.einsum(equation, *values)
        result = ct.einsum(equation, *operands, order=rng.choice(list("CFA")))
        same(result, expected)
        assert_array_equal(ct.einsum(equation, *operands), expected)
        out = disguised(rng, np.ones_like(expected))
        assert ct.einsum(equation, *operands, out=out) is out
        assert_array_equal(out, expected)
        if expected.dtype != bool:
            ct.einsum(equation, *operands, out=out, alpha=3, beta=-1)
            assert_array_equal(out, expected + expected)


@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_casts_are_numpys(casting):
    for source, target in itertools.product(TYPES, TYPES):
        x = np.array([0, 1.5, 3]).astype(source)
        if np.can_cast(source, target, casting):
            options = {"dtype": target, "casting": casting}
            same(ct.einsum("i,i", x, x, **options), np.einsum("i,i", x, x, **options))
        else:
            with pytest.raises(TypeError, match=f"input 0 from {source} to {target}"):
                ct.einsum("i,i", x, x, dtype=target, casting=casting)


def test_out_widens_the_arithmetic():
    x, out = np.full(3, 100, np.int8), np.zeros((), np.int32)
    assert ct.einsum("i,i", x, x, out=out) == 30_000


def test_bfloat16():
    a, b = A.astype(ml_dtypes.bfloat16), B.astype(ml_dtypes.bfloat16)
    same(ct.einsum("ij,jk", a, b), (A @ B).astype(ml_dtypes.bfloat16))


def test_any_byte_but_zero_is_true():
    x, y = (np.array(it, np.uint8).view(bool) for it in ([2, 0, 255, 4], [1, 1, 128, 0]))
    assert ct.einsum("i,i->i", x, y).view(np.uint8).tolist() == [1, 0, 1, 0]


def test_lists_numbers_and_bytes():
    same(ct.einsum(b",ij,j", 2, [[1, 2], [3, 4]], (1.0, 1j)), np.array([2 + 4j, 6 + 8j]))


def test_sublists_take_thousands_of_labels():
    matrix = np.array([[1.0, 1e-3], [0, 1]])
    chain = [it for bond in range(0, 30_000, 100) for it in (matrix, [bond, bond + 100])]
    assert_allclose(ct.einsum(*chain), np.linalg.matrix_power(matrix, 300))


def test_operands_are_borrowed():
    big = np.ones((1000, 1000))[::-1, ::2]
    tracemalloc.start()
    assert ct.einsum("ij,ij", big, big) == big.size
    assert ct.einsum("i,ij->ij", big[:, 0], big, out=big).base is big.base
    with_overlap = tracemalloc.get_traced_memory()[1]
    tracemalloc.reset_peak()
    ct.einsum("ij,ij", big, big.T.T, out=np.zeros(()))
    ct.evaluate("big * big", out=big)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 100 < big.nbytes <= with_overlap


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_a_diagonal_can_be_assigned_to(dtype):
    matrix = np.zeros((3, 3), dtype)
    ct.einsum("ii->i", matrix)[:] = 1
    assert_array_equal(matrix, np.eye(3))


@pytest.mark.parametrize("options", [{"order": "C"}, {"alpha": 2}, {"dtype": complex}])
def test_a_changed_result_is_no_view(options):
    result = ct.einsum("ij->ji", A, **options)
    assert not np.shares_memory(result, A)
    assert_array_equal(result, A.T * options.get("alpha", 1))


@pytest.mark.parametrize("beta", [0, 2])
@pytest.mark.parametrize(
    "equation, cut",
    [
        ("ij,jk->ik", lambda x: (x, x, x)),
        ("ij,ij->ij", lambda x: (x, x, x)),
        ("ij,ji->ij", lambda x: (x, x, x)),
        ("ij->ji", lambda x: (x, x)),
        ("ij->ij", lambda x: (x[:-1], x[1:])),
        ("ij->ij", lambda x: (x[::-1], x)),
        ("ij,j->i", lambda x: (x, x[0], x[:, 3])),
        ("ij,ij->ij", lambda x: (x[:, ::2], x[:, ::2], x[:, 1::2])),
    ],
)
def test_out_may_overlap_the_operands(equation, cut, beta):
    x = np.arange(100.0**2).reshape(100, 100) % 17
    expected = x.copy()
    *operands, out = cut(expected)
    out[...] = np.einsum(equation, *operands) + beta * out
    *operands, out = cut(x)
    ct.einsum(equation, *operands, out=out, beta=beta)
    assert_array_equal(x, expected)


def test_a_beta_of_zero_does_not_read_out():
    assert_array_equal(ct.einsum("ij,jk", A, B, out=np.full((2, 4), np.nan), alpha=0.5), A @ B / 2)


def test_equal_shapes_share_no_plan_with_another_equation_or_layout():
    a, b = np.arange(16.0).reshape(2, 2, 2, 2), np.arange(4.0).reshape(2, 2)
    for equation, operand in itertools.product(["ijkl,ik->jl", "ijkl,jl->ik"] * 2, [b, b.T]):
        same(ct.einsum(equation, a, operand), np.einsum(equation, a, operand))


def test_the_layout_follows_transposed_operands_as_in_numpy():
    x = np.ones((2, 3, 4))
    for axes in itertools.permutations(range(3)):
        y = x.transpose(axes)
        assert ct.einsum("ijk,ijk->ijk", y, y).strides == np.einsum("ijk,ijk->ijk", y, y).strides
    assert ct.einsum("ij,jk", B.T, A.T).flags.f_contiguous


@pytest.mark.parametrize(
    "path, pairs",
    [
        (["einsum_path", (1, 2), (0, 1)], [(1, 2), (0, 1)]),
        ([(2, 0), (0, 1)], [(0, 2), (0, 1)]),
        (["einsum_path", (0,), (0, 1), (0, 1)], [(1, 2), (0, 1)]),
        ([(0,), (0, 2), (0,), (0, 1)], [(0, 1), (0, 1)]),
    ],
)
def test_a_path_is_followed(path, pairs):
    plan = ct.plan("ij,jk,kl", A, B, B.T, optimize=path)
    assert plan.path == pairs
    same(plan(A, B, B.T), A @ B @ B.T)


READ_ONLY = np.broadcast_to(0.0, (2, 4))


@pytest.mark.parametrize(
    "arguments, options, error, message",
    [
        (("ij,jk", A, A), {}, ValueError, "label 'j' has extent 3 in input 0 but 2 in input 1"),
        ((A, [0, 1], A, [1, 2]), {}, ValueError, "(?s)label 'B'.*stand for 'AB,BC'"),
        ((A, [0, -1]), {}, ValueError, "input 0 has the label -1"),
        ((A, [0, 1.5]), {}, TypeError, "input 0 must list integers or `...`, but has float"),
        (("ij→i", A), {}, ValueError, "the arrow is written '->'"),
        ((b"\xe1\xe2", np.eye(2)), {}, ValueError, "can't decode"),
        (("i,i", ["a"], [1]), {}, TypeError, "input 0 is of type <U1"),
        (("i,ij", [1], [[1], [1, 2]]), {}, ValueError, "It is input 1"),
        (None, {"out": np.zeros((4, 2))}, ValueError, r"\[4, 2\], but the result has \[2, 4\]"),
        (None, {"out": READ_ONLY}, ValueError, "`out` is read-only"),
        (None, {"out": np.zeros((2, 4), "f4")}, TypeError, "from float64 to float32"),
        (None, {"out": "x"}, TypeError, "`out` must be an array, not str"),
        (None, {"beta": 1}, ValueError, "`beta` scales the old value of `out`"),
        (None, {"alpha": 1j}, ValueError, "f64"),
        (None, {"alpha": "2"}, TypeError, "`alpha` must be a number"),
        (None, {"dtype": object}, TypeError, "`dtype` is of type object"),
        (None, {"compute": "tf31"}, ValueError, "'tf32'"),
        (None, {"memory_cap": -1}, ValueError, "`memory_cap` must be a number of bytes"),
        (None, {"tune": -1}, ValueError, "`tune` must be a bool or seconds"),
        (None, {"optimize": "best"}, ValueError, "'greedy'"),
        (None, {"optimize": [(0, 2)]}, ValueError, r"step 0 of the path is \[0, 2\]"),
        (None, {"optimize": [(0, 0)]}, ValueError, "distinct positions"),
        (None, {"optimise": True}, TypeError, "no keyword `optimise`"),
        (("i,j", *[np.broadcast_to(1.0, 2**28)] * 2), {}, MemoryError, "allocate"),
        (("i,j", *[np.broadcast_to(1.0, 2**40)] * 2), {}, ValueError, "too large|more than"),
    ],
)
def test_bad_input_is_named(arguments, options, error, message):
    with pytest.raises(error, match=message):
        ct.einsum(*(arguments or ("ij,jk", A, B)), **options)


@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
def test_a_refused_call_leaves_out_alone(dtype):
    out = np.full(2, 7, dtype)
    with pytest.raises(ValueError, match="0.5"):
        ct.einsum("ij->i", A.astype("i4"), out=out, alpha=0.5)
    assert out.tolist() == [7, 7]


@pytest.mark.parametrize(
    "axes",
    [0, 1, 2, 3, np.int64(1), (0, -1), ([2, 0], [0, 1]), np.array([[1], [2]]), ((), ())],
    ids=str,
)
def test_tensordot(axes):
    a, b = np.arange(27).reshape(3, 3, 3), np.arange(27.0).reshape(3, 3, 3).T ** 2
    result = ct.tensordot(a.tolist(), b, axes)
    same(result, np.tensordot(a, b, axes))
    assert result.flags.c_contiguous


@pytest.mark.parametrize("axes", [None, (1, 2, 0), [-1, 0, 1]])
def test_transpose(axes):
    a = np.arange(24).reshape(2, 3, 4)
    view, copy = ct.transpose(a, axes), ct.transpose(a, axes, order="C")
    same(view, np.transpose(a, axes))
    same(copy, view)
    assert np.shares_memory(view, a) and copy.flags.c_contiguous


@pytest.mark.parametrize(
    "call, message",
    [
        (
            lambda: ct.tensordot(A[:, :1], B, 1),
            "axis 1 of `a` has extent 1, but axis 0 of `b` has 3",
        ),
        (lambda: ct.tensordot(A, B, 3), "3 axes of ranks 2 and 2"),
        (lambda: ct.tensordot(A, B, ([1, -1], [0, 1])), "not distinct axes of `a`"),
        (lambda: ct.tensordot(A, B, ([1], [])), "1 of `a`, but 0 of `b`"),
        (lambda: ct.transpose(A, (0, 2)), "not distinct axes of `a`, which has 2"),
        (lambda: ct.transpose(A, (0,)), "names 1 axes, but `a` has 2"),
    ],
)
def test_bad_axes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_beta_does_not_round_the_old_out():
    ones, total = np.ones(2, "f4"), np.full(2, 1e9 + 1)
    with pytest.raises(TypeError, match="from float64 to float32"):
        ct.einsum("i->i", ones, out=total, beta=1, dtype="f4")
    assert_array_equal(ct.einsum("i->i", ones, out=total, beta=1), [1e9 + 2] * 2)


def test_transpose_keeps_a_mask():
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])
    assert ct.transpose(masked).tolist() == [[1, 3], [None, 4]]


def test_a_subclass_cannot_take_over_a_staged_copy():
    class Meddler(np.ndarray):
        def __array_function__(self, *_):
            return None

    swapped = np.ones(1000, np.dtype("f8").newbyteorder()).view(Meddler)
    assert ct.einsum("i,i", swapped, swapped) == 1000
