"""`__torch_function__`: modes, innermost first, then subclasses before their parents, then left to right."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, cast

from . import _C
from ._errors import ArgumentError
from ._guards import F

Kwargs = dict[str, Any]


class _State(threading.local):
    def __init__(self) -> None:
        self.modes: list[TorchFunctionMode] = []
        self.modes_on = True
        self.subclasses_on = True


_state = _State()


class TorchFunctionMode:
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no __torch_function__")

    def __enter__(self) -> Self:
        _state.modes.append(self)
        _C.count_function_modes(1)
        return self

    def __exit__(self, *exception: object) -> None:
        if not _state.modes or _state.modes[-1] is not self:
            raise RuntimeError(f"this {type(self).__name__} is not the thread's innermost function mode")
        _state.modes.pop()
        _C.count_function_modes(-1)


@contextlib.contextmanager
def _switched(modes_on: bool, subclasses_on: bool) -> Iterator[None]:
    before = _state.modes_on, _state.subclasses_on
    _state.modes_on, _state.subclasses_on = modes_on, subclasses_on
    try:
        yield
    finally:
        _state.modes_on, _state.subclasses_on = before


def DisableTorchFunctionSubclass() -> contextlib.AbstractContextManager[None]:
    return _switched(_state.modes_on, False)


def DisableTorchFunction() -> contextlib.AbstractContextManager[None]:
    return _switched(False, False)


def _disabled_torch_function_impl(func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
    with DisableTorchFunctionSubclass():
        return func(*args, **(kwargs or {}))


def _overriding(arguments: Iterable[Any]) -> list[Any]:
    """The first argument of each class that overrides, in the order that they are asked."""
    found: list[Any] = []
    for argument in arguments if _state.subclasses_on else ():
        for item in argument if isinstance(argument, tuple | list) else (argument,):
            if _C.may_be_overridden((item,), {}, False) and all(type(item) is not type(other) for other in found):
                parents = (i for i, other in enumerate(found) if isinstance(item, type(other)))
                found.insert(next(parents, len(found)), item)
    return found


def _has_mode() -> bool:
    return _state.modes_on and bool(_state.modes)


def _ask(func: Any, overriding: list[Any], args: Any, kwargs: Kwargs) -> Any:
    types = tuple(map(type, overriding))
    if _has_mode():
        mode = _state.modes.pop()
        try:
            result = mode.__torch_function__(func, types, args, kwargs)
        finally:
            _state.modes.append(mode)
        if result is not NotImplemented:
            return result
    for argument in overriding:
        result = argument.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    asked = [cls.__name__ for cls in (*map(type, _state.modes[-1:]), *types)]
    raise ArgumentError(f"no implementation found for {func.__name__}: the __torch_function__ of {asked} declined it")


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return _has_mode() or bool(_overriding(relevant_args))


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(public_api: Any, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    return _ask(public_api, _overriding(relevant_args), args, kwargs)


def is_tensor_like(value: object) -> bool:
    return hasattr(type(value), "__torch_function__")


def _call_overridden(func: Any, args: tuple[Any, ...], kwargs: Kwargs | None) -> Any:
    """Where the extension sends a call that a mode or an argument may override."""
    kwargs = kwargs or {}
    overriding = _overriding((*args, *kwargs.values()))
    if not overriding and not _has_mode():
        return func._call_plainly(*args, **kwargs)
    method = getattr(func, "_seen_as", None)  # Hooks see `a + b` as Tensor.add.
    if method is None:
        return _ask(func, overriding, args, kwargs)
    try:
        return _ask(method, overriding, args, kwargs)
    except ArgumentError:
        return NotImplemented


def _overridable(function: F) -> F:
    """Shows a function that is written in Python to `__torch_function__`."""

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        if _C.may_be_overridden(args, kwargs, True):
            return _call_overridden(public, args, kwargs)
        return function(*args, **kwargs)

    public.__dict__["_call_plainly"] = function
    return cast(F, public)


def resolve_name(function: Callable[..., Any]) -> str | None:
    return getattr(function, "__qualname__", None)
