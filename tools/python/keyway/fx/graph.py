"""A traced graph, to run and to read."""

from __future__ import annotations

import collections
import functools
import operator
from dataclasses import dataclass, field
from typing import Any

from .. import _C, _ops
from .._flat_call import Flat
from .._guards import ServiceGuard
from .._subclasses import FakeTensorMode
from ..utils._pytree import tree_leaves


@dataclass(eq=False, repr=False)
class Node:
    """As in `torch.fx`: `op` is "placeholder", "get_attr", "call_function" or "output", and `meta["val"]` is fake."""

    op: str
    name: str
    target: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    users: dict[Node, None] = field(default_factory=dict)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(dict.fromkeys(leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, Node)))

    def __repr__(self) -> str:
        return self.name


class Graph:
    """A description. Changing it does not change what runs."""

    def __init__(self, handle: _C.Value) -> None:
        inputs, calls, outputs, self._examples = _C.describe_graph(handle)
        self.nodes: list[Node] = []
        self.attributes: dict[str, Any] = {}
        self._uses: collections.Counter[str] = collections.Counter()
        self._fake_mode = FakeTensorMode()
        self._by_value = {
            value: self._add("placeholder", f"arg{i}", f"arg{i}", [value]) for i, value in enumerate(inputs)
        }
        for call in calls:
            self._add_call(*call)
        results = self._argument(outputs)
        self._add("output", "output", "output", [], results[0] if len(results) == 1 else tuple(results))

    def _example(self, value: int) -> Any:
        if not self._examples[value]:
            return None
        dtype, sizes, strides, device = self._examples[value]
        with ServiceGuard(_C.clear_modes), self._fake_mode:
            return _ops.aten.empty_strided._call_plainly(sizes, strides, dtype=dtype, device=device)

    def _add(self, op: str, stem: str, target: Any, values: list[int], /, *args: Any, **kwargs: Any) -> Node:
        node = Node(op, f"{stem}_{self._uses[stem]}" if self._uses[stem] else stem, target, args, kwargs)
        self._uses[stem] += 1
        if values:
            node.meta["val"] = self._example(values[0]) if len(values) == 1 else tuple(map(self._example, values))
        for source in node.all_input_nodes:
            source.users[node] = None
        self.nodes.append(node)
        return node

    def _argument(self, described: Any) -> Any:
        if isinstance(described, list):
            return self._by_value[described[1]] if described[0] == "ref" else list(map(self._argument, described[1:]))
        if not isinstance(described, _C.TensorBase) and type(described) is not _C.Value:
            return described
        name = f"_constant{len(self.attributes)}"
        self.attributes[name] = described if isinstance(described, _C.TensorBase) else GraphModule(described)
        return self._add("get_attr", name, name, [])

    def _add_call(self, name: str, described: Any, first: int, n_results: int) -> None:
        op = _ops.overload(name)
        given = list(zip(op._schema.arguments, self._argument(described), strict=False))
        is_default = [argument.has_default_value() and value == argument.default_value for argument, value in given]
        kwargs = {
            arg.name: value
            for (arg, value), usual in zip(given, is_default, strict=True)
            if arg.kwarg_only and not usual
        }
        args = [value for argument, value in given if not argument.kwarg_only]
        while args and is_default[len(args) - 1]:
            args.pop()
        values = list(range(first, first + n_results))
        node = self._add("call_function", op._opname, op, values, *args, **kwargs)
        is_single = n_results == 1 and not op._schema.returns[0].type.endswith("[]")
        for i, value in enumerate(values):
            self._by_value[value] = (
                node if is_single else self._add("call_function", "getitem", operator.getitem, [value], node, i)
            )

    def find_nodes(self, *, op: str, target: Any = None) -> list[Node]:
        return [node for node in self.nodes if node.op == op and target in (None, node.target)]


class GraphModule:
    """Takes and returns what the traced function did. Arguments that are not tensors are fixed at their values."""

    def __init__(self, handle: _C.Value, inputs: Flat | None = None, outputs: Flat | None = None) -> None:
        """Without the trees it takes tensors, and gives a list."""
        self._graph, self._inputs, self._outputs = handle, inputs, outputs

    def __call__(self, *args: Any) -> Any:
        if not self._inputs or not self._outputs:
            return _C.run_graph(self._graph, args)
        given, traced = Flat(args), self._inputs
        if (given.spec, given.is_tensor, given.others) != (traced.spec, traced.is_tensor, traced.others):
            raise TypeError(
                f"the graph was traced for arguments like {traced.rebuild(['<tensor>'] * len(traced.is_tensor))}"
            )
        return self._outputs.rebuild(_C.run_graph(self._graph, given.tensors))

    forward = __call__

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph(self._graph)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_constant") and name in self.graph.attributes:
            return self.graph.attributes[name]
        raise AttributeError(f"a GraphModule has no attribute {name!r}")

    @property
    def operators(self) -> list[_ops.OpOverload]:
        return [_ops.overload(call[0]) for call in _C.describe_graph(self._graph)[1]]

    @property
    def code(self) -> str:
        return str(_C.graph_text(self._graph))

    def __str__(self) -> str:
        return self.code
