"""The command line of `cargo xtask compare ranks`."""

import argparse
from pathlib import Path

from . import prediction, timing


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask compare ranks")
    parser.add_argument("--only", choices=["timing", "prediction"], action="append")
    parser.add_argument("--circuit", type=int, nargs=3, default=[5, 7, 12], metavar="N")
    parser.add_argument("--cap", default="16MiB", help="the command's memory cap")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest run of each counts")
    parser.add_argument("--seconds", type=float, default=30, help="cotengra's time to search")
    parser.add_argument("--command", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, required=True, help="where its plans and the tables go")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    parts = {"timing": timing.table, "prediction": prediction.table}
    with (arguments.out / "ranks.md").open("w") as tables:
        for line in (line for name in arguments.only or parts for line in parts[name](arguments)):
            print(line, flush=True)
            print(line, file=tables)


if __name__ == "__main__":
    main()
