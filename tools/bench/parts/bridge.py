"""A one-element add through the bridge from PyTorch, on the device of an untouched `keyway new-backend` project."""

import os
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from harness import Bench, best_in_turns, check, run_process
from report import Table

CALLS = 2000
DEVICE = "scaffold"


def build_scaffold(bench: Bench, project: Path) -> None:
    os.environ["PKG_CONFIG_PATH"] = str(bench.build / "meson-uninstalled")
    os.environ["KEYWAY_PLUGIN_PATH"] = str(project / "build")
    run_process([bench.tool("keyway"), "new-backend", DEVICE, project])
    run_process(["meson", "setup", project / "build", project])
    run_process(["meson", "compile", "-C", project / "build"])


def nanoseconds(run: Callable[[], float]) -> float:
    return min(run() for _ in range(20)) / CALLS * 1e9


def from_pytorch(x: torch.Tensor) -> float:
    timer = timeit.Timer("add(x, x)", globals={"add": torch.add, "x": x})
    return nanoseconds(lambda: timer.timeit(CALLS))


def within_keyway(x: torch.Tensor) -> float:
    """A chain of adds in one graph crosses the bridge once."""
    from keyway.torch._graph import Graph, Node, Ref

    chain = Graph(1, [Node("aten::add.Tensor", [Ref(i), Ref(i), 1]) for i in range(CALLS)], [Ref(CALLS)])
    return nanoseconds(lambda: timeit.timeit(lambda: chain(x), number=1))


def measure(bench: Bench) -> Table:
    sys.path.insert(0, str(bench.tool("python")))
    with tempfile.TemporaryDirectory() as scratch:
        build_scaffold(bench, Path(scratch, DEVICE))
        import keyway.torch  # It finds its devices when it is imported.

    x = torch.ones(1, device=keyway.torch.device_name)
    check(x.device.type == DEVICE and torch.add(x, x).item() == 2, f"1 + 1 on {x.device} is {torch.add(x, x)}")
    sides = {
        "`torch.add` on the scaffold, through the bridge": partial(from_pytorch, x),
        "The same add within Keyway": partial(within_keyway, x),
        "`torch.add` on PyTorch's CPU": partial(from_pytorch, x.cpu()),
    }
    table = Table(["Call", "Time (ns)"])
    for call, time in best_in_turns(bench, sides).items():
        table.add(call, time)
    return table
