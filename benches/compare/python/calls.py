"""Warm calls on 4x4 matrices, where all the time is overhead."""

import timeit

import cutensor_rs
import numpy as np

CALLS = {
    "einsum": "einsum('ij,jk->ik', a, b)",
    "einsum with out": "einsum('ij,jk->ik', a, b, out=c)",
    "tensordot": "tensordot(a, b, ((1,), (0,)))",
}
TURNS = 50
RUNS = 2000


def report() -> None:
    a, b, c = np.random.default_rng(0).normal(size=(3, 4, 4))
    print("| Call | Ours | NumPy | Speed beside NumPy |\n|---|--:|--:|--:|")
    for name, text in CALLS.items():
        scopes = [{**vars(library), "a": a, "b": b, "c": c} for library in (cutensor_rs, np)]
        for scope in scopes:
            c.fill(np.nan)
            np.testing.assert_allclose(eval(text, scope), a @ b)
        timers = [timeit.Timer(text, globals=scope) for scope in scopes]
        turns = [[timer.timeit(RUNS) / RUNS for timer in timers] for _ in range(TURNS)]
        ours, theirs = np.min(turns, axis=0) * 1e6
        print(f"| {name} | {ours:.2f} µs | {theirs:.2f} µs | {theirs / ours:.2f} |", flush=True)
