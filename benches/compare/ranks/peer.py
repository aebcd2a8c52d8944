"""One rank of cotengra's `contract_mpi`. It reports as the command does."""

import json
import sys
import time
from pathlib import Path

import cotengra
import numpy as np
from mpi4py import MPI


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    inputs = [tuple(cotengra.get_symbol(label) for label in factor) for factor in job["factors"]]
    extents = {label: 2 for factor in inputs for label in factor}
    tree = cotengra.ContractionTree.from_path(inputs, (), extents, path=job["order"])
    for label in job["sliced"]:
        tree.remove_ind_(cotengra.get_symbol(label))
    arrays = [np.load(f"{index}.npy") for index in range(len(inputs))]
    # The first slice builds the contractor, which is planning.
    tree.contract_slice(arrays, 0)
    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    result = tree.contract_mpi(arrays, root=0)
    seconds = time.perf_counter() - start
    if MPI.COMM_WORLD.rank == 0:
        np.save("result.npy", result.reshape(()))
        print(json.dumps({"best_seconds": seconds, "slices": tree.nslices}))


if __name__ == "__main__":
    main()
