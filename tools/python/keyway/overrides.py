"""`__torch_function__`: modes, innermost first, then subclasses before their parents, then left to right."""

import copyreg
import functools
import importlib
import pkgutil
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, cast

from . import _C
from ._errors import Declined
from ._guards import Acting, F, Guard, ServiceGuard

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
        places = [i for i, mode in enumerate(_state.modes) if mode is self]
        if not places:
            raise RuntimeError(f"this {type(self).__name__} was not entered on this thread")
        del _state.modes[places[-1]]
        _C.count_function_modes(-1)


class BaseTorchFunctionMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
        return func(*args, **(kwargs or {}))


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return list(_state.modes)


def _get_current_function_mode() -> TorchFunctionMode | None:
    return _state.modes[-1] if _state.modes else None


class _Switched(Guard):
    def __init__(self, **switches: bool) -> None:
        self._switches = switches

    def _begin(self) -> Any:
        before = {name: getattr(_state, name) for name in self._switches}
        vars(_state).update(self._switches)
        return before

    def _end(self, begun: Any) -> None:
        vars(_state).update(begun)


def DisableTorchFunctionSubclass() -> Guard:
    return _Switched(subclasses_on=False)


def DisableTorchFunction() -> Guard:
    return _Switched(modes_on=False, subclasses_on=False)


def _EnableTorchFunction() -> Acting:
    return Acting(_Switched(modes_on=True, subclasses_on=True))


def enable_reentrant_dispatch() -> Guard:
    """For a dispatch hook: autograd and the other layers see its calls."""
    return ServiceGuard(_C.restore_call_keys)


def _disabled_torch_function_impl(func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
    before, _state.subclasses_on = _state.subclasses_on, False
    try:
        return func(*args, **(kwargs or {}))
    finally:
        _state.subclasses_on = before


def _is_foreign_tensor(value: object) -> bool:
    """PyTorch's own tensors have a `__torch_function__` too, but here they are only data."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, _C.TensorBase)


def _overriding(arguments: Iterable[Any]) -> list[Any]:
    """The first argument of each class that overrides, in the order that they are asked."""
    found: list[Any] = []
    for argument in arguments if _state.subclasses_on else ():
        for item in argument if isinstance(argument, tuple | list) else (argument,):
            if (
                _C.overrides(item)
                and not _is_foreign_tensor(item)
                and all(type(item) is not type(other) for other in found)
            ):
                parents = (i for i, other in enumerate(found) if issubclass(type(item), type(other)))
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
    raise Declined(f"no implementation found for {func.__name__}: the __torch_function__ of {asked} declined it")


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return bool(_overriding(tuple(relevant_args))) or _has_mode()


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(public_api: Any, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    return _ask(public_api, _overriding(relevant_args), args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[F], F]:
    """`dispatcher` takes the function's arguments, and gives those that may override it."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(public, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return cast(F, public)

    return decorate


def is_tensor_like(value: object) -> bool:
    return hasattr(type(value), "__torch_function__")


def _call_overridden(func: Any, args: tuple[Any, ...], kwargs: Kwargs | None) -> Any:
    """Where the extension sends a call that a mode or an argument may override."""
    kwargs = kwargs or {}
    overriding = _overriding((*args, *kwargs.values()))
    if not overriding and not _has_mode():
        return func._call_plainly(*args, **kwargs)
    facts = vars(func)
    if "_as_hooks_see" in facts:
        args, kwargs = facts["_as_hooks_see"](args, kwargs)
    try:
        return _ask(facts.get("_seen_as", func), overriding, args, kwargs or {})
    except TypeError:
        if "_is_binary" in facts:
            return NotImplemented
        raise


def _overridable(function: F) -> F:
    """Shows a function that is written in Python to `__torch_function__`."""
    public = _C.Function()
    public._set_body(function)
    return cast(F, functools.update_wrapper(public, function))


class _OverridableProperty(property):
    """Hooks see it as its own `__get__` and `__set__`."""

    def __init__(self, name: str, plain: Any) -> None:
        getter, setter = (_overridable(part) if part else None for part in (plain.fget, plain.fset))
        super().__init__(getter, setter, plain.fdel)
        self.__name__, self.__qualname__ = name, f"Tensor.{name}"
        for part, seen_as in ((getter, self.__get__), (setter, self.__set__)):
            if part:
                part.__name__, part._seen_as = name, seen_as


# A function is copied and pickled by its name.
copyreg.pickle(_C.Function, lambda function: (pkgutil.resolve_name, (resolve_name(function),)))


@functools.cache
def _names() -> dict[Any, str]:
    found = {}
    for place in ("", ".nn.functional", ".linalg", ".fft", ".special", ".autograd", ".Tensor")[::-1]:
        owner = pkgutil.resolve_name(f"keyway{place}")
        for name in sorted(dir(owner), key=len, reverse=True):
            member = getattr(owner, name)
            if isinstance(member, _OverridableProperty):
                found[member.__get__] = f"keyway{place}.{name}.__get__"
            elif isinstance(member, _C.Function):
                found[member] = f"keyway{place}.{name}"
    return found


def resolve_name(function: Callable[..., Any]) -> str | None:
    return str(function) if isinstance(function, _C.Operator) else _names().get(function)


def get_overridable_functions() -> dict[Any, list[Any]]:
    """By the module, class or property that has them."""
    found: dict[Any, list[Any]] = {}
    for function, name in _names().items():
        found.setdefault(pkgutil.resolve_name(name.rpartition(".")[0]), []).append(function)
    return found


def get_testing_overrides() -> dict[Any, Callable[..., int]]:
    return dict.fromkeys(_names(), lambda *args, **kwargs: -1)


def get_ignored_functions() -> set[Any]:
    """The public functions that hooks do not see."""
    members = vars(importlib.import_module("keyway")).items()
    return {member for name, member in members if isinstance(member, type(resolve_name)) and name[0] != "_"}


def is_tensor_method_or_property(function: Callable[..., Any]) -> bool:
    return (resolve_name(function) or "").startswith("keyway.Tensor.")


@functools.cache
def get_default_nowrap_functions() -> Sequence[Any]:
    """The getters whose results `Tensor.__torch_function__` leaves in their own class."""
    return [pkgutil.resolve_name(f"keyway.Tensor.{name}.__get__") for name in ("_base", "grad", "_grad")]
