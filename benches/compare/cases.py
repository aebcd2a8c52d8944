"""What is timed: generated suites, or the rows of a file."""

import csv
import math
import random
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

Shape = tuple[int, ...]

# Each large operand has about this many elements, far more than any cache holds.
ELEMENTS = 30_000_000


DTYPES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"c{bits}": f"complex{2 * bits}" for bits in (32, 64)},
}
"""NumPy's names for the types. A complex one is named here for the bits of its parts."""


@dataclass(frozen=True)
class View:
    """How an array that is not row-major lies in one that is."""

    order: tuple[int, ...]
    """The axes, outermost in memory first."""
    steps: tuple[int, ...]
    spare: tuple[int, ...]
    """The elements left out at the end of each axis."""

    def __str__(self) -> str:
        def axis(index: int) -> str:
            step, spare = self.steps[index], self.spare[index]
            return f"{index}{f':{step}' if step != 1 else ''}{f'+{spare}' if spare else ''}"

        return f"[{','.join(map(axis, self.order))}]"


@dataclass(frozen=True)
class Einsum:
    name: str
    equation: str
    shapes: list[Shape]
    dtype: str | None = None
    """One of `DTYPES`, in place of the one asked for."""
    views: tuple[View | None, ...] = ()
    """For each input and then the output. With none, all are row-major."""


@dataclass(frozen=True)
class Fused:
    """Assignments that read the same in our syntax and NumPy's. Outputs lie as NumPy's do."""

    name: str
    inputs: str
    assignments: list[tuple[str, str]]
    shapes: list[Shape]
    dtype: str | None = None
    views: tuple[View | None, ...] = ()
    centre: int = 0
    """It is added to the first input, whose floats are otherwise within 1 of zero."""


Case = Einsum | Fused


def with_extents(equation: str, extents: dict[str, int]) -> Einsum:
    terms = equation.split("->")[0].split(",")
    shapes = [tuple(extents[label] for label in term) for term in terms]
    sizes = "x".join(str(extents[label]) for label in sorted(set("".join(terms))))
    return Einsum(f"{equation} {sizes}", equation, shapes)


def ragged(equation: str, size: int, **fixed: int) -> Einsum:
    """Extents within a tenth of `size`, so that few are multiples of anything."""
    generator = random.Random(equation)
    labels = sorted(filter(str.isalpha, set(equation)))
    extents = {label: round(size * generator.uniform(0.9, 1.1)) for label in labels}
    return with_extents(equation, extents | fixed)


def filling(equation: str) -> Einsum:
    return ragged(equation, round(math.pow(ELEMENTS, 1 / equation.index("-"))))


def contractions() -> Iterator[Case]:
    yield ragged("ab,bc->ac", 2000)
    yield ragged("acd,dbc->ab", 230)
    yield ragged("adc,bd->cba", 260)
    yield ragged("aebf,dfce->abcd", 44)
    yield ragged("ea,bcde->bcda", 72)
    yield ragged("aced,eb->dcba", 72, b=19)
    yield ragged("abcde,efbad->cf", 29)
    yield ragged("dega,gfbc->abcdef", 18)
    yield ragged("gdab,efgc->abcdef", 18)
    yield ragged("ab,b->a", 6000)
    yield ragged("ab,bc->ac", 300, a=100_003, c=3)


def small() -> Iterator[Case]:
    for side, count in [(4, 200_000), (3, 300_001), (7, 50_001), (13, 10_001)]:
        yield with_extents("zab,zbc->zac", {"z": count, "a": side, "b": side, "c": side})
    yield with_extents("zba,zcb->zac", {"z": 200_000, "a": 4, "b": 4, "c": 4})
    for side in (4, 13):
        yield with_extents("ab,bc->ac", {"a": side, "b": side, "c": side})


def transposes() -> Iterator[Case]:
    equations = "ab->ba abc->bac abc->acb abc->cba abcd->dbca abcde->cedab abcdef->fedcba"
    yield from map(filling, equations.split())
    yield with_extents("abc->acb", {"a": 37, "b": 270_001, "c": 3})
    yield with_extents("abc->bac", {"a": 2441, "b": 2459, "c": 5})
    qubits = list(string.ascii_lowercase[:24])
    shuffled = random.Random(0).sample(qubits, len(qubits))
    yield Einsum("24 axes of 2", f"{''.join(qubits)}->{''.join(shuffled)}", [(2,) * len(qubits)])


def reductions() -> Iterator[Case]:
    yield from map(filling, ["a->", "ab->a", "ab->b", "abc->b", "abc->ac", "abcd->bd"])
    for short in (3, 7, 21):
        yield with_extents("ab->a", {"a": ELEMENTS // short, "b": short})
        yield with_extents("ab->b", {"a": ELEMENTS // short, "b": short})
    yield with_extents("ab->b", {"a": 5, "b": ELEMENTS // 5 + 1})
    yield with_extents("abc->ac", {"a": 3001, "b": 2003, "c": 5})
    yield with_extents("abc->b", {"a": 3001, "b": 2003, "c": 5})
    yield from map(filling, ["abcde->bd", "abcde->ace", "abcd->db"])


def fused() -> Iterator[Case]:
    programs = {
        "arithmetic": ("abcd", [("y", "(a + b) * c - d")]),
        "gelu": ("x", [("y", "0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))")]),
        "swiglu": ("ab", [("y", "a / (1 + exp(-a)) * b")]),
        "select": ("abc", [("y", "where(a > b, a * c, b - c)")]),
        "adam": (
            "pgmv",
            [
                ("m1", "0.9 * m + 0.1 * g"),
                ("v1", "0.999 * abs(v) + 0.001 * g * g"),
                ("p1", "p - 0.001 * m1 / (sqrt(v1) + 1e-8)"),
            ],
        ),
    }
    for label, length in [("4K", 4096), ("16M", 1 << 24)]:
        for name, (inputs, assignments) in programs.items():
            yield Fused(f"{name} {label}", inputs, assignments, [(length,)] * len(inputs))


def networks() -> Iterator[Case]:
    yield ragged("pa,qb,abcd,rc,sd->pqrs", 45)
    yield ragged("axb,bpqd,xypr,yzqs,dzc->arsc", 300, p=2, q=2, r=2, s=2, x=5, y=5, z=5)
    yield ragged("ab,bc,cd,de,ef,fg,gh,ha->", 400)
    yield ragged("abc,ade,bdf,ceg,fhi,gij,hjk->k", 17)


SUITES: dict[str, Callable[[], Iterator[Case]]] = {
    suite.__name__: suite
    for suite in (contractions, small, transposes, reductions, fused, networks)
}


def read(path: Path) -> Iterator[Case]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        for row in rows:
            try:
                shapes = [
                    () if shape.strip() == "-" else tuple(map(int, shape.split("x")))
                    for shape in row["shapes"].split(",")
                ]
                yield Einsum(row.get("name") or row["equation"], row["equation"], shapes)
            except (KeyError, ValueError, AttributeError) as error:
                expected = "tab-separated columns 'equation' and 'shapes', such as 2x3,3x4"
                raise ValueError(f"{path}, line {rows.line_num}: expected {expected}") from error


def load(suite: str) -> Iterator[Case]:
    return SUITES[suite]() if suite in SUITES else read(Path(suite))
