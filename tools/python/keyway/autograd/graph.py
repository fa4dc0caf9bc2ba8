"""Reading the recorded graph, and deciding what it keeps."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import _C
from .._guards import DecoratingGuard

_nodes: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()


class Node:
    """A tensor's `grad_fn`. It keeps `_saved_self` and the like; a Function's has its context's attributes."""

    def __init__(self, handle: _C.Value) -> None:
        self._handle = handle

    def name(self) -> str:
        return _C.node_name(self._handle) or "AccumulateGrad"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple((_node(handle), output) for handle, output in _C.next_edges(self._handle))

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(_C.saved(self._handle, ""))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_saved_") and (saved := _C.saved(self._handle, name.removeprefix("_saved_"))) is not None:
            return saved
        if not name.startswith("_handle") and (context := _C.node_state(self._handle)):
            return getattr(context, name)
        raise AttributeError(f"this node has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{self.name()}>"


@functools.cache
def _node_class(name: str | None) -> type[Node]:
    """Named as PyTorch would: `MulBackward0` for an ATen operator, and `SquareBackward` for a Function."""
    if name and name.startswith("aten::"):
        return type(name.removeprefix("aten::").partition(".")[0].title().replace("_", "") + "Backward0", (Node,), {})
    return type(f"{name}Backward" if name else "AccumulateGrad", (Node,), {})


def _node(handle: _C.Value | None) -> Node | None:
    return _nodes.setdefault(_C.identity(handle), _node_class(_C.node_name(handle))(handle)) if handle else None


def _grad_fn(x: Any) -> Node | None:
    return _node(_C.edge_of(x)[0]) if _C.grad_fn_name(x) else None


@dataclass(frozen=True)
class RemovableHandle:
    _handle: _C.Value

    def remove(self) -> None:
        _C.remove_grad_hook(self._handle)


@dataclass(frozen=True)
class _Packed:
    """The extension would convert a list or a number, and leaves this alone."""

    contents: Any


class saved_tensors_hooks(DecoratingGuard):
    """The graph keeps `pack_hook(tensor)` in place of each tensor that it saves, and gives that to `unpack_hook`."""

    def __init__(self, pack_hook: Callable[[Any], Any], unpack_hook: Callable[[Any], Any]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def _begin(self) -> Any:
        return _C.set_saved_tensor_hooks(self)

    def _pack(self, x: Any) -> _Packed:
        return _Packed(self.pack_hook(x))

    def _unpack(self, packed: _Packed) -> Any:
        return self.unpack_hook(packed.contents)


class save_on_cpu(saved_tensors_hooks):
    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.device, x.detach().cpu()), lambda packed: packed[1].to(packed[0]))
