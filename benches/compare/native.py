"""The contenders that are written in Rust, called in the library that `benches/contenders` builds."""

import ctypes
import json
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .arrays import Array
from .cases import Case, Einsum

Reply = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


class Refused(Exception):
    """A contender cannot compute a case."""


def ask(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """The function's result and its reply."""
    replies: list[bytes] = []
    result = function(*arguments, Reply(lambda *text: replies.append(ctypes.string_at(*text))))
    reply = json.loads(replies[0])
    if "error" in reply:
        raise Refused(reply["error"])
    return result, reply


@dataclass
class Plan:
    library: ctypes.CDLL
    handle: ctypes.c_void_p
    description: Any

    def time(self, inputs: list[Array], outputs: list[Array], runs: int) -> float:
        if self.description:
            inputs, outputs = [], []
        words = [word for array in inputs + outputs for word in (array.ctypes.data, array.size)]
        arrays = (ctypes.c_size_t * len(words))(*words)
        counts = map(ctypes.c_size_t, (len(inputs), len(outputs), runs))
        return float(ask(self.library.measure, self.handle, arrays, *counts)[1]["seconds"])


class Planner:
    def __init__(self, path: Path, threads: int) -> None:
        self.library = ctypes.CDLL(str(path))
        self.library.plan.restype = ctypes.c_void_p
        self.threads = threads

    def plan(
        self, contender: str, case: Case, arrays: list[Array], tuning_seconds: float = 0
    ) -> Plan:
        """Plans for `arrays`: the inputs and then the outputs."""
        request: dict[str, Any] = {"contender": contender, "shapes": case.shapes}
        request |= {"dtype": arrays[0].dtype.name, "threads": self.threads}
        request["tuning_seconds"] = tuning_seconds
        request["arrays"] = [
            (it.ctypes.data, it.dtype.name, it.shape, [step // it.itemsize for step in it.strides])
            for it in arrays
        ]
        if isinstance(case, Einsum):
            request |= {"source": case.equation, "input_names": [], "output_names": []}
        else:
            request |= {
                "source": "; ".join(f"{name} = {text}" for name, text in case.assignments),
                "input_names": list(case.inputs),
                "output_names": [name for name, _ in case.assignments],
            }
        address, description = ask(self.library.plan, json.dumps(request).encode())
        plan = Plan(self.library, ctypes.c_void_p(address), description)
        weakref.finalize(plan, self.library.release, plan.handle)
        return plan
