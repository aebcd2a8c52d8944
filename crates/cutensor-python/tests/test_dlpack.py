"""Arrays that come through DLPack, on the CPU and on the simulator's GPUs."""

import contextlib
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutensor_rs as ct
import producer
from cutensor_rs import _dlpack
from dlpack_checks import CHECKS, A, B

SIMULATOR_FAULT = 70
simulated = pytest.mark.skipif(
    "CUTENSOR_SIM_NVRTC" not in os.environ,
    reason="it needs the simulator: run `cargo xtask python`",
)


class Library:
    def __init__(self, device):
        self.device = device

    def put(self, values):
        return producer.asarray(values, self.device)

    # The simulator reports a missing wait however soon the work ends.
    put_late = put

    def get(self, array):
        return array.get()

    def new_stream(self):
        return self.device.on(self.device.new_stream()) if self.device else contextlib.nullcontext()


@pytest.fixture(params=["trusted", "unknown"])
def trust(request, monkeypatch):
    """Has the producer treated as PyTorch and CuPy are, or as any other library."""
    if request.param == "trusted":
        monkeypatch.setattr(_dlpack, "STREAM_ORDERED", {"producer"})


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("simulator", marks=simulated),
        pytest.param("simulator, default stream", marks=simulated),
    ]
)
def library(request, trust):
    if request.param == "cpu":
        yield Library(None)
        return
    gpu = producer.gpu(0)
    with gpu.on(producer.c_void_p() if "default" in request.param else gpu.stream):
        yield Library(gpu)


@pytest.mark.parametrize("check", CHECKS)
def test_check(check, library):
    check(library)


def test_bfloat16_and_negative_strides(library):
    a = library.put(A.astype(producer.bfloat16))
    assert_array_equal(ct.einsum("ij,jk", a[::-1], a, dtype="float32").get(), A[::-1] @ A)
    assert_array_equal(ct.transpose(a).get(), A.T.astype(producer.bfloat16), strict=True)


def test_loans_are_returned(library):
    a = library.put(A)
    memory = weakref.ref(a.layout)
    ct.einsum("ij,jk", a, a, out=a)
    with pytest.raises(ValueError):
        ct.einsum("ijk", a)
    del a
    assert memory() is None


def test_beside_numpys_arrays_the_other_kind_wins():
    assert_array_equal(ct.einsum("ij,jk", A, producer.asarray(B)).get(), A @ B)


class Legacy:
    """It predates versions, and belongs to no library that makes arrays."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_a_producer_that_makes_no_arrays_gets_numpys():
    assert_array_equal(ct.einsum("ij,jk", Legacy(A), Legacy(B)), A @ B, strict=True)


def test_a_tensor_with_no_memory_is_refused():
    class Hollow(Legacy):
        def __dlpack__(self):
            lent = producer._Capsule(A.__dlpack__())
            start = producer.ctypes.addressof(lent.device) - producer.DEVICE_OFFSET
            producer.c_void_p.from_address(start).value = None
            return lent.capsule

    with pytest.raises(ValueError, match="input 0 has elements, but no memory"):
        ct.einsum("ij->", Hollow(A))


def test_refusals_name_the_argument():
    frozen = np.broadcast_to(A, A.shape)
    with pytest.raises(ValueError, match="`out` is read-only"):
        ct.einsum("ij", A, out=producer.Array(frozen))
    with pytest.raises(ValueError, match="`out` is read-only"):
        ct.einsum("ij", A, out=Legacy(A.copy()))
    with pytest.raises(ValueError, match="input 1 cannot be borrowed through DLPack: .*readonly"):
        ct.einsum("ij,jk", A, Legacy(frozen))
    with pytest.raises(ValueError, match="order='F' is for NumPy's arrays"):
        ct.einsum("ij", Legacy(A), order="F")


@simulated
def test_simulator_gives_a_producer_that_makes_no_arrays_a_buffer():
    result = ct.transpose(Legacy(producer.asarray(A[1:], producer.gpu(0))))
    assert (result.shape, result.dtype) == ((24, 23), "float32")
    assert_array_equal(producer.from_dlpack(ct.transpose(result)).get(), A[1:])


@simulated
def test_simulator_frees_a_buffer_after_its_consumers_work():
    gpu = producer.gpu(0)
    result = ct.transpose(producer.asarray(A, gpu))
    address = producer.c_void_p(result.layout.ctypes.data)
    gpu.call("cuMemsetD8Async", address, 0, producer.c_size_t(A.nbytes), gpu.stream)
    memory = weakref.ref(result.layout)
    del result
    assert memory() is None


@simulated
def test_simulator_runs_on_the_operands_gpu_and_leaves_the_current_one(trust):
    first, second = (producer.asarray(A, producer.gpu(ordinal)) for ordinal in (0, 1))
    producer.driver("cuCtxSetCurrent", first.device.context)
    plan = ct.plan("ij,jk", second, second)
    assert (plan.device, plan.steps[0]["engine"]) == ("cuda:1", "cutensor")
    for operand in (first, second):
        assert_array_equal(plan(operand, operand).get(), A @ A)
    assert producer.current_context() == first.device.context.value
    producer.driver("cuCtxSetCurrent", None)
    with pytest.raises(ValueError, match="input 1 is on cuda:1, but input 0 is on cuda:0"):
        plan(first, second)
    with pytest.raises(ValueError, match="`out` is on cpu, but input 0 is on cuda:0"):
        plan(first, first, out=A.copy())


@simulated
def test_simulator_rounds_only_if_tf32_is_asked_for():
    x = producer.asarray(np.eye(64, dtype="f4") * (1 + 2**-20), producer.gpu(0))
    assert ct.einsum("ij,jk", x, x).get()[0, 0] > 1
    assert ct.einsum("ij,jk", x, x, compute="tf32").get()[0, 0] == 1


@simulated
@pytest.mark.parametrize(
    "sabotage",
    ["producer.Gpu.order_before = lambda *_: None", "_dlpack.order_before = lambda *_: None"],
)
def test_simulator_notices_either_wait_missing(sabotage):
    script = f"""
from test_dlpack import CHECKS, Library, _dlpack, producer
_dlpack.STREAM_ORDERED.add("producer")
{sabotage}
CHECKS[-1](Library(producer.gpu(0)))
"""
    command = [sys.executable, "-c", script]
    run = subprocess.run(
        command, check=False, cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert run.returncode == SIMULATOR_FAULT and "nordered" in run.stderr, run.stderr
