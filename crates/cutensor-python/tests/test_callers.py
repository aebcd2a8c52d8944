"""Other libraries, unmodified, with this one doing their contractions."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import cutensor_rs

RING = "abi,bcj,cdk,dal,ik,jlm->m"
RNG = np.random.default_rng(1)
TENSORS = [RNG.normal(size=(4,) * len(term)) for term in RING.removesuffix("->m").split(",")]


@pytest.fixture
def calls():
    """Counts the calls that reach the compiled module."""
    counts = Counter()
    sys.setprofile(lambda _, event, it: event == "c_call" and counts.update([it]))
    yield lambda: counts[cutensor_rs.einsum]
    sys.setprofile(None)


def test_opt_einsum(calls):
    import opt_einsum

    result = opt_einsum.contract(RING, *TENSORS, backend="cutensor_rs")
    assert calls() >= len(TENSORS) - 1
    np.testing.assert_allclose(result, np.einsum(RING, *TENSORS, optimize=True), rtol=1e-12)


@pytest.mark.parametrize("implementation", ["autoray", (cutensor_rs.einsum, cutensor_rs.tensordot)])
def test_cotengra(implementation, request):
    import cotengra

    calls = request.getfixturevalue("calls")
    result = cotengra.einsum(
        RING, *TENSORS, optimize="greedy", backend="cutensor_rs", implementation=implementation
    )
    assert calls() >= len(TENSORS) - 1
    np.testing.assert_allclose(result, np.einsum(RING, *TENSORS, optimize=True), rtol=1e-12)


def test_quimb(request, monkeypatch):
    # Compiling its own kernels would take longer than all these tests.
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    import quimb.tensor as qtn

    state = qtn.MPS_rand_state(8, bond_dim=5, dtype="complex128", seed=1, normalize=False)
    expected = np.linalg.norm(state.to_dense()) ** 2
    network = state.H & state
    calls = request.getfixturevalue("calls")
    with qtn.contract_backend("cutensor_rs"):
        result = network.contract(all, optimize="greedy")
    assert calls() >= network.num_tensors - 1
    np.testing.assert_allclose(result, expected, rtol=1e-12)


CCSD = """
import os, sys
# On a busy machine, OpenMP's threads spend minutes waiting for one another.
os.environ["OMP_NUM_THREADS"] = "1"
from pyscf import lib

if sys.argv[1] == "ours":
    import cutensor_rs
    calls = []
    lib.einsum = lambda *a, **k: calls.append(0) or cutensor_rs.einsum(*a, **k)

from pyscf import cc, gto, scf

water = gto.M(atom="O 0 0 0.117; H 0 0.757 -0.468; H 0 -0.757 -0.468", basis="6-31g", verbose=0)
field = scf.RHF(water).run(conv_tol=1e-12)
for method in (cc.RCCSD, cc.UCCSD, cc.GCCSD):
    print(method(field).run(conv_tol=1e-10).e_tot)
    if sys.argv[1] == "ours":
        assert len(calls) > 100
        calls.clear()
"""


def test_pyscf_gives_its_usual_energies():
    def energies(einsum):
        return list(
            map(float, subprocess.check_output([sys.executable, "-c", CCSD, einsum]).split())
        )

    ours, usual = energies("ours"), energies("usual")
    assert len(ours) == 3
    np.testing.assert_allclose(ours, usual, rtol=0, atol=1e-9)
