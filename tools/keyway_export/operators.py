"""Rewrites the operators that Keyway lacks."""

import json
import operator
import subprocess
from typing import Any

import torch

from . import CannotExport


def keyway_operators(keyway: str) -> set[str]:
    try:
        listing = subprocess.run([keyway, "ops", "--json"], check=True, stdout=subprocess.PIPE)
    except (OSError, subprocess.CalledProcessError) as error:
        raise CannotExport(f"cannot list Keyway's operators ({error}); give the command's path with --keyway") from None
    return {row["name"] for row in json.loads(listing.stdout)["operators"]}


def all_nodes(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    modules = [module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    return [node for module in modules for node in module.graph.nodes]


def keyway_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    space = "higher_order" if isinstance(target, torch._ops.HigherOrderOperator) else "sym"
    return f"{space}::{target.__name__}"


def missing_operators(program: torch.export.ExportedProgram, known: set[str]) -> dict[str, Any]:
    called = {node.target for node in all_nodes(program) if node.op == "call_function"}
    called.discard(operator.getitem)  # Saving folds it into the node before.
    return {keyway_name(target): target for target in called if keyway_name(target) not in known}


def decompose(program: torch.export.ExportedProgram, known: set[str]) -> torch.export.ExportedProgram:
    """Leaves whole every operator that Keyway has, as it may have a fused kernel for it."""
    missing = missing_operators(program, known)
    if not missing:
        return program
    print("decomposing", *sorted(missing))
    overloads = [target for target in missing.values() if isinstance(target, torch._ops.OpOverload)]
    table = torch._decomp.get_decompositions(overloads) | torch.export.default_decompositions().materialize()
    program = program.run_decompositions({op: rule for op, rule in table.items() if keyway_name(op) not in known})
    if missing := missing_operators(program, known):
        raise CannotExport("Keyway lacks these, and PyTorch cannot decompose them: " + ", ".join(sorted(missing)))
    return program
