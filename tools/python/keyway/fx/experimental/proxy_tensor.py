"""Tracing a function into a graph of the calls that reach the backend."""

from collections.abc import Callable, Iterable
from typing import Any

from ... import _C, _ops
from ..._flat_call import Flat, FlatCall


class GraphModule:
    """Takes and returns what the traced function did. Arguments that are not tensors are fixed at their values."""

    def __init__(self, graph: _C.Value, inputs: Flat, outputs: Flat) -> None:
        self._graph, self._inputs, self._outputs = graph, inputs, outputs
        inputs.tensors, outputs.tensors = [], []  # Only their places matter from here on.

    def __call__(self, *args: Any) -> Any:
        given = Flat(args)
        if (given.spec, given.is_tensor, given.others) != (
            self._inputs.spec,
            self._inputs.is_tensor,
            self._inputs.others,
        ):
            traced = self._inputs.rebuild(["<tensor>"] * sum(self._inputs.is_tensor))
            raise TypeError(f"the graph was traced for arguments like {traced}")
        return self._outputs.rebuild(_C.run_graph(self._graph, given.tensors))

    @property
    def operators(self) -> list[_ops.OpOverload]:
        return [_ops.overload(name) for name in _C.graph_operators(self._graph)]

    @property
    def code(self) -> str:
        return str(_C.graph_text(self._graph))

    def __str__(self) -> str:
        return self.code


def make_fx(
    f: Callable[..., Any], *, decompose: Iterable[_ops.OpOverload] = (), tracing_mode: str = "real"
) -> Callable[..., GraphModule]:
    """`decompose` lists the operators to record as their decompositions."""
    if tracing_mode not in ("real", "fake"):
        raise ValueError(f"tracing_mode must be 'real' or 'fake', not {tracing_mode!r}")
    names = [op.name() for op in decompose]

    def trace(*args: Any) -> GraphModule:
        call = FlatCall(f, args)
        graph = _C.make_fx(call, call.inputs.tensors, tracing_mode == "fake", names)
        return GraphModule(graph, call.inputs, call.outputs)

    return trace
