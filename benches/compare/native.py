"""The peers that are written in Rust, called in the library that `benches/contenders` builds."""

import ctypes
import json
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .arrays import Array
from .cases import Einsum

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

    def time(self, inputs: list[Array], outputs: list[Array], runs: int) -> float:
        words = [word for array in inputs + outputs for word in (array.ctypes.data, array.size)]
        arrays = (ctypes.c_size_t * len(words))(*words)
        counts = map(ctypes.c_size_t, (len(inputs), len(outputs), runs))
        return float(ask(self.library.measure, self.handle, arrays, *counts)[1]["seconds"])


class Planner:
    def __init__(self, path: Path, threads: int) -> None:
        self.library = ctypes.CDLL(str(path))
        self.library.plan.restype = ctypes.c_void_p
        self.threads = threads

    def plan(self, contender: str, case: Einsum, dtype: str) -> Plan:
        request: dict[str, Any] = {"contender": contender, "dtype": dtype, "threads": self.threads}
        request |= {"equation": case.equation, "shapes": case.shapes}
        address, _ = ask(self.library.plan, json.dumps(request).encode())
        plan = Plan(self.library, ctypes.c_void_p(address))
        weakref.finalize(plan, self.library.release, plan.handle)
        return plan
