"""The time of a launch, and the bandwidth of kernels, on a CUDA device. Both libraries are called from Python."""

import importlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from harness import Bench, best_in_turns, check, check_close
from report import Table

TOLERANCES = {"float32": 1e-5, "bfloat16": 1e-2}
SQUARE, ROWS = (8192, 8192), (65536, 1024)


@dataclass(frozen=True)
class Work:
    shape: tuple[int, ...]
    passes: int  # Over a tensor of that shape, reading or writing, that no kernel can do without.
    run: Callable[[Any, Any, Any], Any]  # Of the library and two such tensors.
    calls: int = 20


WORKS = {
    "A launch: `add` of one element": Work((1,), 0, lambda _, x, y: x + y, calls=2000),
    "`add`": Work(SQUARE, 3, lambda _, x, y: x + y),
    "`add` of a row": Work(SQUARE, 2, lambda _, x, y: x + y[0]),
    "`gelu`": Work(SQUARE, 2, lambda library, x, _: library.nn.functional.gelu(x)),
    "A transposed copy": Work(SQUARE, 2, lambda _, x, y: x.t().contiguous()),
    "`sum`": Work(SQUARE, 1, lambda _, x, y: x.sum()),
    "`sum` of columns": Work(SQUARE, 1, lambda _, x, y: x.sum(0)),
    "`amax` of rows": Work(SQUARE, 1, lambda _, x, y: x.amax(1)),
    "`softmax`": Work(ROWS, 2, lambda _, x, y: x.softmax(1)),
    "`layer_norm`": Work(ROWS, 2, lambda library, x, _: library.nn.functional.layer_norm(x, ROWS[1:])),
}


def microseconds(call: Callable[[], Any], calls: int) -> float:
    """Reading one element of the last result waits for them all."""
    start = time.perf_counter()
    for _ in range(calls):
        result = call()
    result.reshape(-1)[0].item()
    return 1e6 * (time.perf_counter() - start) / calls


def compare(bench: Bench, libraries: list[Any], name: str, dtype: str, values: Any) -> list[float]:
    work = WORKS[name]
    arrays = [row[: torch.Size(work.shape).numel()].reshape(work.shape) for row in values]
    calls = {}
    for library in libraries:
        operands = [library.from_numpy(array).to(bench.device).to(getattr(library, dtype)) for array in arrays]
        calls[library.__name__] = partial(work.run, library, *operands)
    got, want = (call().reshape(-1)[::101].float().cpu().numpy() for call in calls.values())
    check_close(f"{name} in {dtype}", got, want, TOLERANCES[dtype])
    sides = {side: partial(microseconds, call, work.calls) for side, call in calls.items()}
    return list(best_in_turns(bench, sides).values())


def measure(bench: Bench) -> Table:
    check(bench.device.startswith("cuda"), "this part needs --device cuda")
    sys.path.insert(0, str(bench.tool("python")))
    libraries = [importlib.import_module("keyway"), torch]
    values = torch.rand(2, torch.Size(SQUARE).numel()).numpy()
    table = Table(["Work", "Dtype", "Keyway (µs)", "PyTorch (µs)", "Times faster", "Keyway (GB/s)"])
    for name in filter(bench.wants, WORKS):
        for dtype in TOLERANCES:
            ours, theirs = compare(bench, libraries, name, dtype, values)
            moved = WORKS[name].passes * torch.Size(WORKS[name].shape).numel() * getattr(torch, dtype).itemsize
            table.add(name, dtype, ours, theirs, theirs / ours, moved / ours / 1e3 if moved else "")
    table.note = f"{torch.cuda.get_device_name(bench.device)}, PyTorch {torch.__version__}."
    return table
