"""The command line of `cargo xtask compare results`."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import cases
from .cases import Array, Group
from .expected import agrees, is_specified, numpy_result


def run(command: list[str], group: Group, expressions: list[str]) -> list[Array | str]:
    """Each expression's result, or the message that refuses it."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["\n".join(f"y{at} = {text}" for at, text in enumerate(expressions))]
        for name, array in group.inputs.items():
            np.save(f"{folder}/{name}.npy", array)
            arguments.append(f"{name}={name}.npy")
        arguments += [f"--output=y{at}=y{at}.npy" for at in range(len(expressions))]
        done = subprocess.run(
            command + arguments, cwd=folder, check=False, capture_output=True, text=True
        )
        if done.returncode == 0:
            return [np.load(f"{folder}/y{at}.npy") for at in range(len(expressions))]
    if len(expressions) == 1:
        return [done.stderr.partition("\n")[0]]
    half = len(expressions) // 2
    return run(command, group, expressions[:half]) + run(command, group, expressions[half:])


def check(command: list[str], group: Group) -> Iterator[str | None]:
    """For each expression that NumPy takes, what is wrong with our result."""
    results = {text: numpy_result(text, group.inputs) for text in group.expressions}
    wanted = {text: result for text, result in results.items() if result is not None}
    slack = 200.0 if group.name.startswith("numexpr") else 0.0
    ours = run(command, group, list(wanted))
    for (text, expected), found in zip(wanted.items(), ours, strict=True):
        # A function of literals alone takes the type of what it meets; in NumPy it is f64.
        if "cos(3)" in text and not isinstance(found, str):
            expected = expected.astype(found.dtype)
        if isinstance(found, str):
            yield f"{text}: {found}"
        elif (found.dtype, found.shape) != (expected.dtype, expected.shape):
            yield f"{text}: {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
        else:
            is_wrong = is_specified(text, group.inputs, expected)
            is_wrong &= ~agrees(text, found, expected, slack)
            yield first_of(is_wrong, text, group, found, expected) if is_wrong.any() else None


def first_of(is_wrong: Array, text: str, group: Group, found: Array, expected: Array) -> str:
    def at(array: Array) -> str:
        return str(np.broadcast_to(array, is_wrong.shape)[is_wrong][0])

    inputs = ", ".join(f"{name} = {at(array)}" for name, array in group.inputs.items())
    return f"{text}: {at(found)}, not {at(expected)}, at {inputs} ({is_wrong.sum()} in all)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask compare results")
    parser.add_argument("--command", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--device", default="cpu", help="as for `cutensor fuse`")
    parser.add_argument("--only", default="", help="the groups whose names start so, such as f4")
    options = parser.parse_args()
    command = [str(options.command.resolve()), "fuse", "--device", options.device]
    if options.device != "cpu":
        command += ["--engine", "nvrtc"]
    checked = wrong = 0
    for group in itertools.chain(cases.functions(), cases.numexpr_expressions()):
        for complaint in check(command, group) if group.name.startswith(options.only) else []:
            checked += 1
            if complaint:
                wrong += 1
                print(f"{group.name}: {complaint}")
    print(f"{checked - wrong} of {checked} expressions give NumPy's results")
    sys.exit(1 if wrong or not checked else 0)


if __name__ == "__main__":
    main()
