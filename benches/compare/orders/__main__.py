"""The command line of `cargo xtask compare orders`."""

import argparse
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import peer
from .networks import Network, chain, circuit, ring, spell

# Rows, columns and depth.
CIRCUITS = [
    (3, 10, 10),
    (3, 10, 16),
    (5, 6, 10),
    (6, 5, 10),
    (5, 6, 16),
    (4, 8, 10),
    (4, 8, 14),
    (5, 7, 11),
    (6, 6, 12),
    (6, 7, 14),
    (6, 8, 16),
    (7, 7, 10),
    (6, 9, 12),
    (6, 9, 16),
]
SEEDS = [1, 2]
LENGTHS = [100, 1500, 5000]
SIDE = 64
EFFORTS = ["low", "default", "high"]

# Operands are f32, and the workspace of a CPU has this much more, so that it can be aligned.
ELEMENT_BYTES = 4
ALIGNMENT = 256


@dataclass(frozen=True)
class Cost:
    flops: float
    seconds: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask compare orders")
    parser.add_argument("--only", choices=["orders", "caps", "chains"], action="append")
    parser.add_argument("--seconds", type=float, default=30, help="cotengra's time for a circuit")
    parser.add_argument("--command", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, required=True, help="where its plans and the tables go")
    return parser.parse_args()


def plan(arguments: argparse.Namespace, network: Network, *flags: str) -> Cost:
    command = [str(arguments.command), "einsum", network.equation(), "--shapes", network.shapes()]
    command += ["--device", "cpu", "--threads", "1", "--explain", "--json", *flags]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(f"{network.name}: {run.stderr}")
    report = json.loads(run.stdout)
    return Cost(report["flops"], report["plan_seconds"])


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(*cells: str) -> str:
    return f"\n{row(*cells)}\n{'|---' * len(cells)}|"


def circuits(arguments: argparse.Namespace) -> Iterator[tuple[Network, list[peer.Plan]]]:
    for network in (circuit(*size) for size in CIRCUITS):
        yield network, peer.plans(network, arguments.seconds, arguments.out / "cotengra")


def orders(arguments: argparse.Namespace) -> Iterator[str]:
    yield header(
        "Circuit", "Operations", "Over cotengra's", "Spread of writings", "Of seeds", "Seconds"
    )
    for network, (theirs, *_) in circuits(arguments):
        writings = [network, network.backwards(), network.shuffled(0)]
        by_writing = [plan(arguments, it) for it in writings]
        by_seed = by_writing[:1] + [plan(arguments, network, "--seed", str(it)) for it in SEEDS]
        worst = max(it.flops for it in by_writing)
        spreads = ([it.flops for it in costs] for costs in (by_writing, by_seed))
        yield row(
            network.name,
            f"{worst:.2e}",
            f"{worst / theirs.flops:.3f}",
            *(f"{max(flops) / min(flops):.2f}" for flops in spreads),
            f"{min(it.seconds for it in by_writing):.2f}",
        )


def caps(arguments: argparse.Namespace) -> Iterator[str]:
    ratios = ["Over cotengra's", "In its order", "With its slices too"]
    yield header("Circuit", "Cap, bytes", "Operations", *ratios, "Seconds")
    for network, (_, *sliced) in circuits(arguments):
        for theirs in sliced:
            cap = ELEMENT_BYTES * theirs.peak_elements
            capped, ordered = ["--memory-cap", str(cap)], ["--order", json.dumps(theirs.order)]
            variants = [capped, capped + ordered, [*ordered, "--slice", spell(theirs.sliced)]]
            costs = [plan(arguments, network, *flags) for flags in variants]
            yield row(
                network.name,
                f"{cap:.1e}",
                f"{costs[0].flops:.2e}",
                *(f"{it.flops / theirs.flops:.3g}" for it in costs),
                f"{costs[0].seconds:.2f}",
            )


def chains(arguments: argparse.Namespace) -> Iterator[str]:
    yield header("Shuffled, over left to right", *(f"Effort {it}, seconds" for it in EFFORTS))
    cap = 2 * SIDE**2 * ELEMENT_BYTES + ALIGNMENT
    for network in (make(length, SIDE) for make in (chain, ring) for length in LENGTHS):
        # The last step of a ring is a trace.
        steps = len(network.factors) - 1
        left_to_right = 2 * SIDE**2 * (steps * SIDE if network.output else (steps - 1) * SIDE + 1)
        flags = ["--memory-cap", str(cap), "--effort"]
        costs = (plan(arguments, network.shuffled(0), *flags, effort) for effort in EFFORTS)
        yield row(
            network.name, *(f"{it.flops / left_to_right:.2f}, {it.seconds:.2f}" for it in costs)
        )


def main() -> None:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    parts = {"orders": orders, "caps": caps, "chains": chains}
    with (arguments.out / "orders.md").open("w") as tables:
        for line in (line for name in arguments.only or parts for line in parts[name](arguments)):
            print(line, flush=True)
            print(line, file=tables)


if __name__ == "__main__":
    main()
