"""Each peer's way to compute a case, into memory that is already allocated where it allows that."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numexpr
import numpy as np
import opt_einsum
import pytblis

from .arrays import Array
from .cases import Einsum, Fused
from .native import Plan, Planner, Refused


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[int], tuple[float, list[Array] | None]]
    """Runs so many times, and gives the seconds and the results."""
    is_rival: bool = True
    """A ceiling, which only moves as many bytes, is no rival. Nor is our own untuned plan."""


def python(name: str, work: Callable[[], list[Array] | None], is_rival: bool = True) -> Contender:
    def run(runs: int) -> tuple[float, list[Array] | None]:
        start, results = time.perf_counter(), None
        for _ in range(runs):
            results = work()
        return time.perf_counter() - start, results

    return Contender(name, run, is_rival)


def native(name: str, plan: Plan, inputs: list[Array], outputs: list[Array]) -> Contender:
    return Contender(name, lambda runs: (plan.time(inputs, outputs, runs), outputs))


def for_einsum(
    case: Einsum, inputs: list[Array], out: Array, order: list[tuple[int, int]], planner: Planner
) -> list[Contender]:
    equation = case.equation
    if len(inputs) > 2:
        expression = opt_einsum.contract_expression(equation, *case.shapes, optimize=order)
        return [python("opt_einsum", lambda: [expression(*inputs)])]

    def crate(name: str) -> list[Contender]:
        try:
            return [native(name, planner.plan(name, case, out.dtype.name), inputs, [out])]
        except Refused as refusal:
            print(f"{case.name}: {name} is left out: {refusal}", file=sys.stderr)
            return []

    numpy = python("numpy", lambda: [np.einsum(equation, *inputs, out=out, optimize=True)])
    if case.dtype:
        return [numpy, *numpy_otherwise(equation, inputs, out)]
    if len(inputs) == 2:
        return [numpy, *for_product(equation, inputs, out), *crate("tensorcontract")]
    [array] = inputs
    if out.size == array.size:
        copy = python("memcpy", lambda: np.copyto(out.reshape(-1), array.reshape(-1)), False)
        return [numpy, *crate("strided-perm"), copy]
    return [numpy, *for_sum(equation, array, out)]


def numpy_otherwise(equation: str, inputs: list[Array], out: Array) -> list[Contender]:
    """NumPy's other ways, each of which is its fastest for some shapes."""
    others = [python("numpy.loops", lambda: [np.einsum(equation, *inputs, out=out)])]
    if len(inputs) == 1 and out.size < inputs[0].size:
        others += [other for other in for_sum(equation, inputs[0], out) if other.is_rival]
    return others


def for_product(equation: str, inputs: list[Array], out: Array) -> list[Contender]:
    def tblis() -> list[Array]:
        pytblis.contract(equation, *inputs, out=out)
        return [out]

    contenders = [python("pytblis", tblis)]
    if equation in ("ab,bc->ac", "zab,zbc->zac"):
        a, b = inputs
        contenders.append(python("numpy.matmul", lambda: [np.matmul(a, b, out=out)]))
    return contenders


def for_sum(equation: str, array: Array, out: Array) -> list[Contender]:
    def read() -> None:
        array.view(np.uint64 if array.itemsize == 8 else np.uint32).max()

    contenders = [python("read", read, False)]
    labels, _, kept = equation.partition("->")
    if "->" in equation and kept == "".join(label for label in labels if label in kept):
        axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
        contenders.append(python("numpy.sum", lambda: [array.sum(axes, out.dtype, out)]))
    return contenders


def numpy_program(case: Fused, arrays: list[Array]) -> Callable[[], list[Array]]:
    inputs = dict(zip(case.inputs, arrays, strict=True))
    functions = dict(vars(np))
    compiled = [(name, compile(text, name, "eval")) for name, text in case.assignments]

    def run() -> list[Array]:
        values = dict(inputs)
        for name, code in compiled:
            values[name] = eval(code, functions, values)
        return [values[name] for name, _ in compiled]

    return run


def for_fused(case: Fused, arrays: list[Array], outputs: list[Array]) -> list[Contender]:
    numpy = python("numpy", numpy_program(case, arrays))
    if case.dtype:
        return [numpy]
    inputs = dict(zip(case.inputs, arrays, strict=True))
    values = inputs | {name: out for (name, _), out in zip(case.assignments, outputs, strict=True)}
    kernels = []
    for name, text in case.assignments:
        names, _ = numexpr.necompiler.getExprNames(text, {})
        signature = [(used, numexpr.necompiler.getType(values[used])) for used in names]
        kernels.append((numexpr.NumExpr(text, signature), [values[used] for used in names], name))

    def with_numexpr() -> list[Array]:
        for kernel, arguments, name in kernels:
            kernel(*arguments, out=values[name], casting="same_kind", order="K", ex_uses_vml=False)
        return outputs

    return [numpy, python("numexpr", with_numexpr)]
