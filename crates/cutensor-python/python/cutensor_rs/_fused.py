"""Element-wise programs that run as one pass over memory."""

import functools
import re
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ._native import Plan, Source, free_names
from ._options import ProgramOptions

_BLANKS = re.compile(r"(?:[\s;\ufeff]|#[^\r\n]*)*")
_ASSIGNMENT = re.compile(r"\w+\s*(\*\*|//|<<|>>|[-+*/%&|^])?=(?!=)")


class Program:
    """An expression, or assignments, in Python's syntax with NumPy's functions.

    `Program("y = a * b + c; z = tanh(y)", outputs=["y", "z"])` is called with its inputs, by
    position or by name, and perhaps `out`. It returns an array, or a tuple if there are several
    outputs. It is planned once for each set of layouts and types.

    Parameters
    ----------
    inputs : names, optional
        The default is those that the text reads, in order, except `pi`, `e`, `inf` and `nan`.
    outputs : names, optional
        The default is the assigned names that nothing reads.
    order, casting, memory_cap, tune, tuning_file
        As for `einsum`. `casting` is for `out`, and is "same_kind" unless given.
    """

    def __init__(
        self,
        text: str,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] = (),
        **options: Unpack[ProgramOptions],
    ) -> None:
        if "out" in options:
            raise TypeError("a program takes `out` when it is called")
        program, names = _read(text)
        if inputs is None:
            inputs = [name for name, is_constant in names if not is_constant]
        self.inputs = _names(inputs)
        self._source = Source(program, self.inputs, _names(outputs))
        self._options = options

    def __call__(self, /, *operands: Any, out: Any = None, **named: Any) -> Any:
        """Run the program. `out` is an array, or one for each output. It may overlap the inputs."""
        return self._source.run(self._bind(operands, named), {"out": out, **self._options})

    def plan(self, /, *operands: Any, out: Any = None, **named: Any) -> Plan:
        """Plan a call with these arguments. The `Plan` takes them in the order of `inputs`."""
        return self._source.plan(self._bind(operands, named), {"out": out, **self._options})

    def _bind(self, operands: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = self.inputs[len(operands) :]
        if len(operands) > len(self.inputs) or named.keys() != set(rest):
            raise TypeError(
                f"the program takes {list(self.inputs)}, "
                f"but got {len(operands)} by position and {list(named)} by name"
            )
        return [*operands, *(named[name] for name in rest)]


def evaluate(
    text: str,
    local_dict: Mapping[str, Any] | None = None,
    global_dict: Mapping[str, Any] | None = None,
    out: Any = None,
    *,
    outputs: Sequence[str] = (),
    **options: Unpack[ProgramOptions],
) -> Any:
    """Run a `Program` on the caller's variables, as `numexpr.evaluate` does.

    Names are looked up in `local_dict` and then `global_dict`, which are the caller's own unless
    given. Assignments change no variable. A Python float takes the type of the arrays that it meets,
    as in NumPy, and may change between calls. Each value of a Python int gets a plan of its own.
    """
    caller = sys._getframe(1)
    scope: Mapping[str, Any] = ChainMap(
        caller.f_locals if local_dict is None else local_dict,  # type: ignore[arg-type]
        caller.f_globals if global_dict is None else global_dict,  # type: ignore[arg-type]
    )
    program, names = _read(text)
    # The parser reports a name that is missing, at its place.
    found = {name: scope[name] for name, _ in names if name in scope}
    source = Source(program, list(found), _names(outputs))
    return source.run(list(found.values()), {"out": out, **options})


@functools.lru_cache(maxsize=256)
def _read(text: str) -> tuple[str, list[tuple[str, bool]]]:
    """The text as assignments, and its free names."""
    if not isinstance(text, str):
        raise TypeError(f"a program is a str, not {type(text).__name__}")
    first = _BLANKS.sub("", text, count=1)
    if not _ASSIGNMENT.match(first):
        text = "result = " + first
    return text, free_names(text)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
