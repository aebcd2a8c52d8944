"""NumPy's and opt_einsum's own tests, from their installed packages."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

OPT_EINSUM = ("blas", "contract", "edge_cases", "input", "sharing")


@pytest.mark.parametrize(
    "modules",
    [["numpy._core.tests.test_einsum"], [f"opt_einsum.tests.test_{name}" for name in OPT_EINSUM]],
    ids=["numpy", "opt_einsum"],
)
def test_their_suite(modules, tmp_path):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    command = [sys.executable, "-m", "pytest", "-q", "-pupstream", "-pno:cacheprovider", "--pyargs"]
    run = subprocess.run(
        command + modules,
        check=False,
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr
    assert int(re.search(r"^(\d+) calls$", run.stdout, re.MULTILINE)[1]) > 1000
    print(run.stdout.splitlines()[-1])
