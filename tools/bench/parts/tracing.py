"""Tracing distilgpt2 to forward and backward graphs on fake tensors. Neither time includes loading the model.

Keyway traces for a GPU that need not be there. PyTorch traces for the CPU, as its autograd engine would need the GPU.
"""

import time
from functools import partial
from pathlib import Path

import torch
import zoo
from harness import Bench, Failure, best_in_turns, number_in, run_process
from report import Table
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import default_partition


class Traced(Exception):
    """Ends PyTorch's work once it has both graphs, before it runs or compiles either."""


def pytorch_milliseconds(module: torch.nn.Module, inputs: list[torch.Tensor]) -> float:
    def stop(graph: torch.fx.GraphModule, examples: list[torch.Tensor]) -> None:
        raise Traced

    start = time.perf_counter()
    try:
        aot_module_simplified(module, inputs, fw_compiler=stop, partition_fn=default_partition)
    except Traced:
        return 1e3 * (time.perf_counter() - start)
    raise Failure("PyTorch made no forward graph")


def keyway_milliseconds(bench: Bench, model: Path) -> float:
    traced = run_process([bench.tool("keyway"), "trace", model, "--backward", "--time", "--device=cuda"])
    return number_in(traced.output, "in # ms")


class Flat(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """An exported program that takes its inputs in order, and returns a list."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        self.inner = program.module(check_guards=False)
        self.in_spec = program.call_spec.in_spec

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        args, kwargs = torch.utils._pytree.tree_unflatten(inputs, self.in_spec)
        return list(torch.utils._pytree.tree_leaves(self.inner(*args, **kwargs)))


def measure(bench: Bench) -> Table:
    model = zoo.exported(bench, "distilgpt2_1x128") / "model.pt2"
    program = torch.export.load(model)
    inputs = torch.utils._pytree.tree_leaves(program.example_inputs)
    sides = {"Keyway": partial(keyway_milliseconds, bench, model)}
    sides["PyTorch"] = partial(pytorch_milliseconds, Flat(program), inputs)
    ours, theirs = best_in_turns(bench, sides).values()
    table = Table(["Model", "Keyway (ms)", "PyTorch (ms)", "Times faster"])
    table.add("distilgpt2, 1 x 128", ours, theirs, theirs / ours)
    return table
