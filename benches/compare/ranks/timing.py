"""One amplitude of a circuit on one and two ranks of one thread, beside cotengra's."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..orders import peer
from ..orders.__main__ import header, row
from ..orders.networks import FIRST_LETTER, Network, circuit

LAUNCHER = [str(Path(sys.prefix) / "bin/mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1"]
LAUNCHER += ["-localhost", "127.0.0.1"]
ENVIRONMENT = {
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "OPENBLAS_NUM_THREADS": "1",
    "VIRTUAL_ENV": sys.prefix,
}

# Of single precision, through some hundred steps in different orders.
TOLERANCE = 1e-3


def launch(ranks: int, command: list[str], folder: Path) -> Any:
    command = [*LAUNCHER, "-n", str(ranks), *command]
    environment = os.environ | ENVIRONMENT
    run = subprocess.run(
        command, capture_output=True, text=True, cwd=folder, env=environment, check=False
    )
    if run.returncode != 0:
        raise SystemExit(run.stderr)
    return json.loads(run.stdout)


def save_gates(network: Network, folder: Path) -> list[str]:
    """Random entries, scaled so that the amplitude is near 1."""
    generator, names = np.random.default_rng(0), []
    for index, factor in enumerate(network.factors):
        real, imaginary = generator.standard_normal((2, *[2] * len(factor)))
        gate = (real + 1j * imaginary) / 2 ** (0.5 + len(factor) / 4)
        names.append(f"{index}.npy")
        np.save(folder / names[-1], gate.astype(np.complex64))
    return names


def table(arguments: argparse.Namespace) -> Iterator[str]:
    network = circuit(*arguments.circuit)
    # Its finer slices only multiply the operations.
    _, plan, *_ = peer.plans(network, arguments.seconds, arguments.out / "cotengra")
    with tempfile.TemporaryDirectory(dir=arguments.out) as temporary:
        folder = Path(temporary)
        ours = [str(arguments.command), "einsum", network.equation(), *save_gates(network, folder)]
        ours += ["--device", "cpu", "--threads", "1", "--distributed", "--json", "-o", "result.npy"]
        # For each contender, the command of a rank.
        commands = {
            "Ours": [*ours, "--memory-cap", arguments.cap],
            "Ours with a checkpoint": [
                *ours,
                "--memory-cap",
                arguments.cap,
                "--checkpoint",
                "saved",
            ],
        }
        our_plan = launch(2, [*commands["Ours"], "--explain"], folder)
        sliced = [ord(label) - FIRST_LETTER for label, _ in our_plan["sliced_labels"]]
        for name, order, labels in [
            ("cotengra", plan.order, plan.sliced),
            ("cotengra in our order and slices", our_plan["order"], sliced),
        ]:
            job = {"factors": network.factors, "order": order, "sliced": labels}
            (folder / f"{name}.json").write_text(json.dumps(job))
            commands[name] = [sys.executable, "-m", f"{__package__}.peer", f"{name}.json"]
        yield from compare(commands, partial(launch, folder=folder), folder, arguments.rounds)


def compare(
    commands: dict[str, list[str]], run: Callable[[int, list[str]], Any], folder: Path, rounds: int
) -> Iterator[str]:
    reports: dict[tuple[str, int], list[Any]] = {}
    amplitudes = []
    for _ in range(rounds):
        for name, command in commands.items():
            for ranks in (1, 2):
                shutil.rmtree(folder / "saved", ignore_errors=True)
                report = run(ranks, command)
                print(f"{name} on {ranks}: {report['best_seconds']:.2f} s", file=sys.stderr)
                reports.setdefault((name, ranks), []).append(report)
                amplitudes.append(np.load(folder / "result.npy"))
                (folder / "result.npy").unlink()
    np.testing.assert_allclose(amplitudes, amplitudes[0], rtol=TOLERANCE)
    yield header("Contender", "Slices", "One rank, seconds", "Two ranks", "Speed-up")
    for name in commands:
        one, two = (min(it["best_seconds"] for it in reports[name, ranks]) for ranks in (1, 2))
        slices = " and ".join(str(reports[name, ranks][0]["slices"]) for ranks in (1, 2))
        yield row(name, slices, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}")
