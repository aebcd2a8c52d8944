"""The command line of `cargo xtask compare python`."""

import argparse
import os

THREAD_VARIABLES = ("OMP", "OPENBLAS", "TBLIS", "RAYON")


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask compare python")
    parser.add_argument("--threads", type=int, default=1, help="for every contender")
    parser.add_argument("--turns", type=int, default=3, help="the best of which counts")
    parser.add_argument("--filter", default="", help="only the molecules whose names contain this")
    arguments = parser.parse_args()
    # The libraries read these as they load.
    os.environ.update({f"{name}_NUM_THREADS": str(arguments.threads) for name in THREAD_VARIABLES})
    from . import calls, chemistry

    calls.report()
    chemistry.report(arguments.filter, arguments.turns)


if __name__ == "__main__":
    main()
