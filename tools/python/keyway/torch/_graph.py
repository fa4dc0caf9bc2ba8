"""A Keyway graph, which the shim builds from words and runs on PyTorch's tensors."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Ref:
    """A value of the graph. The inputs come first, then each node's results."""

    number: int


@dataclass(frozen=True)
class Node:
    op: str
    args: Sequence[object]
    n_results: int = 1


def serves(name: str) -> bool:
    """Keyway's collectives know nothing of PyTorch's process groups."""
    return not name.startswith("_c10d_functional::") and bool(torch.ops._keyway.serves(name))


def ordered_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    return [*args, *(kwargs.get(each.name, each.default_value) for each in op._schema.arguments[len(args) :])]


def _spell(value: object) -> Iterator[str]:
    if isinstance(value, list | tuple):
        yield from ("list", str(len(value)))
        for item in value:
            yield from _spell(item)
    elif isinstance(value, Ref):
        yield from ("ref", str(value.number))
    elif isinstance(value, float):
        yield from ("float", value.hex())
    elif isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        yield from (type(value).__name__, str(value).removeprefix("torch."))
    else:
        yield from ("none" if value is None else type(value).__name__, str(value))


class Graph:
    def __init__(self, n_inputs: int, nodes: Sequence[Node], outputs: Sequence[object]) -> None:
        words = [word for values in [*(node.args for node in nodes), outputs] for word in _spell(values)]
        ops = [node.op for node in nodes]
        self._handle = torch.ops._keyway.build_graph(n_inputs, ops, [node.n_results for node in nodes], words)
        self._n_calls = len(nodes)
        weakref.finalize(self, torch.ops._keyway.free_graph, self._handle)

    def __call__(self, *inputs: object) -> list[Any]:
        with torch._C._DisableTorchDispatch():  # Modes would take it for an operator, whose results alias nothing.
            return list(torch.ops._keyway.run_graph(self._handle, self._n_calls, inputs))
