"""Has every contender take turns at each case, on the same arrays."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cutensor_rs
import numpy as np

from . import arrays, peers
from .arrays import Array
from .cases import DTYPES, Case, Einsum
from .native import Planner, Refused
from .peers import Contender

# Cases beyond these are left out: peers hold several copies, and every contender has to finish.
MAX_BYTES = 3 << 30
MAX_FLOPS = 2e12
# A contender takes turns until it has had this many seconds or this many turns.
SECONDS = 0.4
TURNS = 40
# A drawn case ends after so few turns if we are this many times as fast as everyone by then.
LEAST_TURNS = 2
CLEAR_LEAD = 1.5
# Shorter work is run several times in a turn, so that the clock's cost does not count.
LEAST_TURN_SECONDS = 2e-4


@dataclass(frozen=True)
class Result:
    name: str
    seconds: float
    workspace_bytes: int
    rivals: dict[str, float]
    ceilings: dict[str, float]


@dataclass(frozen=True)
class Bench:
    planner: Planner
    dtype: str
    offset: int
    without: list[str]
    tuning_seconds: float

    def run(self, cases: list[Case]) -> Iterator[Result]:
        for case in cases:
            try:
                yield self.measure(case)
            except Refused as refusal:
                print(f"{case.name}: left out: {refusal}", file=sys.stderr)

    def measure(self, case: Case) -> Result:
        inputs, outputs = self.operands(case)
        plan, ours = self.ours("cutensor", case, inputs, outputs, self.tuning_seconds)
        if isinstance(case, Einsum):
            others = peers.for_einsum(case, inputs, outputs[0], plan.path, self.planner)
        else:
            others = peers.for_fused(case, inputs, outputs)
        others = [other for other in others if other.name not in self.without]
        if self.tuning_seconds:
            _, default = self.ours("untuned", case, inputs, outputs, 0)
            others.append(replace(default, is_rival=False))

        first_times, expected = [], None
        for contender in [ours, *others]:
            # Nobody pays for first touching the pages, or passes on another's result.
            for output in outputs:
                output.fill(np.nan if output.dtype.kind in "fc" else 1)
            seconds, results = contender.run(1)
            first_times.append(seconds)
            expected = expected or [result.copy() for result in results or []]
            if results and contender is not ours:
                for own, theirs in zip(expected, results, strict=True):
                    if difference := arrays.disagreement(own, np.asarray(theirs)):
                        sys.exit(f"error: {case.name}: {contender.name} {difference}")

        seconds, *times = best_times([ours, *others], first_times, bool(case.dtype))
        result = Result(case.name, seconds, plan.workspace_bytes, {}, {})
        for other, time in zip(others, times, strict=True):
            (result.rivals if other.is_rival else result.ceilings)[other.name] = time
        ratios = [
            f"{other.name} {time / seconds:.2f}" for other, time in zip(others, times, strict=True)
        ]
        why = [step["why"] for step in plan.steps[:1]]
        print(case.name, f"{seconds * 1e3:.4g} ms", *ratios, *why, sep=" | ", file=sys.stderr)
        return result

    def ours(
        self, name: str, case: Case, inputs: list[Array], outputs: list[Array], tune: float
    ) -> tuple[cutensor_rs.Plan, Contender]:
        out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        if isinstance(case, Einsum):
            plan = cutensor_rs.plan(case.equation, *inputs, out=out, tune=tune)
        else:
            text = "; ".join(f"{name} = {text}" for name, text in case.assignments)
            names = [name for name, _ in case.assignments]
            program = cutensor_rs.Program(text, list(case.inputs), names, tune=tune)
            plan = program.plan(*inputs, out=out)

        def run() -> list[Array]:
            plan(*inputs, out=out)
            return outputs

        return plan, peers.python(name, run)

    def operands(self, case: Case) -> tuple[list[Array], list[Array]]:
        dtype = case.dtype or self.dtype
        if sum(map(math.prod, case.shapes)) * np.dtype(DTYPES[dtype]).itemsize > MAX_BYTES:
            raise Refused("it is too large")
        inputs = arrays.random_inputs(case.shapes, dtype, self.offset, case.views)
        if not isinstance(case, Einsum):
            if case.centre:
                inputs[0] += case.centre
            results = peers.numpy_program(case, inputs)()
            return inputs, [arrays.allocate_like(result, self.offset) for result in results]
        try:
            plan = cutensor_rs.plan(case.equation, *inputs)
        except (ValueError, MemoryError) as error:
            raise Refused(error) from error
        if plan.flops > MAX_FLOPS or any(step["bytes"] > MAX_BYTES for step in plan.steps):
            raise Refused("it is too large")
        [(shape, _)], view = plan.results, case.views[-1] if case.views else None
        return inputs, [arrays.allocate(shape, inputs[0].dtype, self.offset, view)]


def best_times(
    contenders: list[Contender], first_times: list[float], is_screening: bool
) -> list[float]:
    """The least seconds for one run. Turns alternate, so a slow spell of the machine hits all."""
    best, spent = list(first_times), list(first_times)
    for turn in range(TURNS):
        if turn >= LEAST_TURNS and min(best[1:], default=0) > CLEAR_LEAD * best[0] and is_screening:
            break
        for index, contender in enumerate(contenders):
            is_close = turn == 0 and best[index] < min(2 * min(best), 5 * SECONDS)
            if spent[index] < SECONDS or is_close:
                runs = math.ceil(LEAST_TURN_SECONDS / best[index])
                seconds, _ = contender.run(runs)
                spent[index] += seconds
                best[index] = min(best[index], seconds / runs)
    return best
