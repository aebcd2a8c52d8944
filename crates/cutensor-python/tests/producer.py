"""An array library in the manner of PyTorch and CuPy, whose arrays can be had only through DLPack.

Its GPU arrays use the driver directly, on streams that the default one does not wait for, and their
memory is reused as soon as they are dropped. On the simulator, any missing wait is then a fault.
"""

import atexit
import contextlib
import ctypes
import functools
import weakref
from collections import defaultdict
from ctypes import byref, c_size_t, c_void_p

import ml_dtypes
import numpy as np

CPU, CUDA = 1, 2
NON_BLOCKING = 1
# Where a DLTensor lies in each kind of capsule, and its fields in that.
TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
DEVICE_OFFSET, TYPE_CODE_OFFSET = 8, 20
FLOAT, BFLOAT = 2, 4

bfloat16 = np.dtype(ml_dtypes.bfloat16)
globals().update({np.dtype(code).name: np.dtype(code) for code in "?BHILbhilefdFD"})

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def driver(function, *arguments):
    status = getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments)
    assert status == 0, f"{function} gave {status}"


def current_context():
    driver("cuCtxGetCurrent", byref(context := c_void_p()))
    return context.value


class Gpu:
    def __init__(self, ordinal):
        self.ordinal, self.context = ordinal, c_void_p()
        self.spare, self.blocks, self.streams = defaultdict(list), [], []
        driver("cuInit", 0)
        driver("cuDevicePrimaryCtxRetain", byref(self.context), ordinal)
        self.stream = self.new_stream()
        atexit.register(self.close)

    def call(self, *arguments):
        before = c_void_p(current_context())
        driver("cuCtxSetCurrent", self.context)
        driver(*arguments)
        driver("cuCtxSetCurrent", before)

    def new_stream(self):
        self.streams.append(c_void_p())
        self.call("cuStreamCreate", byref(self.streams[-1]), NON_BLOCKING)
        return self.streams[-1]

    @contextlib.contextmanager
    def on(self, stream):
        before, self.stream = self.stream, stream
        yield
        self.stream = before

    def allocate(self, owner, size):
        spare = self.spare[self.stream.value, size]
        if not spare:
            self.blocks.append(c_void_p())
            self.call("cuMemAlloc_v2", byref(self.blocks[-1]), c_size_t(max(size, 1)))
            spare.append(self.blocks[-1].value)
        weakref.finalize(owner, spare.append, spare[-1])
        return spare.pop()

    def order_before(self, stream):
        self.call("cuEventCreate", byref(event := c_void_p()), 0)
        self.call("cuEventRecord", event, self.stream)
        self.call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        self.call("cuEventDestroy_v2", event)

    def close(self):
        self.call("cuCtxSynchronize")
        for block in self.blocks:
            self.call("cuMemFree_v2", block)
        for stream in self.streams:
            self.call("cuStreamDestroy_v2", stream)
        driver("cuDevicePrimaryCtxRelease_v2", self.ordinal)


gpu = functools.cache(Gpu)


class _Block:
    """GPU memory, which NumPy describes and never touches."""

    def __init__(self, device, size):
        self.__array_interface__ = {
            "data": (device.allocate(self, size), False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }


class _Capsule:
    """Lets a capsule's device and type be changed, so that NumPy can make and take any."""

    def __init__(self, capsule):
        name = _capsule_name(capsule)
        tensor = _capsule_pointer(capsule, name) + TENSOR_OFFSETS[name]
        self.capsule = capsule
        self.device = (ctypes.c_int * 2).from_address(tensor + DEVICE_OFFSET)
        self.code = ctypes.c_uint8.from_address(tensor + TYPE_CODE_OFFSET)

    def __dlpack__(self, **_):
        return self.capsule


class Array:
    def __init__(self, layout, device=None):
        self.layout, self.device = layout, device
        self.shape, self.dtype = layout.shape, layout.dtype

    def __getitem__(self, index):
        return Array(self.layout[index], self.device)

    @property
    def T(self):
        return Array(self.layout.T, self.device)

    def __dlpack_device__(self):
        return (CUDA, self.device.ordinal) if self.device else (CPU, 0)

    def __dlpack__(self, *, stream=None, max_version=None):
        if self.device:
            self.device.order_before(stream or 1)
        else:
            assert stream is None
        is_bfloat = self.dtype == bfloat16
        layout = self.layout.view("f2") if is_bfloat else self.layout
        lent = _Capsule(layout.__dlpack__(max_version=max_version))
        lent.device[:] = self.__dlpack_device__()
        if is_bfloat:
            lent.code.value = BFLOAT
        return lent.capsule

    def get(self):
        if not self.device or not self.layout.size:
            return self.layout.copy()
        start, end = np.lib.array_utils.byte_bounds(self.layout)
        device, host = self.device, np.empty(end - start, "u1")
        ends = c_void_p(host.ctypes.data), c_void_p(start)
        device.call("cuMemcpyDtoHAsync_v2", *ends, c_size_t(host.size), device.stream)
        device.call("cuStreamSynchronize", device.stream)
        offset = self.layout.ctypes.data - start
        return np.ndarray(self.shape, self.dtype, host, offset, self.layout.strides)


def empty(shape, *, dtype, device):
    if not device:
        return Array(np.empty(shape, dtype))
    block = _Block(device, int(np.prod(shape)) * dtype.itemsize)
    return Array(np.asarray(block).view(dtype).reshape(shape), device)


def asarray(values, device=None):
    values = np.array(values, order="C")
    if not device:
        return Array(values)
    array = empty(values.shape, dtype=values.dtype, device=device)
    ends = c_void_p(array.layout.ctypes.data), c_void_p(values.ctypes.data)
    device.call("cuMemcpyHtoDAsync_v2", *ends, c_size_t(values.nbytes), device.stream)
    return array


def from_dlpack(other):
    kind, ordinal = other.__dlpack_device__()
    device = gpu(ordinal) if kind == CUDA else None
    stream = device and (device.stream.value or 1)
    taken = _Capsule(other.__dlpack__(stream=stream, max_version=(1, 0)))
    assert tuple(taken.device) == (kind, ordinal)
    taken.device[:] = CPU, 0
    if taken.code.value != BFLOAT:
        return Array(np.from_dlpack(taken), device)
    taken.code.value = FLOAT
    return Array(np.from_dlpack(taken).view(bfloat16), device)
