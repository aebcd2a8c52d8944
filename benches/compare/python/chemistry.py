"""An iteration of PySCF's own CCSD, with each `lib.einsum` in turn."""

import importlib
import time
from collections.abc import Callable
from typing import Any

import cutensor_rs
import numpy as np
from pyscf import gto, lib, scf

WATER = "O 0 0 0.117; H 0 0.757 -0.468; H 0 -0.757 -0.468"
BENZENE = [
    (element, (radius * np.cos(angle), radius * np.sin(angle), 0))
    for element, radius in (("C", 1.39), ("H", 2.48))
    for angle in np.arange(6) * np.pi / 3
]
# The atoms, the basis and the methods.
MOLECULES: dict[str, tuple[Any, str, list[str]]] = {
    "water, cc-pVDZ": (WATER, "cc-pvdz", ["CCSD", "RCCSD", "UCCSD", "GCCSD"]),
    "water, cc-pVTZ": (WATER, "cc-pvtz", ["CCSD", "RCCSD", "UCCSD"]),
    "benzene, 6-31G": (BENZENE, "6-31g", ["CCSD", "RCCSD"]),
}
TOLERANCE = 1e-10

# Each method's module in `pyscf.cc`, and what makes its reference from a restricted one.
METHODS = {
    "CCSD": ("ccsd", "to_rhf"),
    "RCCSD": ("rccsd", "to_rhf"),
    "UCCSD": ("uccsd", "to_uhf"),
    "GCCSD": ("gccsd", "to_ghf"),
}
CONTENDERS = ("cutensor", "NumPy", "pytblis")


class Switch:
    """Stands in for `lib.einsum`, which PySCF's methods bind as they are imported."""

    def __init__(self) -> None:
        self.own: Callable[..., Any] = lib.einsum
        self.einsum = self.own
        self.seconds = 0.0

    def choose(self, contender: str) -> None:
        lib.numpy_helper.EINSUM_BACKEND = "pytblis" if contender == "pytblis" else None
        self.einsum = cutensor_rs.einsum if contender == "cutensor" else self.own
        self.seconds = 0.0

    def __call__(self, *operands: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = self.einsum(*operands, **options)
        self.seconds += time.perf_counter() - start
        return result


def measure(field: Any, name: str, switch: Switch, turns: int) -> str:
    """The cells of a row of the table."""
    module, conversion = METHODS[name]
    kind = getattr(importlib.import_module(f"pyscf.cc.{module}"), name)
    method = kind(getattr(field, conversion)())
    integrals = method.ao2mo()
    # The first guess has no single amplitudes, which would hide mistakes in their terms.
    switch.choose("NumPy")
    amplitudes = method.update_amps(*method.get_init_guess(integrals), integrals)
    times, results = np.empty((turns, len(CONTENDERS), 2)), []
    for turn, index in np.ndindex(turns, len(CONTENDERS)):
        switch.choose(CONTENDERS[index])
        start = time.perf_counter()
        updated = method.update_amps(*amplitudes, integrals)
        times[turn, index] = time.perf_counter() - start, switch.seconds
        results.append(method.amplitudes_to_vector(*updated))
        np.testing.assert_allclose(results[-1], results[0], rtol=0, atol=TOLERANCE)
    (ours, *theirs), (our_part, *their_parts) = times.min(axis=0).T
    ratios = [seconds / ours for seconds in theirs] + [min(their_parts) / our_part]
    return f"{ours:.3f} s | " + " | ".join(f"{ratio:.2f}" for ratio in ratios)


def report(wanted: str, turns: int) -> None:
    lib.einsum = switch = Switch()
    print("\n| Molecule | Method | Ours | NumPy | pytblis | `lib.einsum` alone |")
    print("|---|---|--:|--:|--:|--:|")
    for molecule, (atoms, basis, methods) in MOLECULES.items():
        if wanted in molecule:
            field = scf.RHF(gto.M(atom=atoms, basis=basis, verbose=0)).run()
            for name in methods:
                print(
                    f"| {molecule} | {name} | {measure(field, name, switch, turns)} |", flush=True
                )
