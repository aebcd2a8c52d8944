"""Efficiency on many ranks, from the operations and bytes that the plans count. Nothing runs."""

import argparse
import json
import math
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..orders.__main__ import header, row
from ..orders.networks import circuit

RANKS = [8, 64, 1024]
CAP = "32GiB"

# The assumed machine: round figures for one GPU of a cluster, and its link.
FLOP_PER_SECOND = 30e12
MEMORY_BYTES_PER_SECOND = 2e12
LAUNCH_SECONDS = 5e-6
LINK_BYTES_PER_SECOND = 20e9
MESSAGE_SECONDS = 2e-6

# In one execution, the root exchanges about this many messages with each other rank.
MESSAGES_PER_RANK = 10


@dataclass(frozen=True)
class Problem:
    name: str
    equation: str
    shapes: str
    dtype: str
    element_bytes: int
    output: dict[str, int]


def problems() -> list[Problem]:
    network = circuit(6, 9, 16)
    occupied, virtual = 100, 1000
    amplitudes = f"{virtual}x{virtual}x{occupied}x{occupied}"
    return [
        Problem(f"Circuit, {network.name}", network.equation(), network.shapes(), "c32", 8, {}),
        Problem(
            f"CCSD ladder, {occupied} occupied and {virtual} virtual",
            "abcd,cdij->abij",
            f"{'x'.join([str(virtual)] * 4)},{amplitudes}",
            "f64",
            8,
            {"a": virtual, "b": virtual, "i": occupied, "j": occupied},
        ),
    ]


def plan(arguments: argparse.Namespace, problem: Problem, ranks: int) -> Any:
    command = [str(arguments.command), "einsum", problem.equation, "--shapes", problem.shapes]
    command += ["--dtype", problem.dtype, "--device", "cpu", "--threads", "1", "--memory-cap", CAP]
    command += ["--ranks", str(ranks), "--explain", "--json"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(f"{problem.name}: {run.stderr}")
    return json.loads(run.stdout)


def seconds(problem: Problem, report: Any, ranks: int) -> float:
    """Of the busiest rank, whose operands are in place and whose result stays where it is."""
    slices, total = report["slices"], 0.0
    for step in report["steps"]:
        roofline = max(step["flops"] / FLOP_PER_SECOND, step["bytes"] / MEMORY_BYTES_PER_SECOND)
        share = math.ceil(slices / ranks) / slices if step["label"] == "in each slice" else 1
        total += share * (roofline + LAUNCH_SECONDS * step["runs"])
    lengths = problem.output | dict(report["sliced_labels"])
    cells = math.prod(math.ceil(extent / lengths[it]) for it, extent in problem.output.items())
    if slices > cells and cells % ranks != 0:
        # A shared cell is sent to be added, and comes back.
        cell_bytes = problem.element_bytes * math.prod(lengths[it] for it in problem.output)
        total += 2 * cell_bytes / LINK_BYTES_PER_SECOND
    return total + MESSAGES_PER_RANK * (ranks - 1) * MESSAGE_SECONDS


def table(arguments: argparse.Namespace) -> Iterator[str]:
    yield header("Predicted", "Operations", *(f"{it} ranks" for it in RANKS))
    for problem in problems():
        alone = plan(arguments, problem, 1)
        cells = []
        for ranks in RANKS:
            report = plan(arguments, problem, ranks)
            efficiency = seconds(problem, alone, 1) / (ranks * seconds(problem, report, ranks))
            cells.append(f"{efficiency:.0%} in {report['slices']} slices")
        yield row(problem.name, f"{alone['flops']:.1e}", *cells)
