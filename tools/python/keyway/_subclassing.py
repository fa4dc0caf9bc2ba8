"""Making tensors of Python subclasses, and telling the hooks layer about the classes."""

from __future__ import annotations

from collections.abc import Sequence
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, TypeVar

from . import _C, _constants
from ._guards import ServiceGuard
from ._ops import aten
from .overrides import Kwargs, _disabled_torch_function_impl

if TYPE_CHECKING:
    from ._tensor import Tensor

T = TypeVar("T", bound="Tensor")

# The classes of the subclasses that are written in C, by their names there.
native_classes: dict[str, type[Tensor]] = {}


def no_dispatch() -> ServiceGuard:
    """Switches off dispatch modes and `__torch_dispatch__`."""
    return ServiceGuard(_C.exclude_key, "Python")


def dispatch_below(func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
    with no_dispatch():
        return func._call_plainly(*args, **(kwargs or {}))


class _Flattened:
    def __init__(self, names: list[str], context: Any) -> None:
        self.names, self.context = names, context


def _flatten(x: Any) -> tuple[list[Tensor], _Flattened]:
    names, context = x.__tensor_flatten__() if hasattr(x, "__tensor_flatten__") else ([], None)
    return [getattr(x, name) for name in names], _Flattened(names, context)


def _unflatten(inner: list[Tensor], flat: _Flattened, like: Any) -> Any:
    by_name = dict(zip(flat.names, inner, strict=True))
    return type(like).__tensor_unflatten__(by_name, flat.context, like.shape, tuple(_C.strides(like)))


def _defines(cls: type, name: str, base: type) -> bool:
    return next(owner for owner in cls.__mro__ if name in vars(owner)) is not base


def prepare(cls: type[Tensor], base: type[Tensor]) -> None:
    # Only what is in `__dict__` stays with a tensor that Python has dropped and C still holds.
    for name, member in list(vars(cls).items()):
        if isinstance(member, MemberDescriptorType):
            delattr(cls, name)
    if not _defines(cls, "__torch_dispatch__", base):
        return
    if not _defines(cls, "__torch_function__", base):
        cls.__torch_function__ = _disabled_torch_function_impl  # type: ignore[method-assign]
    cls._subclass = _C.new_subclass(cls.__name__, cls, cls._subclass, _flatten, _unflatten)


def adopt(cls: type[T], fresh: Tensor) -> T:
    """Gives `cls` a tensor that nobody else has seen."""
    if type(fresh) is cls:
        return fresh
    if _C.has_key(fresh, "Python") and not _C.address(fresh) and _C.numel(fresh) > 0:
        raise RuntimeError(f"a {type(fresh).__name__} has no memory of its own, so it cannot become a {cls.__name__}")
    made: T = _C.adopt(cls, fresh)
    _C.set_subclass(made, cls._subclass)
    return made


def converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, tuple | list) and not isinstance(result, _constants.Size):
        return getattr(result, "_make", type(result))(converted(item, cls) for item in result)
    is_plain = isinstance(result, _C.TensorBase) and not isinstance(result, cls)
    return result.as_subclass(cls) if is_plain else result


def make_subclass(cls: type[T], data: Tensor, require_grad: bool = False) -> T:
    with ServiceGuard(_C.clear_modes):
        made = adopt(cls, aten.detach.default._call_plainly(data))
    if require_grad:
        _C.set_requires_grad(made, True)
    return made


def make_wrapper_subclass(
    cls: type[T],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    storage_offset: int | None = None,
    memory_format: _constants.memory_format | None = None,
    dtype: _constants.dtype | None = None,
    layout: _constants.layout = _constants.strided,
    device: _constants.device | str | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
) -> T:
    if cls._subclass is None:
        raise TypeError(f"{cls.__name__} must define __torch_dispatch__ to be a wrapper")
    if strides is None and memory_format is not None:
        with no_dispatch():
            strides = _C.strides(aten.empty._call_plainly(size, device="meta", memory_format=memory_format))
    made = adopt(cls, _C.new_shell(size, strides, storage_offset or 0, dtype or _constants.float32, layout, device))
    if requires_grad:
        _C.set_requires_grad(made, True)
    return made


def describe(x: Tensor, name: str) -> str:
    if _C.has_key(x, "Python") and not _C.address(x):
        text = f"tensor(..., size={tuple(x.shape)}, dtype={x.dtype}, device='{x.device}')"
    else:
        with no_dispatch(), ServiceGuard(_C.set_grad_enabled, False):
            text = _C.text(x)
    if x.grad_fn:
        text = text.replace(", requires_grad=True", "")
    history = f", grad_fn={x.grad_fn}" if x.grad_fn else ""
    return f"{name}{text.removeprefix('tensor')[:-1]}{history})"
