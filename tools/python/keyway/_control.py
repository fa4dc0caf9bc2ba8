"""Branches and loops that tracing, fake tensors and vmap can follow."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _C
from ._flat_call import Flat
from ._guards import ServiceGuard
from ._keys import outside_transforms
from ._ops import aten, ops
from ._subclasses import FakeTensorMode
from .overrides import Kwargs, TorchFunctionMode
from .utils._pytree import tree_leaves, tree_map_only

Function = Callable[..., Any]


def _stand_in(x: Any) -> Any:
    return aten.empty._call_plainly(_C.sizes(x), dtype=_C.dtype(x), device=_C.device(x))


class _Capturing(TorchFunctionMode):
    """Puts a graph's inputs in place of the tensors that a function finds around itself, or else lists those."""

    def __init__(self, captured: list[Any], inputs: list[Any], n_operands: int) -> None:
        self.captured, self.own = captured, {id(x): x for x in inputs}
        self.own |= {id(outer): inner for outer, inner in zip(captured, inputs[n_operands:], strict=False)}

    def inside(self, x: Any) -> Any:
        if id(x) not in self.own:
            self.captured.append(x)
            self.own[id(x)] = _stand_in(x)
        return self.own[id(x)]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
        args, kwargs = tree_map_only(_C.TensorBase, self.inside, (args, kwargs or {}))
        result = func(*args, **kwargs)
        self.own |= {id(x): x for x in Flat(result).tensors}
        return result


def _graphs(functions: Sequence[Function], operands: Flat) -> tuple[list[_C.Value], list[Any], Flat]:
    """A graph for each, which takes the operands and then the captured tensors; those; and the last one's outputs."""
    captured: list[Any] = []
    outputs: list[Flat] = []

    def trace(function: Function) -> _C.Value:
        def run(inputs: list[Any]) -> list[Any]:
            with _Capturing(captured, inputs, len(operands.tensors)) as mode:
                result = function(*operands.rebuild(inputs))
            outputs.append(Flat(tree_map_only(_C.TensorBase, mode.inside, result)))
            return outputs[-1].tensors

        with FakeTensorMode():
            examples = list(map(_stand_in, operands.tensors + captured))
        graph: _C.Value = _C.make_fx(run, examples, True, [], False)
        return graph

    with ServiceGuard(_C.clear_modes), outside_transforms(), ServiceGuard(_C.exclude_key, "Functionalize", True):
        n_captured = -1
        while n_captured < len(captured):
            n_captured, graphs = len(captured), list(map(trace, functions))
    return graphs, captured, outputs[-1]


def _is_plain(tree: Any) -> bool:
    """Whether Python can just run the function, as nothing follows the calls."""
    followers = _C.keys_of("Python") | _C.keys_of("FuncTorchBatched") | _C.keys_of("Tracer")
    tensors = [x for x in tree_leaves(tree) if isinstance(x, _C.TensorBase)]
    keys = [_C.thread_keys(True), *map(_C.keys, tensors)]
    return not any(found & followers for found in keys) and not any(x.is_meta for x in tensors)  # type: ignore[attr-defined]


def cond(pred: Any, true_fn: Function, false_fn: Function, operands: Sequence[Any] = ()) -> Any:
    if not isinstance(pred, _C.TensorBase) or _is_plain((pred, operands)):
        return (true_fn if pred else false_fn)(*operands)
    flat = Flat(tuple(operands))
    graphs, captured, outputs = _graphs((true_fn, false_fn), flat)
    return outputs.rebuild(ops.higher_order.cond(pred, *graphs, flat.tensors + captured))


def while_loop(cond_fn: Function, body_fn: Function, carried_inputs: Sequence[Any]) -> tuple[Any, ...]:
    carried = tuple(carried_inputs)
    if _is_plain(carried):
        while cond_fn(*carried):
            carried = tuple(body_fn(*carried))
        return carried
    flat = Flat(carried)
    if flat.others:
        raise TypeError(f"a traced loop carries only tensors, not {flat.others}")
    graphs, captured, _ = _graphs((cond_fn, body_fn), flat)
    return tuple(flat.rebuild(ops.higher_order.while_loop(*graphs, flat.tensors, captured)))
