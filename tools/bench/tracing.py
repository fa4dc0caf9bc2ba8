#!/usr/bin/env python3
"""Times tracing an exported model to forward and backward graphs on fake tensors, in Keyway and in PyTorch, in turns.

Neither time includes loading the model. PyTorch traces for the CPU: its autograd engine needs a GPU to trace for one.
"""

import argparse
import re
import statistics
import subprocess
import time
from pathlib import Path

import torch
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
    raise SystemExit("PyTorch made no forward graph")


def keyway_milliseconds(keyway: Path, model: Path, device: str) -> float:
    command = [str(keyway), "trace", str(model), "--backward", "--time", "--device", device]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"in ([\d.]+) ms", report)[0])


class Flat(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """An exported program that takes its inputs in order, and returns a list."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        self.inner = program.module(check_guards=False)
        self.in_spec = program.call_spec.in_spec

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        args, kwargs = torch.utils._pytree.tree_unflatten(inputs, self.in_spec)
        return list(torch.utils._pytree.tree_leaves(self.inner(*args, **kwargs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keyway", type=Path, help="the keyway command")
    parser.add_argument("model", type=Path, help="a .pt2 file")
    parser.add_argument("--device", default="cuda", help="that Keyway traces for; it need not be present")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()

    program = torch.export.load(args.model)
    module = Flat(program)
    inputs = torch.utils._pytree.tree_leaves(program.example_inputs)
    ours, theirs = [], []
    for _ in range(args.turns):
        ours.append(keyway_milliseconds(args.keyway, args.model, args.device))
        theirs.append(pytorch_milliseconds(module, inputs))
    keyway, pytorch = statistics.median(ours), statistics.median(theirs)
    print(f"Keyway {keyway:.1f} ms, PyTorch {pytorch:.0f} ms: {pytorch / keyway:.0f} times faster")


if __name__ == "__main__":
    main()
