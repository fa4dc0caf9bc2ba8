"""Making tensors of Python subclasses, and telling the hooks layer about the classes."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Sequence
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, TypeVar

from . import _C, _constants
from ._guards import ServiceGuard
from ._keys import no_dispatch, outside_transforms
from ._ops import aten
from .overrides import Kwargs, _disabled_torch_function_impl

if TYPE_CHECKING:
    from ._tensor import Tensor

T = TypeVar("T", bound="Tensor")

# The classes of the subclasses that are written in C, by their names there.
native_classes: dict[str, type[Tensor]] = {}

# What each policy has the hook answer.
_POLICIES = {None: (), "strides": ("strides",), "sizes": ("strides", "sizes")}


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


def prepare(cls: type[Tensor]) -> None:
    # Python empties slots when it drops an object, though C may still hold the tensor.
    for name, member in list(vars(cls).items()):
        if isinstance(member, MemberDescriptorType):
            delattr(cls, name)
    _record_of(cls)


def _record_of(cls: Any) -> _C.Value | None:
    """What the hooks layer knows the class by, if it has a dispatch hook. That may be set after the class is made."""
    if getattr(cls, "__torch_dispatch__", dispatch_below) is dispatch_below:
        return None
    if "_record" not in vars(cls):
        if next(owner for owner in cls.__mro__ if "__torch_function__" in vars(owner)).__module__ == "keyway":
            cls.__torch_function__ = _disabled_torch_function_impl
        parent = next(filter(None, map(_record_of, cls.__bases__)), None)
        cls._record = _C.new_subclass(cls.__name__, cls, parent, _flatten, _unflatten)
    record: _C.Value = cls._record
    return record


def _finalize_only_at_the_end(cls: Any) -> None:
    finalizer = cls.__del__

    @functools.wraps(finalizer)
    def finalize(self: Tensor) -> None:
        if not _C.defer_finalizer(self):
            finalizer(self)

    vars(finalize)["_defers"] = True
    cls.__del__ = finalize


def is_hollow(x: Any) -> bool:
    """Whether it is a wrapper, with no memory of its own."""
    return bool(_C.has_key(x, "Hollow"))


def adopt(cls: type[T], fresh: Tensor) -> T:
    """Gives `cls` a tensor that nobody else has seen."""
    if type(fresh) is cls:
        return fresh
    if _C.has_key(fresh, "Python") and (is_hollow(fresh) or type(fresh) in native_classes.values()):
        raise RuntimeError(f"a {type(fresh).__name__} has no memory of its own, so it cannot become a {cls.__name__}")
    if hasattr(cls, "__del__") and not hasattr(cls.__del__, "_defers"):  # type: ignore[attr-defined]
        _finalize_only_at_the_end(cls)
    made: T = _C.adopt(cls, fresh)
    _C.set_subclass(made, _record_of(cls))
    return made


def converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, _C.TensorBase):
        return result if isinstance(result, cls) else as_subclass(result, cls)
    if isinstance(result, tuple | list) and not isinstance(result, _constants.Size):
        return getattr(result, "_make", type(result))(converted(item, cls) for item in result)
    return result


def as_subclass(x: Any, cls: type[T]) -> T:
    with ServiceGuard(_C.clear_modes):
        return adopt(cls, aten.alias.default._call_plainly(x))


def _finish(made: T, requires_grad: bool, policy: str | None, asks_device: bool, asks_layout: bool) -> T:
    if policy not in _POLICIES:
        raise ValueError(f"dispatch_sizes_strides_policy must be 'sizes' or 'strides', not {policy!r}")
    if policy or asks_device or asks_layout:
        made._asks = (*_POLICIES[policy], *["device"] * asks_device, *["layout"] * asks_layout)
    if requires_grad:
        _C.set_requires_grad(made, True)
    return made


def make_subclass(
    cls: type[T],
    data: Tensor,
    require_grad: bool = False,
    dispatch_sizes_strides_policy: str | None = None,
    dispatch_device: bool = False,
    dispatch_layout: bool = False,
) -> T:
    with ServiceGuard(_C.clear_modes):
        made = adopt(cls, aten.detach.default._call_plainly(data))
    return _finish(made, require_grad, dispatch_sizes_strides_policy, dispatch_device, dispatch_layout)


def make_wrapper_subclass(
    cls: type[T],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    storage_offset: int | None = None,
    memory_format: _constants.memory_format | None = None,
    dtype: _constants.dtype | None = None,
    layout: _constants.layout | None = None,
    device: _constants.device | str | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    dispatch_sizes_strides_policy: str | None = None,
    dispatch_device: bool = False,
    dispatch_layout: bool = False,
) -> T:
    if _record_of(cls) is None:
        raise TypeError(f"{cls.__name__} must define __torch_dispatch__ to be a wrapper")
    if strides is None and memory_format is not None:
        with no_dispatch():
            strides = _C.strides(aten.empty._call_plainly(size, device="meta", memory_format=memory_format))
    dtype, layout = dtype or _C.default_dtype(), layout or _constants.strided
    made = adopt(cls, _C.new_shell(size, strides, storage_offset or 0, dtype, layout, device))
    return _finish(made, requires_grad, dispatch_sizes_strides_policy, dispatch_device, dispatch_layout)


def describe(x: Tensor, name: str, contents: str | None = None) -> str:
    if wrapper := _C.describe_wrapper(x):
        value, level, is_batched = wrapper
        kind, dim = ("BatchedTensor", "bdim=0, ") if is_batched else ("GradTrackingTensor", "")
        return f"{kind}(lvl={level}, {dim}value=\n{textwrap.indent(repr(value), ' ' * 4)}\n)"
    if contents is not None:
        text = f"tensor({contents}{', requires_grad=True' * _C.requires_grad(x)})"
    elif _C.has_key(x, "Python") and not _C.address(x):
        where = "" if _C.device(x).type == "cpu" else f", device='{_C.device(x)}'"
        kind = "" if _C.dtype(x) is _C.default_dtype() else f", dtype={_C.dtype(x)}"
        text = f"tensor(...{where}, size={tuple(_C.sizes(x))}{kind}{', requires_grad=True' * _C.requires_grad(x)})"
    else:
        with no_dispatch(), outside_transforms(), ServiceGuard(_C.set_grad_enabled, False):
            text = _C.text(x)
    if history := _C.grad_fn_name(x):
        text = text.replace(", requires_grad=True", "")
    return f"{name}{text.removeprefix('tensor')[:-1]}{f', grad_fn=<{history}>' if history else ''})"
