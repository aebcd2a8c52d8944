"""PyTorch's side of the GPU comparison, which starts this program and gives it one case at a time.

A request is a line of JSON and then the bytes of each input. For each contender, the reply is a
line of JSON and then, unless that has a reason to skip it, the bytes of each row-major output.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, BinaryIO

import torch

Program = Callable[..., list[torch.Tensor]]

TYPES = {"f16": torch.float16, "f32": torch.float32, "f64": torch.float64}
FUNCTIONS = {name: getattr(torch, name) for name in ("abs", "exp", "sqrt", "tanh", "where")}


def einsum(equation: str) -> Program:
    def program(*operands: torch.Tensor) -> list[torch.Tensor]:
        # On its own, einsum may return a view and move nothing.
        result = torch.einsum(equation, *operands).contiguous()
        return [result.clone() if result.data_ptr() == operands[0].data_ptr() else result]

    return program


def element_wise(text: str, inputs: list[str], outputs: list[str]) -> Program:
    """The syntax of a fused program is Python's."""
    source = f"def program({', '.join(inputs)}): {text}; return [{', '.join(outputs)}]"
    scope: dict[str, Any] = dict(FUNCTIONS)
    exec(source, scope)  # noqa: S102 (the programs are the comparison's own)
    program: Program = scope["program"]
    return program


def prepare(contender: str, request: dict[str, Any]) -> Program:
    if contender == "einsum":
        return einsum(request["text"])
    program = element_wise(request["text"], request["inputs"], request["outputs"])
    if contender == "eager":
        return program
    torch.compiler.reset()
    compiled: Program = torch.compile(program, fullgraph=True, dynamic=False)
    return compiled


def times(run: Callable[[], object], runs: int, evictor: torch.Tensor) -> list[float]:
    """The seconds of each run, with the cache overwritten before it."""
    if not evictor.is_cuda:
        return [host_seconds(run) for _ in range(runs)]
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
    for start, end in events:
        evictor.zero_()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in events]


def host_seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def receive(source: BinaryIO, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    data = bytearray(source.read(math.prod(shape) * dtype.itemsize))
    return torch.frombuffer(data, dtype=dtype).reshape(shape)


def send(replies: BinaryIO, header: dict[str, Any], results: list[torch.Tensor]) -> None:
    header |= {"bytes": [result.nbytes for result in results]}
    replies.write(json.dumps(header).encode() + b"\n")
    for result in results:
        data = bytearray(result.nbytes)
        torch.frombuffer(data, dtype=result.dtype).copy_(result.reshape(-1))
        replies.write(data)
    replies.flush()


def answer(request: dict[str, Any], replies: BinaryIO, evictor: torch.Tensor) -> None:
    dtype = TYPES[request["dtype"]]
    on_host = [receive(sys.stdin.buffer, shape, dtype) for shape in request["shapes"]]

    def measure(contender: str) -> tuple[list[float], list[torch.Tensor]]:
        operands = [operand.to(evictor.device) for operand in on_host]
        program = prepare(contender, request)
        results = program(*operands)
        return times(lambda: program(*operands), request["runs"], evictor), results

    for contender in request["contenders"]:
        try:
            seconds, results = measure(contender)
        except Exception as error:  # noqa: BLE001 (its compilers raise errors of many kinds)
            send(replies, {"skipped": f"{type(error).__name__}: {error}"}, [])
        else:
            send(replies, {"seconds": seconds}, results)


def main() -> None:
    # Whatever PyTorch or its compilers print must stay out of the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    device, evicted_bytes = sys.argv[1], int(sys.argv[2])
    # No TF32, since no other contender lowers the precision.
    torch.set_float32_matmul_precision("highest")
    evictor = torch.empty(evicted_bytes, dtype=torch.uint8, device=device)
    send(replies, {"version": torch.__version__}, [])
    while line := sys.stdin.buffer.readline():
        answer(json.loads(line), replies, evictor)


if __name__ == "__main__":
    main()
