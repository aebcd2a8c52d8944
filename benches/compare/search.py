"""Draws cases at random, to find those in which we are far slower than NumPy."""

import math
import random
import string
from collections.abc import Iterator
from dataclasses import replace

from .cases import DTYPES, Case, Einsum, Fused, Shape, View, with_extents

SMALL_EXTENTS = [2, 2, 3, 3, 3, 4, 5, 6, 7, 8, 9, 11, 13, 16, 17, 24, 31, 33]
# The elements of a case's largest tensor are between these, evenly on a logarithmic scale.
ELEMENTS = (2e3, 3e6)
# NumPy takes seconds for more products than this in the types that BLAS lacks.
MOST_PRODUCTS = 6e7
# The common types are drawn more often than the rest.
TYPES = [*DTYPES, *["f32", "f64"] * 4, "c32", "c64", "i32", "i64"]

RING = ["a + b", "a * b + c", "(a - b) * (a + c)", "a * a - b", "-a", "a * 3 + 1"]
ORDERED = ["maximum(a, b)", "where(a > b, a, c)", "a < b", "abs(a - b)", "minimum(a * b, c)"]
INEXACT = ["a / (b + 3)", "exp(a) * b", "sqrt(abs(a)) + b"]
PROGRAMS = {
    "b": ["a & b", "(a | b) & ~c", "a ^ b", "where(a, b, c)"],
    "i": [*RING, *ORDERED, "a // 7", "a & b | c", "a << 2"],
    "f": [*RING, *ORDERED, *INEXACT, "tanh(a * b) + c"],
    "c": [*RING, *INEXACT, "conj(a) * b"],
}


def draw(seed: int, count: int) -> Iterator[Case]:
    """Each case has a seed of its own, which its name starts with."""
    for index in range(count):
        generator = random.Random(f"{seed}/{index}")
        kind = generator.choice([contraction, contraction, reduction, permutation, program])
        dtype = generator.choice(TYPES)
        case = kind(generator, dtype)
        ranks = [len(shape) for shape in case.shapes]
        if isinstance(case, Einsum):
            ranks.append(len(case.equation.partition("->")[2]))
        # Outputs are views less often than inputs.
        chances = [0.4] * len(case.shapes) + [0.15]
        views = tuple(
            view(generator, rank) if generator.random() < chance else None
            for rank, chance in zip(ranks, chances, strict=False)
        )
        layouts = " ".join(str(it or "-") for it in views) if any(views) else ""
        name = f"{seed}/{index} {dtype} {case.name} {layouts}".strip()
        yield replace(case, name=name, dtype=dtype, views=views)


def view(generator: random.Random, rank: int) -> View | None:
    """One or two of: transposed, strided, reversed, and part of a wider array."""
    if rank == 0:
        return None
    order, steps, spare = list(range(rank)), [1] * rank, [0] * rank
    for _ in range(generator.choice([1, 1, 2])):
        axis = generator.choice([generator.randrange(rank), rank - 1])
        match generator.choice(["transposed", "transposed", "strided", "reversed", "part"]):
            case "transposed":
                generator.shuffle(order)
            case "strided":
                steps[axis] *= generator.choice([2, 2, 3])
            case "reversed":
                steps[axis] *= -1
            case _:
                spare[axis] = generator.randint(1, 5)
    return View(tuple(order), tuple(steps), tuple(spare))


def extents(generator: random.Random, terms: list[str]) -> dict[str, int]:
    """Small extents, of which one or more grow until the largest of `terms` has its size."""
    labels = sorted(set("".join(terms)))
    elements = math.exp(generator.uniform(*map(math.log, ELEMENTS)))
    sizes = {label: generator.choice(SMALL_EXTENTS) for label in labels}
    growing = generator.sample(labels, min(len(labels), generator.choice([1, 1, 2, 3])))
    while math.prod(sizes.values()) < MOST_PRODUCTS and all(
        math.prod(sizes[label] for label in term) < elements for term in terms
    ):
        label = generator.choice(growing)
        sizes[label] += 1 + generator.randrange(sizes[label] // 4 + 1)
    return sizes


def shuffled(generator: random.Random, *groups: str) -> str:
    """The groups' labels, in any order or in the one given."""
    labels = "".join(groups)
    return "".join(generator.sample(labels, len(labels))) if generator.random() < 0.5 else labels


def contraction(generator: random.Random, _dtype: str) -> Case:
    letters = iter(string.ascii_lowercase)
    batch, rows, columns, depth = (
        "".join(next(letters) for _ in range(generator.choice(counts)))
        for counts in ([0, 0, 1, 1], [0, 1, 1, 1, 2], [0, 0, 1, 1, 2], [0, 1, 1, 1, 1, 1, 2])
    )
    if not (batch + depth or rows and columns):
        depth = next(letters)
    terms = [
        shuffled(generator, *groups)
        for groups in [(batch, rows, depth), (batch, depth, columns), (batch, rows, columns)]
    ]
    return with_extents("{},{}->{}".format(*terms), extents(generator, terms))


def reduction(generator: random.Random, _dtype: str) -> Case:
    labels = string.ascii_lowercase[: generator.randint(1, 4)]
    kept = sorted(generator.sample(labels, generator.randrange(len(labels))))
    return with_extents(f"{labels}->{shuffled(generator, *kept)}", extents(generator, [labels]))


def permutation(generator: random.Random, _dtype: str) -> Case:
    labels = string.ascii_lowercase[: generator.randint(2, 5)]
    permuted = "".join(generator.sample(labels, len(labels)))
    return with_extents(f"{labels}->{permuted}", extents(generator, [labels]))


def program(generator: random.Random, dtype: str) -> Case:
    text = generator.choice(PROGRAMS[dtype[0].replace("u", "i")])
    names = "".join(name for name in "abc" if name in compile(text, "y", "eval").co_names)
    labels = string.ascii_lowercase[: generator.randint(1, 4)]
    whole = tuple(extents(generator, [labels]).values())

    def broadcast() -> Shape:
        return tuple(extent if generator.random() < 0.5 else 1 for extent in whole)

    shapes = [whole, *(whole if generator.random() < 0.6 else broadcast() for _ in names[1:])]
    sizes = ",".join("x".join(map(str, shape)) for shape in shapes)
    return Fused(f"{text} {sizes}", names, [("y", text)], shapes)
