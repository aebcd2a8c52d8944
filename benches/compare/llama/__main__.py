"""The command line of `cargo xtask compare llama`."""

import argparse
import json
import os
import subprocess
import tempfile
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

from . import peer
from .model import TYPES, Array, Model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The three longest rivers of Europe, from the longest to the shortest, are"
CHECKED_TOKENS = 48
# In f32, no logit may be further from the reference.
TOLERANCE = 1e-3

# The tokens of the prompt, those decoded after it, and the rounds in each pass.
WORK = {"decode": (0, 32, 3), "prefill 96": (96, 0, 4), "prefill 2048": (2048, 0, 1)}

# The type of the weights, and whether activations are rounded to 8 bits.
VARIANTS = [(name, False) for name in TYPES] + [("q8", True), ("q4", True)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask compare llama")
    parser.add_argument("--only", choices=["accuracy", "speed", "steps"], action="append")
    parser.add_argument("--model", type=Path, help=f"a model's folder (default: download {MODEL})")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--passes", type=int, default=3, help="turns that each contender gets")
    parser.add_argument("--example", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, required=True, help="where llama.cpp and the tables go")
    return parser.parse_args()


def output_of(command: list[str], threads: int) -> str:
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.check_output(command, env=environment, text=True)


def run_example(
    arguments: argparse.Namespace, variant: tuple[str, bool], threads: int, *rest: str
) -> Any:
    flags = ["--json", "--ignore-end", "--weights", variant[0]]
    flags += ["--quantize-activations"] * variant[1]
    return json.loads(
        output_of([str(arguments.example), str(arguments.model), *rest, *flags], threads)
    )


def name_of(variant: tuple[str, bool]) -> str:
    return variant[0] + ", rounded activations" * variant[1]


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(*cells: str) -> str:
    return f"\n{row(*cells)}\n{'|---' * len(cells)}|"


def divergence(exact: Array, other: Array) -> float:
    """The mean Kullback-Leibler divergence of the next token's distribution, in nats."""
    p, q = (x - np.logaddexp.reduce(x, axis=-1, keepdims=True) for x in (exact, other))
    return float((np.exp(p) * (p - q)).sum(axis=-1).mean())


def accuracy(arguments: argparse.Namespace, model: Model) -> Iterator[str]:
    yield header(
        "Weights", "Greatest error of a logit", "Divergence", "Divergence of the reference"
    )
    for variant in VARIANTS:
        with tempfile.NamedTemporaryFile() as file:
            flags = ["--tokens", str(CHECKED_TOKENS), "--logits", file.name]
            report = run_example(arguments, variant, max(arguments.threads), PROMPT, *flags)
            ours = np.fromfile(file.name, "<f4").reshape(CHECKED_TOKENS, -1).astype(np.float64)
        tokens = report["prompt_tokens"] + report["tokens"][:-1]
        exact, alike = (
            model.logits(tokens, *it)[-CHECKED_TOKENS:] for it in (VARIANTS[0], variant)
        )
        error = np.abs(ours - alike).max()
        yield row(
            name_of(variant),
            f"{error:.1e}",
            *(f"{divergence(exact, it):.2g}" for it in (ours, alike)),
        )
        if variant == VARIANTS[0] and not error <= TOLERANCE:
            raise SystemExit(f"error: an f32 logit is {error} from the reference")


def speed(arguments: argparse.Namespace, model: Model) -> Iterator[str]:
    program = peer.build(arguments.out / "llama.cpp")
    ours: defaultdict[object, list[float]] = defaultdict(list)
    theirs: defaultdict[object, list[float]] = defaultdict(list)
    settings = [(work, threads) for work in WORK for threads in arguments.threads]
    for precision in TYPES:
        with tempfile.TemporaryDirectory() as folder:
            gguf = Path(folder, "model.gguf")
            peer.write_gguf(model, precision, gguf)
            for work, threads in settings * arguments.passes:
                prompt, decoded, rounds = WORK[work]
                flags = ["-p", str(prompt), "-n", str(decoded), "--no-warmup"]
                theirs[precision, work, threads].append(
                    peer.tokens_per_second(program, gguf, threads, flags, rounds)
                )
                for variant in (it for it in VARIANTS if it[0] == precision):
                    flags = ["--tokens", str(decoded + 1), "--rounds", str(rounds)]
                    report = run_example(arguments, variant, threads, " a" * max(prompt, 1), *flags)
                    ours[variant, work, threads].append(report[f"{work.split()[0]}_per_second"])
    yield header(
        "Tokens a second, ours / llama.cpp",
        *(f"{work}, threads: {threads}" for work, threads in settings),
    )
    for variant in VARIANTS:
        pairs = [(max(ours[variant, *it]), max(theirs[variant[0], *it])) for it in settings]
        yield row(name_of(variant), *(f"{a:.0f} / {b:.0f} = {a / b:.2f}" for a, b in pairs))


def numpy_seconds(name: str) -> float:
    """NumPy's time for the gather or the argmax that `benchmarks model` calls `name`."""
    start, end = name.index("["), name.index("]") + 1
    extents, (axis, *count) = json.loads(name[start:end]), map(int, name[end:].split())
    random = np.random.default_rng(0)
    table = random.random(extents, np.float32)
    call: Callable[[], object] = partial(np.argmax, table, axis)
    if count:
        call = partial(np.take, table, random.integers(extents[axis], size=count), axis)
    return min(timeit.repeat(call, number=1, repeat=30))


def steps(arguments: argparse.Namespace, model: Model) -> Iterator[str]:
    command = [os.environ["CARGO"], "bench", "--quiet", "--package", "cutensor-benches"]
    command += ["--bench", "benchmarks", "--", "model", "rows", "gathered", "attention", "indexing"]
    for threads in arguments.threads:
        yield header(
            f"Step, threads: {threads}",
            "Milliseconds",
            "Speed beside the first of its group, or NumPy",
            "Scratch MB",
        )
        for line in output_of(command, threads).splitlines():
            name, seconds, ratio, workspace, _ = line.split("\t")
            if name.startswith(("gather ", "argmax ")):
                ratio = f"{numpy_seconds(name) / float(seconds):.2f}"
            yield row(name, f"{float(seconds) * 1e3:.2f}", ratio, f"{int(workspace) / 1e6:.1f}")


def main() -> None:
    arguments = parse_arguments()
    wanted = ["*.json", "*.safetensors"]
    arguments.model = arguments.model or Path(snapshot_download(MODEL, allow_patterns=wanted))
    model = Model(arguments.model)
    arguments.out.mkdir(parents=True, exist_ok=True)
    with (arguments.out / "llama.md").open("w") as tables:
        for part in (accuracy, speed, steps):
            for line in (
                part(arguments, model)
                if part.__name__ in (arguments.only or [part.__name__])
                else []
            ):
                print(line, flush=True)
                print(line, file=tables)


if __name__ == "__main__":
    main()
