"""The command line of `cargo xtask compare ccsd`."""

import argparse
import inspect
import re
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
from pyscf import ao2mo, cc, gto, scf
from pyscf.tools import fcidump

from .equations import residuals

WATER = "O 0 0 0.117; H 0 0.757 -0.468; H 0 -0.757 -0.468"

# The atoms, the basis and the unpaired electrons. The example's tests keep the first two files.
MOLECULES = {
    "water": (WATER, "sto-3g", 0),
    "hydroxyl": ("O 0 0 0; H 0 0 0.97", "sto-3g", 1),
    "water-cc-pvdz": (WATER, "cc-pvdz", 0),
}
TOLERANCE = 1e-8
MOST_ITERATIONS = 200
EQUATIONS = Path(__file__).parents[3] / "examples/ccsd/equations.rs"


def with_numpy(field: Any) -> tuple[float, float]:
    """The energy, and the best seconds of an iteration."""
    orbitals, (up, down) = field.mo_coeff, field.mol.nelec
    count, occupied = len(orbitals), up + down
    order = sorted(range(2 * count), key=lambda at: at % count >= (up, down)[at // count])
    spin, p = np.divmod(order, count)
    same = spin[:, None] == spin
    h = (orbitals.T @ field.get_hcore() @ orbitals)[np.ix_(p, p)] * same
    two = ao2mo.restore(1, ao2mo.kernel(field.mol, orbitals), count)[np.ix_(p, p, p, p)]
    direct = (two * same * same[:, :, None, None]).swapaxes(1, 2)
    g = np.ascontiguousarray(direct - direct.swapaxes(2, 3))
    levels = np.diag(h) + np.einsum("pipi->p", g[:, :occupied, :, :occupied])
    gaps = levels[:occupied, None] - levels[occupied:]
    pair_gaps = gaps[:, None, :, None] + gaps[:, None]
    t1, t2, best = np.zeros_like(h), np.zeros_like(pair_gaps), np.inf
    for _ in range(MOST_ITERATIONS):
        start = time.perf_counter()
        energy, r1, r2 = residuals(h, g, t1, t2)
        best = min(best, time.perf_counter() - start)
        if np.hypot(np.linalg.norm(r1), np.linalg.norm(r2) / 2) < TOLERANCE / 10:
            break
        t1[occupied:, :occupied] += r1 / gaps.T
        t2 += r2 / pair_gaps
    return float(energy + field.energy_nuc()), best


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask compare ccsd")
    parser.add_argument("--example", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, required=True, help="where the FCIDUMP files go")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(
        "| Molecule | PySCF: reference, CCSD | Our error | Speed beside NumPy |\n|---|---|---|---|"
    )
    for name, (atoms, basis, spin) in MOLECULES.items():
        field = scf.RHF(gto.M(atom=atoms, basis=basis, spin=spin, verbose=0)).run(conv_tol=1e-13)
        exact = cc.CCSD(field).run(conv_tol=1e-12, conv_tol_normt=1e-9, max_cycle=MOST_ITERATIONS)
        path = arguments.out / f"{name}.fcidump"
        fcidump.from_scf(field, str(path), tol=1e-12, float_format=" %.13f")
        report = subprocess.check_output([arguments.example, path], text=True)
        error = abs(float(report.split()[-1]) - exact.e_tot)
        seconds = min(map(float, re.findall(r"(\S+) s$", report, re.MULTILINE)))
        peer_energy, peer_seconds = with_numpy(field)
        energies = f"{field.e_tot:.10f}, {exact.e_tot:.10f}"
        print(f"| {name} | {energies} | {error:.0e} | {peer_seconds / seconds:.2f} |", flush=True)
        if not max(error, abs(peer_energy - exact.e_tot)) < TOLERANCE:
            raise SystemExit(f"error: ours is {error} from PySCF's, and NumPy's is {peer_energy}")
    ours = len(EQUATIONS.read_text().partition("pub fn residuals")[2].splitlines())
    theirs = len(inspect.getsourcelines(residuals)[0])
    print(f"\nThe equations take {ours} lines, and {theirs} in NumPy: {ours / theirs:.2f}x.")


if __name__ == "__main__":
    main()
