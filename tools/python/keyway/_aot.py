"""AOT autograd: a function and its gradient as a pair of compiled graphs."""

from collections.abc import Callable
from typing import Any

from . import _C
from ._flat_call import Flat, FlatCall
from .fx.graph import GraphModule


class aot_function:
    """Traces `fn` once for each kind of arguments. `graphs` has the forward and the backward graph of each trace."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._function = fn
        self._traces: list[tuple[Any, _C.Value, Flat]] = []
        self.graphs: list[tuple[GraphModule, GraphModule]] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = FlatCall(lambda args, kwargs: self._function(*args, **kwargs), (args, kwargs))
        inputs, tensors = call.inputs, call.inputs.tensors
        memory = list(map(_C.storage_identity, tensors))
        facts = [(type(x), x.dtype, x.device, x.shape, x.stride(), x.requires_grad) for x in tensors]
        kind = inputs.spec, inputs.is_tensor, inputs.others, facts, list(map(memory.index, memory)), _C.grad_enabled()
        found = next((trace for trace in self._traces if trace[0] == kind), None)
        if not found:
            pair, forward, backward = _C.new_aot(call, tensors)
            self.graphs.append((GraphModule(forward), GraphModule(backward)))
            self._traces.append(found := (kind, pair, call.outputs))
        return found[2].rebuild(_C.run_aot(found[1], tensors))
