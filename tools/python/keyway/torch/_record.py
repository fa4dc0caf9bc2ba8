"""The operators of an inference graph, noted while it runs once. That takes far less time than tracing it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from ._graph import Graph, Node, Ref, ordered_arguments, serves

_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.inplace_view}


class _NeedsTracingError(Exception):
    """Raised before an operator has had any effect that the caller could see."""


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.refs = WeakIdKeyDictionary({tensor: Ref(i) for i, tensor in enumerate(inputs)})
        self.given = set(map(_storage, inputs))
        self.n_values = len(inputs)
        self.nodes: list[Node] = []

    def ref(self, tensor: torch.Tensor) -> Any:
        if tensor not in self.refs:
            raise _NeedsTracingError
        return self.refs[tensor]

    def check(self, op: Any, args: list[Any]) -> None:
        named = {parameter.name: arg for parameter, arg in zip(op._schema.arguments, args, strict=True)}
        written = [named[each.name] for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
        is_training = named.get("train", named.get("training", named.get("use_input_stats", named.get("dropout_p"))))
        draws = torch.Tag.nondeterministic_seeded in op.tags and is_training is None
        writes_input = any(_storage(tensor) in self.given for tensor in tree_leaves(written))
        gives_tensors = all("Tensor" in str(each.type) for each in op._schema.returns)
        takes_positions = "indices" in named and all(
            t is None or t.dtype == torch.int64 for t in tree_leaves(named["indices"])
        )
        varies = _UNREPEATABLE.intersection(op.tags) and not takes_positions
        if is_training or draws or writes_input or varies or not gives_tensors:
            raise _NeedsTracingError
        if not serves(op.name()):
            raise _NeedsTracingError

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.lift_fresh.default and args[0].dim() == 0:  # torch.tensor(number)
            op, args, kwargs = (
                torch.ops.aten.full.default,
                ([], args[0].item()),
                {"dtype": args[0].dtype, "device": args[0].device},
            )
        ordered = ordered_arguments(op, args, kwargs or {})
        self.check(op, ordered)
        spelled = tree_map_only(torch.Tensor, self.ref, ordered)
        result = op(*args, **kwargs or {})
        tensors = tree_leaves(result) if op._schema.returns else []
        self.nodes.append(Node(op.name(), spelled, len(tensors)))
        self.refs.update({tensor: Ref(i) for i, tensor in enumerate(tensors, self.n_values) if tensor is not None})
        self.n_values += len(tensors)
        return result


def record(module: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any] | None:
    """None unless the graph is a plain function of tensors of fixed sizes, whose operators Keyway all has."""
    is_plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) and each.layout == torch.strided for each in inputs)
    if not is_plain or torch.is_grad_enabled() or torch._C._is_any_autocast_enabled():
        return None
    if any("torch.amp" in str(getattr(node.target, "__module__", "")) for node in module.graph.nodes):
        return None
    recorder = _Recorder(inputs)
    try:
        with recorder:
            results = module(*inputs)
        outputs = [recorder.ref(result) for result in results]
        if len({*map(_storage, results)} - recorder.given) < len(results) or any(t.requires_grad for t in results):
            return None
        return Graph(len(inputs), recorder.nodes, outputs)
    except (_NeedsTracingError, NotImplementedError, TypeError):
        return None
