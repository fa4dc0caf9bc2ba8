"""Single operators on the CPU beside PyTorch's. Both libraries run the same line of Python, in one process, on the same
inputs and the same pool of threads."""

import importlib
import math
import os
import statistics
import sys
import timeit
from functools import partial
from typing import Any

from harness import Bench, best_in_turns, check, isolated
from report import Table

SHAPES = {"10³": (25, 40), "10⁴": (100, 100), "10⁵": (250, 400), "10⁶": (1000, 1000), "10⁷": (2500, 4000)}
TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2}
SECONDS_A_ROUND = 0.0005
ROUNDS_A_TURN = 3

# `t` is the library and `F` its nn.functional. The other names are those of `make_inputs`.
OPERATORS = {
    "neg": "t.neg(x)",
    "relu": "t.relu(x)",
    "clamp": "t.clamp(x, -0.5, 0.5)",
    "rsqrt": "t.rsqrt(positive)",
    "exp": "t.exp(x)",
    "log": "t.log(positive)",
    "sin": "t.sin(x)",
    "tanh": "t.tanh(x)",
    "sigmoid": "t.sigmoid(x)",
    "gelu": "F.gelu(x)",
    "pow": "t.pow(positive, 1.7)",
    "add": "t.add(x, y)",
    "add, out=": "t.add(x, y, out=out)",
    "add a row": "t.add(x, row)",
    "add a transpose": "t.add(x, transposed)",
    "mul by a number": "t.mul(x, 0.3)",
    "mul by a column": "t.mul(x, column)",
    "div": "t.div(x, positive)",
    "lt": "t.lt(x, y)",
    "where": "t.where(mask, x, y)",
    "to the other dtype": "x.to(other)",
    "sum": "t.sum(x)",
    "sum, inner": "t.sum(x, 1)",
    "sum, outer": "t.sum(x, 0)",
    "mean, inner": "t.mean(x, 1)",
    "amax": "t.amax(x)",
    "amax, inner": "t.amax(x, 1)",
    "amax, outer": "t.amax(x, 0)",
    "argmax, inner": "t.argmax(x, 1)",
    "argmax, outer": "t.argmax(x, 0)",
    "var, inner": "t.var(x, 1)",
    "norm, inner": "t.ops.aten.linalg_vector_norm.default(x, 2, [1])",
    "cumsum, inner": "t.cumsum(x, 1)",
    "topk of 5": "t.topk(x, 5)[0]",
    "softmax, inner": "t.softmax(x, 1)",
    "softmax, outer": "t.softmax(x, 0)",
    "log_softmax, inner": "t.log_softmax(x, 1)",
    "layer_norm": "t.layer_norm(x, width, row, row)",
    "transposed copy": "transposed.contiguous()",
    "flip, inner": "t.flip(x, [1])",
    "cat, inner": "t.cat([x, y], 1)",
    "cat, outer": "t.cat([x, y], 0)",
    "embedding": "t.embedding(x, ids)",
}

Cell = tuple[str, str, str]  # An operator, a dtype and a size.


def make_inputs(torch: Any, dtype: str, rows: int, columns: int) -> dict[str, Any]:
    torch.manual_seed(0)
    x, y = torch.randn(2, rows, columns).to(getattr(torch, dtype))
    return {
        "x": x,
        "y": y,
        "positive": y.abs() + 0.1,
        "transposed": y.reshape(columns, rows).t(),
        "row": y[0],
        "column": y[:, :1].contiguous(),
        "mask": y > 0,
        "ids": torch.randint(rows, (rows,)),
    }


def namespace(library: Any, inputs: dict[str, Any], dtype: str) -> dict[str, Any]:
    names = {name: library.from_dlpack(tensor) for name, tensor in inputs.items()}
    other = getattr(library, next(name for name in TOLERANCES if name != dtype))
    settings = {"t": library, "F": library.nn.functional, "other": other, "width": list(inputs["row"].shape)}
    return names | settings | {"out": library.empty_like(names["x"])}


def check_result(what: str, got: Any, want: Any, tolerance: float) -> None:
    check(got.shape == want.shape and got.dtype == want.dtype, f"{what} gives {got.dtype} {list(got.shape)}")
    if got.equal(want):
        return
    check(want.is_floating_point(), f"{what} differs from PyTorch's")
    error = float((got - want).abs_().max() / want.abs().max())
    check(error <= tolerance, f"{what} has a relative error of {error:.1e}")


def seconds_a_call(timer: timeit.Timer) -> float:
    """Quick calls get several rounds, after one that warms the caches."""
    once = timer.timeit(1)
    if once > ROUNDS_A_TURN * SECONDS_A_ROUND:
        return once
    calls = math.ceil(SECONDS_A_ROUND / timer.timeit(1))
    return min(timer.repeat(ROUNDS_A_TURN, calls)) / calls


def times_faster(bench: Bench, threads: int) -> dict[Cell, float]:
    """Needs a process in which neither library has started."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    sys.path.insert(0, str(bench.tool("python")))
    torch, keyway = importlib.import_module("torch"), importlib.import_module("keyway")
    ratios = {}
    for dtype, tolerance in TOLERANCES.items():
        for size, shape in SHAPES.items():
            inputs = make_inputs(torch, dtype, *shape)
            ours, theirs = namespace(keyway, inputs, dtype), namespace(torch, inputs, dtype)
            for name in filter(bench.wants, OPERATORS):
                line = OPERATORS[name]
                got = torch.from_dlpack(eval(line, ours))
                check_result(f"{name} of {size} {dtype}", got, eval(line, theirs), tolerance)
                del got
                sides = {"keyway": timeit.Timer(line, globals=ours), "torch": timeit.Timer(line, globals=theirs)}
                best = best_in_turns(bench, {side: partial(seconds_a_call, timer) for side, timer in sides.items()})
                ratios[name, dtype, size] = best["torch"] / best["keyway"]
    return ratios


def summary(threads: int, ratios: dict[Cell, float]) -> str:
    mean = statistics.geometric_mean(ratios.values())
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"On {threads} thread{'s' * (threads > 1)} the geometric mean is {mean:.2f}"
        f", and the lowest is {ratios[worst]:.2f},"
        f" for {' '.join(worst)}."
    )


def cell_text(ratio: float) -> str:
    text = f"{ratio:.2f}" if ratio < 1 else f"{ratio:.1f}"
    return f"**{text}**" if ratio < 0.8 else text


def measure(bench: Bench) -> Table:
    names = list(filter(bench.wants, OPERATORS))
    check(bool(names), f"no kernel is so named; choose from: {'; '.join(OPERATORS)}")
    runs = {threads: isolated(times_faster, bench, threads) for threads in bench.threads}
    table = Table(["Operator", "Dtype", *SHAPES])
    for name in names:
        for dtype in TOLERANCES:
            cells = (" / ".join(cell_text(run[name, dtype, size]) for run in runs.values()) for size in SHAPES)
            table.add(name, dtype, *cells)
    legend = f"Each cell is PyTorch's time over Keyway's, for a thread count of {' / '.join(map(str, runs))}."
    table.note = "\n".join([legend, *(summary(threads, run) for threads, run in runs.items())])
    return table
