"""Dispatch modes, and helpers for wrapper subclasses, with the names of `torch.utils._python_dispatch`."""

import weakref
from collections.abc import Callable
from typing import Any

from .. import _C
from .._guards import Guard, ServiceGuard
from .._keys import no_dispatch as no_dispatch
from .._ops import OpOverload

# The objects of the modes that C runs, by the addresses that C knows them by.
native_modes: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class TorchDispatchMode(Guard):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no __torch_dispatch__")

    def _begin(self) -> Any:
        _C.push_mode(self, False)
        return [self]

    def _end(self, begun: Any) -> None:
        for pushed in begun:
            _C.remove_mode(pushed)


class BaseTorchDispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        return func(*args, **(kwargs or {}))


def _get_current_dispatch_mode_stack() -> list[TorchDispatchMode]:
    pushed = _C.modes()[::-1]
    own: list[Any] = [native_modes.get(_C.identity(mode)) if isinstance(mode, _C.Value) else mode for mode in pushed]
    return [mode for mode, entry in zip(own, pushed, strict=True) if mode is entry or mode not in (None, *pushed)]


def _get_current_dispatch_mode() -> TorchDispatchMode | None:
    return next(reversed(_get_current_dispatch_mode_stack()), None)


def _disable_current_modes() -> ServiceGuard:
    return ServiceGuard(_C.clear_modes)


def is_traceable_wrapper_subclass(x: object) -> bool:
    return isinstance(x, _C.TensorBase) and hasattr(x, "__tensor_flatten__") and hasattr(x, "__tensor_unflatten__")


def transform_subclass(
    t: Any, callback: Callable[[str, Any], Any], outer_size: Any = None, outer_stride: Any = None
) -> Any:
    """The same wrapper around `callback(name, inner)` for each inner tensor."""
    names, context = t.__tensor_flatten__()
    inner = {name: callback(name, getattr(t, name)) for name in names}
    return type(t).__tensor_unflatten__(inner, context, outer_size or t.size(), outer_stride or t.stride())


def return_and_correct_aliasing(func: OpOverload, args: Any, kwargs: dict[str, Any] | None, out: Any) -> Any:
    """Puts each written argument in place of its result, and gives a view of a wrapper that wrapper's storage."""
    schema = func._schema
    if not any(result._alias_bits or result.is_write for result in schema.returns):
        return out
    is_single = len(schema.returns) == 1
    results = _C.correct_aliasing(func.name(), schema._all_arguments(args, kwargs), [out] if is_single else out)
    return results[0] if is_single else tuple(results)
