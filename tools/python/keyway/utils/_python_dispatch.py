"""Dispatch modes, and helpers for wrapper subclasses, with the names of `torch.utils._python_dispatch`."""

from typing import Any

from .. import _C
from .._guards import Guard, ServiceGuard
from .._ops import OpOverload
from .._subclassing import no_dispatch as no_dispatch


class TorchDispatchMode(Guard):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no __torch_dispatch__")

    def _begin(self) -> Any:
        return _C.push_mode(self)


def _get_current_dispatch_mode_stack() -> list[TorchDispatchMode]:
    return list(reversed(_C.modes()))


def _get_current_dispatch_mode() -> TorchDispatchMode | None:
    return next(iter(_C.modes()), None)


def _disable_current_modes() -> ServiceGuard:
    return ServiceGuard(_C.clear_modes)


def is_traceable_wrapper_subclass(x: object) -> bool:
    return isinstance(x, _C.TensorBase) and hasattr(x, "__tensor_flatten__") and hasattr(x, "__tensor_unflatten__")


def return_and_correct_aliasing(func: OpOverload, args: Any, kwargs: dict[str, Any] | None, out: Any) -> Any:
    """Puts each written argument in place of its result, and gives a view of a wrapper that wrapper's storage."""
    schema = func._schema
    if not any(result.alias_info for result in schema.returns):
        return out
    given = [*args, *((kwargs or {}).get(arg.name, arg.default_value) for arg in schema.arguments[len(args) :])]
    is_single = len(schema.returns) == 1
    results = _C.correct_aliasing(func.name(), given, [out] if is_single else out)
    return results[0] if is_single else tuple(results)
