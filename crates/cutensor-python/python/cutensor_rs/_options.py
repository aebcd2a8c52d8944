"""The types of keyword arguments. `einsum` documents their meaning."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class ProgramOptions(TypedDict, total=False):
    order: Literal["C", "F", "A", "K"] | None
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] | None
    memory_cap: float | str | None
    tune: bool | float | None
    tuning_file: str | PathLike[str] | None


class EinsumOptions(ProgramOptions, total=False):
    out: Any
    dtype: Any
    optimize: bool | str | Sequence[Any] | None
    alpha: complex | None
    beta: complex | None
    compute: str | None
