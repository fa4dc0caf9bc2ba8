"""Tracing a function into a graph."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ... import _C, _ops
from ..._flat_call import FlatCall
from ...utils._python_dispatch import TorchDispatchMode
from ..graph import GraphModule as GraphModule

Table = Mapping[_ops.OpOverload, Callable[..., Any]]


class _Decomposing(TorchDispatchMode):
    def __init__(self, table: Table) -> None:
        self.table = table

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        if func in self.table:
            with self:
                result = self.table[func](*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
        return func._call_plainly(*args, **(kwargs or {}))

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        with self:
            return function(*args)


def get_decompositions(aten_ops: Iterable[Any]) -> Table:
    """Keyway's own for these overloads and packets."""
    names = [
        name for op in aten_ops for name in (_ops.registry()[op._name] if hasattr(op, "overloads") else [op.name()])
    ]
    return {op: op._decompose for op in map(_ops.overload, names)}


def _traced(f: Callable[..., Any], args: Sequence[Any], *options: Any) -> GraphModule:
    call = FlatCall(f, args)
    graph = _C.make_fx(call, call.inputs.take_tensors(), *options)
    call.outputs.take_tensors()
    return GraphModule(graph, call.inputs, call.outputs)


def make_fx(
    f: Callable[..., Any],
    decomposition_table: Table | None = None,
    tracing_mode: str = "real",
    *,
    decompose: Iterable[_ops.OpOverload] = (),
) -> Callable[..., GraphModule]:
    """Records the calls that reach the backend. `decompose` lists operators to record as Keyway's decompositions."""
    if tracing_mode not in ("real", "fake"):
        raise ValueError(f"tracing_mode must be 'real' or 'fake', not {tracing_mode!r}")
    names = [op.name() for op in decompose]
    function = functools.partial(_Decomposing(decomposition_table).run, f) if decomposition_table else f
    return lambda *args: _traced(function, args, tracing_mode == "fake", names, False)


def _jit_trace(func: Callable[..., Any], example_inputs: Any) -> GraphModule:
    """Records the calls at the Tracer key, so that composite operators such as `linear` stay whole."""
    return _traced(
        func, example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs], False, [], True
    )
