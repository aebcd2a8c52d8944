"""cotengra's plans. They take minutes to find, so they are kept in files."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cotengra

from .networks import Network

# The sliced plans have a largest tensor this many times smaller than the whole plan's.
SHRINKAGES = [16, 1024]


@dataclass(frozen=True)
class Plan:
    order: list[list[int]]
    sliced: list[int]
    flops: float
    peak_elements: int


def describe(tree: Any) -> Plan:
    # cotengra counts a multiplication and its addition as one operation.
    flops = 2.0 * tree.contraction_cost()
    order = [list(pair) for pair in tree.get_path()]
    return Plan(order, [int(label) for label in tree.sliced_inds], flops, tree.peak_size())


def search(network: Network, seconds: float) -> Any:
    """The default search, with KaHyPar, timed by the processor so that a busy machine costs it nothing."""
    inputs = [tuple(map(str, factor)) for factor in network.factors]
    output = tuple(map(str, network.output))
    extents = {str(label): network.extent for label in network.labels()}
    optimizer = cotengra.HyperOptimizer(minimize="flops", max_repeats=1, parallel=False)
    deadline = time.process_time() + seconds
    while True:
        tree = optimizer.search(inputs, output, extents)
        if time.process_time() >= deadline:
            return tree


def plans(network: Network, seconds: float, folder: Path) -> list[Plan]:
    """The best plan found in `seconds`, and then that plan sliced for each of `SHRINKAGES`."""
    key = f"{network.equation()} {seconds:g} {SHRINKAGES} {cotengra.__version__}"
    file = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not file.exists():
        whole = search(network, seconds)
        trees = [whole]
        for shrinkage in SHRINKAGES:
            trees.append(trees[-1].slice_and_reconfigure(whole.max_size() // shrinkage))
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps([asdict(describe(tree)) for tree in trees]))
    return [Plan(**fields) for fields in json.loads(file.read_text())]
