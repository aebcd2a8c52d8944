"""Threads, signals, forks, and the package itself."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cutensor_rs as ct

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import cutensor_rs as ct

def threads():
    return len(os.listdir("/proc/self/task"))
"""


def run(script, **variables):
    """Runs a script in a process of its own. One that hangs fails."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables}
    return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()


def test_the_caller_sets_the_threads():
    script = """
        first = ct.get_num_threads()
        ct.set_num_threads(1)
        ct.einsum("ij,jk", *np.ones((2, 300, 300)))
        alone = threads()
        ct.set_num_threads(5)
        print(first, alone, ct.get_num_threads(), threads())
    """
    assert run(script, RAYON_NUM_THREADS="", OMP_NUM_THREADS="3,2") == "3 1 5 6"


@pytest.mark.parametrize("count, message", [(0, "at least 1"), (-1, "at least 1"), (10**6, "4096")])
def test_a_bad_number_of_threads_changes_nothing(count, message):
    before = ct.get_num_threads()
    with pytest.raises(ValueError, match=message):
        ct.set_num_threads(count)
    assert ct.get_num_threads() == before


def test_threads_share_plans():
    x = np.arange(90.0**2).reshape(90, 90) % 7
    plan = ct.plan("ij,jk", x, x)

    def is_right(n):
        ct.clear_cache()
        return (plan(x, x + n) == x @ (x + n)).all() and ct.einsum("ij->", x[n:]) == x[n:].sum()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(200)))


def test_other_threads_run_during_a_call():
    # The interpreter is told never to take its lock from a thread, so only the call can give it up.
    script = """
        x = np.ones((1000, 1000))
        plan, is_inside, seen = ct.plan("ij,jk", x, x), False, []
        def look():
            while not seen:
                time.sleep(0.001)
                seen.extend([True] * is_inside)
        threading.Thread(target=look, daemon=True).start()
        sys.setswitchinterval(1000)
        is_inside = True
        for _ in range(10):
            plan(x, x)
        print(seen)
    """
    assert run(script) == "[True]"


def test_ctrl_c_stops_a_sliced_einsum_that_would_take_days():
    script = """
        x = np.lib.stride_tricks.sliding_window_view(np.ones(2 * 10**5, "f4"), 10**5)[:-1]
        plan = ct.plan("ij,jk,kl,li", x, x, x, x, memory_cap="4MiB")
        assert plan.slices > 1 and plan.flops > 1e15
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            plan(x, x, x, x)
        except KeyboardInterrupt:
            print(ct.einsum("i,i", [1, 2], [3, 4]))
    """
    assert run(script) == "11"


def test_a_child_of_fork_gets_threads_of_its_own():
    script = """
        ct.set_num_threads(3)
        x = np.ones((300, 300))
        plan = ct.plan("ij,jk", x, x)
        def work():
            while True:
                plan(x, x)
        threading.Thread(target=work, daemon=True).start()
        for _ in range(10):
            time.sleep(0.005)
            if os.fork() == 0:
                is_right = (plan(x, x) == 300).all() and ct.einsum("ij,jk->", x, x) == 300**3
                sys.exit(0 if is_right and threads() == 4 else 1)
            assert os.wait()[1] == 0
        print("done")
    """
    assert run(script) == "done"


def test_doctor_says_what_is_missing():
    script = "findings = ct.doctor(); print(findings['cpu'], findings['cutensor'])"
    report = run(script, CUTENSOR_LIBRARY="absent", RAYON_NUM_THREADS="3")
    assert re.search(r"3 thread.*'found': False, 'error': .*absent", report)


def test_nvidias_wheels_are_found_beside_the_package(tmp_path):
    # As in a virtual environment that was not activated.
    shutil.copytree(ct.__path__[0], tmp_path / "cutensor_rs")
    (tmp_path / "cutensor/lib").mkdir(parents=True)
    (tmp_path / "cutensor/lib/libcutensor.so.2").write_text("no library")
    script = f"import sys; sys.path[0] = {str(tmp_path)!r}; import cutensor_rs as ct"
    environment = {**os.environ, "LD_LIBRARY_PATH": "", "PYTHONPATH": ""}
    command = [sys.executable, "-c", script + "; print(ct.doctor()['cutensor'])"]
    assert str(tmp_path) in subprocess.check_output(command, env=environment, text=True)


def test_the_stubs_match_the_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "cutensor_rs._native"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_all_that_is_public_has_a_docstring():
    members = [vars(ct.Plan)[name] for name in vars(ct.Plan) if not name.startswith("_")]
    assert all(it.__doc__ for it in members + [getattr(ct, name) for name in ct.__all__])


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[3] / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert examples
    run("\n".join(examples))


def test_exit_is_clean_while_daemon_threads_are_in_calls():
    script = """
        class Foreign:
            def __dlpack__(self, **keywords):
                time.sleep(0.001)
                return np.ones(3).__dlpack__(**keywords)

            def __dlpack_device__(self):
                return 1, 0

        def work(operand):
            while True:
                ct.einsum("i,i", operand, operand)

        for operand in [Foreign(), Foreign(), np.ones(40_000, ">f8")]:
            threading.Thread(target=work, args=[operand], daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run(script) == "done"
