"""`x + x` on one element from Python, in Keyway's package and in PyTorch."""

import contextlib
import importlib
import sys
import timeit
from functools import partial
from typing import Any

from harness import Bench, best_in_turns
from report import Table


def cases(name: str) -> dict[str, tuple[Any, Any]]:
    """For each case, the context to call in and the one-element tensor to add to itself."""
    library = importlib.import_module(name)
    base: Any = importlib.import_module(f"{name}.utils._python_dispatch").TorchDispatchMode
    fake = importlib.import_module(f"{name}._subclasses.fake_tensor").FakeTensorMode()

    class Forwarding(base):  # type: ignore[misc]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return func(*args, **(kwargs or {}))

    x = library.ones(1)
    return {
        "A plain call": (contextlib.nullcontext(), x),
        "Through a Python dispatch mode": (Forwarding(), x),
        "Under FakeTensorMode": (fake, fake.from_tensor(x)),
    }


def nanoseconds(context: Any, x: Any) -> float:
    timer = timeit.Timer("x + x", globals={"x": x})
    with context:
        calls = max(1, int(0.02 / (timer.timeit(20) / 20)))
        return min(timer.repeat(5, calls)) / calls * 1e9


def measure(bench: Bench) -> Table:
    sys.path.insert(0, str(bench.tool("python")))
    libraries = {name: cases(name) for name in ("keyway", "torch")}
    table = Table(["Case", "Keyway (ns)", "PyTorch (ns)", "Times faster"])
    for case in libraries["keyway"]:
        sides = {name: partial(nanoseconds, *library[case]) for name, library in libraries.items()}
        ours, theirs = best_in_turns(bench, sides).values()
        table.add(case, ours, theirs, theirs / ours)
    return table
