"""Networks to plan: random circuits on a grid, and products of many matrices."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import product

Site = tuple[int, int]

# Each layer's couplers: the step from one qubit to the other, and the colour of the first on a
# chessboard. These are the patterns A, B, C, D, C, D, A, B of the Sycamore experiment.
RIGHT, DOWN = (0, 1), (1, 0)
CYCLE = [(RIGHT, 0), (RIGHT, 1), (DOWN, 0), (DOWN, 1), (DOWN, 0), (DOWN, 1), (RIGHT, 0), (RIGHT, 1)]

# The command takes any letter as a label, and this block of Unicode has 20,000 in a row.
FIRST_LETTER = 0x4E00


@dataclass(frozen=True)
class Network:
    """Factors as lists of labels, which all have one extent."""

    name: str
    factors: list[list[int]]
    output: list[int]
    extent: int

    def labels(self) -> list[int]:
        return sorted({label for factor in self.factors for label in factor})

    def equation(self) -> str:
        return f"{','.join(map(spell, self.factors))}->{spell(self.output)}"

    def shapes(self) -> str:
        return ",".join("x".join(str(self.extent) for _ in it) or "-" for it in self.factors)

    def backwards(self) -> "Network":
        return Network(self.name, self.factors[::-1], self.output, self.extent)

    def shuffled(self, seed: int) -> "Network":
        """The same network, with other names for its labels and another order of its factors."""
        generator, labels = random.Random(seed), self.labels()
        names = dict(zip(labels, generator.sample(labels, len(labels)), strict=True))
        factors = [[names[label] for label in factor] for factor in self.factors]
        generator.shuffle(factors)
        return Network(self.name, factors, [names[label] for label in self.output], self.extent)


def spell(labels: list[int]) -> str:
    return "".join(chr(FIRST_LETTER + label) for label in labels)


def circuit(rows: int, columns: int, depth: int) -> Network:
    """One amplitude. The first and last states, and gates on one qubit, are part of their neighbours."""
    sites = list(product(range(rows), range(columns)))
    gates_so_far = Counter[Site]()
    # A stretch of wire is known by its qubit and by the number of gates before it.
    gates: list[list[tuple[Site, int]]] = []
    for layer in range(depth):
        (down, right), colour = CYCLE[layer % len(CYCLE)]
        for row, column in sites:
            pair = [(row, column), (row + down, column + right)]
            if (row + column) % 2 == colour and pair[1] in sites:
                gates.append([(it, gates_so_far[it] + after) for after in (1, 0) for it in pair])
                gates_so_far.update(pair)
    labels: dict[tuple[Site, int], int] = {}
    factors = [
        [labels.setdefault(it, len(labels)) for it in gate if 0 < it[1] < gates_so_far[it[0]]]
        for gate in gates
    ]
    return Network(f"{rows}x{columns}, depth {depth}", factors, [], 2)


def chain(length: int, side: int) -> Network:
    factors = [[index, index + 1] for index in range(length)]
    return Network(f"chain of {length}", factors, [0, length], side)


def ring(length: int, side: int) -> Network:
    factors = [[index, (index + 1) % length] for index in range(length)]
    return Network(f"ring of {length}", factors, [], side)
