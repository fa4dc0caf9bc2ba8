"""The backend "keyway" of torch.compile: each forward and backward graph becomes one Keyway graph."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ._graph import Graph, Node, Ref, ordered_arguments, serves
from ._imports import when_imported


def _keyway_name(target: Any) -> str:
    """Whatever is not an operator may be Python's arithmetic on sizes."""
    return str(target.name()) if isinstance(target, torch._ops.OpOverload) else f"sym::{target.__name__}"


def _ordered_arguments(node: torch.fx.Node) -> list[Any]:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return ordered_arguments(node.target, node.args, node.kwargs) if is_operator else list(node.args)


def _result_count(node: torch.fx.Node) -> int | None:
    """None for a single result, which its users take whole."""
    example = node.meta.get("val")
    if isinstance(example, list | tuple):
        return len(example)
    return 0 if isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.returns else None


def _translate(module: torch.fx.GraphModule) -> Callable[..., list[Any]]:
    constants = module.graph.find_nodes(op="get_attr")
    inputs = [*module.graph.find_nodes(op="placeholder"), *constants]
    values: dict[torch.fx.Node, Any] = {node: Ref(i) for i, node in enumerate(inputs)}
    n_values = len(inputs)
    nodes = []
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        args = map_arg(_ordered_arguments(node), values.__getitem__)
        if node.target is operator.getitem:
            values[node] = args[0][args[1]]
            continue
        count = _result_count(node)
        values[node] = Ref(n_values) if count is None else [Ref(n_values + i) for i in range(count)]
        nodes.append(Node(_keyway_name(node.target), args, 1 if count is None else count))
        n_values += nodes[-1].n_results
    graph = Graph(len(inputs), nodes, map_arg(module.graph.output_node().args[0], values.__getitem__))
    held = [operator.attrgetter(node.target)(module) for node in constants]
    return lambda *given: graph(*given, *held)


def _compile_graph(module: torch.fx.GraphModule, example_inputs: list[Any]) -> Any:
    from torch._functorch.aot_autograd import make_boxed_func

    targets = {node.target for node in module.graph.nodes if node.op == "call_function"} - {operator.getitem}
    lacking = sorted(name for name in map(_keyway_name, targets) if not serves(name))
    try:
        if lacking:
            raise NotImplementedError(f"Keyway lacks {', '.join(lacking)}")
        return make_boxed_func(_translate(module))
    except NotImplementedError as reason:
        warnings.warn(f"this graph runs call by call: {reason}", stacklevel=1)
        return make_boxed_func(module.forward)


def keyway(module: torch.fx.GraphModule, example_inputs: list[Any], **settings: Any) -> Any:
    """`mode` and `options` tune Inductor, and mean nothing here."""
    from torch._decomp import core_aten_decompositions
    from torch._dynamo.backends.common import aot_autograd

    from ._record import record

    if recorded := record(module, example_inputs):
        return recorded
    rules = {op: rule for op, rule in core_aten_decompositions().items() if not serves(op.name())}
    return aot_autograd(fw_compiler=_compile_graph, decompositions=rules)(module, example_inputs)


def _by_device(module: torch.fx.GraphModule, example_inputs: list[Any], **settings: Any) -> Any:
    """The default backend: Keyway for a graph that uses its devices, and Inductor for any other."""
    values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    ours = torch._C._get_privateuse1_backend_name()
    if any(isinstance(value, torch.Tensor) and value.device.type == ours for value in values):
        return keyway(module, example_inputs)
    inductor = torch._TorchCompileInductorWrapper(settings.get("mode"), settings.get("options"), None)
    return inductor(module, example_inputs)


def _join(registry: Any) -> None:
    registry.register_backend(keyway)
    if hasattr(registry, "set_default_backend") and registry.get_default_backend() == "inductor":
        registry.set_default_backend(_by_device)


def register() -> None:
    when_imported("torch._dynamo.backends.registry", _join)
