"""The command line of `cargo xtask compare`."""

import argparse
import os
import re
import sys
from pathlib import Path

from . import cases, functions, search


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask compare")
    parser.add_argument(
        "suites",
        nargs="*",
        default=list(cases.SUITES),
        help=f"any of {', '.join(cases.SUITES)}, functions, search, or a file with tab-separated columns "
        "'equation' and 'shapes' under a header (default: every suite but those two)",
    )
    parser.add_argument("--dtype", choices=cases.DTYPES, default="f32")
    parser.add_argument("--seed", type=int, default=0, help="of the cases that search draws")
    parser.add_argument("--count", type=int, default=1000, help="how many it draws")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--filter", default="", help="only cases whose name matches this pattern")
    parser.add_argument("--without", action="append", default=[], help="leave this peer out")
    parser.add_argument(
        "--offset",
        type=int,
        choices=[0, 16, 32, 48],
        default=0,
        help="start arrays this many bytes into a cache line; malloc's large blocks have 16",
    )
    parser.add_argument(
        "--tune",
        type=float,
        default=0,
        metavar="SECONDS",
        help="tune each of our plans for so long, and time it beside its default too",
    )
    parser.add_argument("--library", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, required=True, help="where the table and plot go")
    return parser.parse_args()


def configure_peers(threads: int) -> None:
    """The peers read these when they are imported."""
    for name in ("OPENBLAS", "OMP", "BLIS", "TBLIS", "NUMEXPR"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    os.environ["TENSORCONTRACT_POOL"] = "on"
    # Threads that spin after their turn would slow whoever comes next.
    os.environ |= {"OPENBLAS_THREAD_TIMEOUT": "20", "OMP_WAIT_POLICY": "passive"}
    # Forcing an old kernel set can halve OpenBLAS, and would flatter us.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    # So would the generic kernels that TBLIS takes on processors that it does not know.
    processors = Path("/proc/cpuinfo")
    if processors.exists() and "avx512f" in processors.read_text():
        os.environ.setdefault("BLIS_ARCH_TYPE", "skx")


def main() -> int:
    arguments = parse_arguments()
    configure_peers(arguments.threads)
    import cutensor_rs

    from . import measure, native, report

    cutensor_rs.set_num_threads(arguments.threads)

    def load(name: str) -> list[cases.Case]:
        if name == "search":
            found = search.draw(arguments.seed, arguments.count)
        else:
            found = functions.functions() if name == "functions" else cases.load(name)
        return [case for case in found if re.search(arguments.filter, case.name)]

    try:
        suites = {Path(name).stem: load(name) for name in arguments.suites}
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    planner = native.Planner(arguments.library, arguments.threads)
    bench = measure.Bench(
        planner, arguments.dtype, arguments.offset, arguments.without, arguments.tune
    )
    results = {name: list(bench.run(suite)) for name, suite in suites.items()}
    title = f"{arguments.dtype}, {arguments.threads} thread(s), offset {arguments.offset}"
    report.write(results, title, arguments.out / f"{arguments.dtype}-{arguments.threads}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
