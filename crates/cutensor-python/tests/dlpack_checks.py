"""Checks of DLPack arrays that hold for any library on any device.

The tests run them on a library of their own. As a program, which is how the bundle runs it, this
checks PyTorch and CuPy on the GPU. It needs only NumPy beside them.
"""

import importlib
import sys
import traceback

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import cutensor_rs as ct

RNG = np.random.default_rng(0)
A, B = RNG.integers(-3, 4, (2, 24, 24)).astype("f4")


def a_result_is_of_the_operands_kind(library):
    for dtype in ("f2", "f4", "f8", "c8", "c16", "i4", "?"):
        a, b = library.put(A.astype(dtype)), library.put(B.astype(dtype))
        result = ct.einsum("ij,jk->ik", a, b)
        assert type(result) is type(a) and result.device == a.device
        assert_array_equal(library.get(result), A.astype(dtype) @ B.astype(dtype), strict=True)


def views_are_borrowed(library):
    a, b = library.put(A), library.put(B)
    product = ct.tensordot(a.T[1:, ::2], b[3:15, 1:], 1)
    assert_array_equal(library.get(product), A.T[1:, ::2] @ B[3:15, 1:])
    assert_array_equal(library.get(ct.transpose(a[1:])), A[1:].T)
    assert_array_equal(library.get(ct.einsum("ii", a)), np.trace(A))
    assert_array_equal(library.get(ct.einsum("ij->j", a[:0])), np.zeros(24))


def out_is_updated(library):
    a, b = library.put(A), library.put(B)
    out = b[:, 1::2]
    assert ct.einsum("ij,jk->ik", a, a[:, :12], out=out, alpha=2, beta=-1) is out
    expected = B.copy()
    expected[:, 1::2] = 2 * A @ A[:, :12] - B[:, 1::2]
    assert_array_equal(library.get(b), expected)


def out_may_overlap_an_operand(library):
    a = library.put(A)
    ct.einsum("ij,jk->ik", a, a, out=a, beta=1)
    assert_array_equal(library.get(a), A @ A + A)


def operands_and_results_are_cast(library):
    out = library.put(np.zeros(24, "i8"))
    ct.einsum("ij->i", library.put(A * 1.5), dtype="i4", casting="unsafe", out=out)
    assert_array_equal(library.get(out), (A * 1.5).astype("i4").sum(1))


def numbers_come_from_the_host(library):
    a = library.put(A)
    assert_array_equal(
        library.get(ct.einsum(",ij,jk", np.float32(2), a, a)), 2 * A @ A, strict=True
    )
    assert_array_equal(library.get(ct.einsum("ij,->ij", a, 0.5)), A.astype("f8") / 2, strict=True)


def programs_run(library):
    p, m, g = library.put(A), library.put(B), library.put(A)
    step = ct.Program("m = 0.5 * m + tanh(g); p -= n * rate * m", outputs=["p", "m"])
    step(p=p, m=m, g=g, n=2, rate=0.25, out=(p, m))
    assert_allclose(library.get(p), A - (B / 2 + np.tanh(A)) / 2, atol=1e-5)
    assert_array_equal(library.get(ct.evaluate("g > 0")), A > 0, strict=True)


def tf32_is_taken(library):
    a, b = library.put(A), library.put(B)
    assert_array_equal(library.get(ct.einsum("ij,jk", a, b, compute="tf32")), A @ B)


def work_is_ordered_with_the_current_stream(library):
    plan = ct.plan("ij,jk", library.put(A), library.put(B))
    for turn in range(4):
        with library.new_stream():
            a = library.put_late(A + turn)
            out = library.put(B)
            # The operand is dropped at once, and its memory goes to the next array.
            result = plan(a, library.put_late(B))
            plan(result, library.put(-A), out=out, beta=1)
            library.put(A)
            assert_array_equal(library.get(out), B - (A + turn) @ B @ A)


CHECKS = [
    a_result_is_of_the_operands_kind,
    views_are_borrowed,
    out_is_updated,
    out_may_overlap_an_operand,
    operands_and_results_are_cast,
    numbers_come_from_the_host,
    programs_run,
    tf32_is_taken,
    work_is_ordered_with_the_current_stream,
]

# A product of matrices this wide keeps a stream busy while the host makes a call.
DELAY_EXTENT = 8192


class Torch:
    def __init__(self, device="cuda"):
        self.torch, self.device = importlib.import_module("torch"), device
        self.put(A)

    def put(self, values):
        return self.torch.tensor(values, device=self.device)

    def put_late(self, values):
        """The values, once the current stream has done some long work."""
        array, wide = self.put(values), self.torch.zeros((DELAY_EXTENT,) * 2, device=self.device)
        return array + (wide @ wide)[0, 0]

    def get(self, array):
        return array.cpu().numpy()

    def new_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())


class Cupy:
    def __init__(self):
        self.cupy = importlib.import_module("cupy")
        self.put(A)

    def put(self, values):
        return self.cupy.array(values)

    def put_late(self, values):
        array, wide = self.put(values), self.cupy.zeros((DELAY_EXTENT,) * 2, "f4")
        return array + (wide @ wide)[0, 0]

    def get(self, array):
        return array.get()

    def new_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)


def main():
    """Prints the lines that the bundle's script reads."""
    libraries, status = {}, 0
    for name, kind in (("PyTorch", Torch), ("CuPy", Cupy)):
        try:
            libraries[name] = kind()
        except Exception as error:  # noqa: BLE001
            print(f"skipped {name}: {error!r}")
    if not libraries:
        print("not run: neither PyTorch nor CuPy has a GPU")
    for name, library in libraries.items():
        for check in CHECKS:
            try:
                check(library)
                print(f"{name}: {check.__name__}: ok", flush=True)
            except Exception:  # noqa: BLE001
                print(f"{name}: {check.__name__}: FAILED\n{traceback.format_exc()}", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
