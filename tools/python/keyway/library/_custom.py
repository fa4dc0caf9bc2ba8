"""Operators that are made from a Python function."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _C
from .._flat_call import Flat
from .._schema import Tag
from . import _rules
from ._inference import infer_schema
from ._registration import ANY_BACKEND, Library, custom_libraries, library_for, name_of, now_or_as_decorator

Devices = str | Sequence[str] | None


def _memory_of(tree: Any) -> list[int]:
    return [_C.storage_identity(x) for x in Flat(tree).tensors]


def _checked(name: str, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = kernel(*args, **kwargs)
    made = _memory_of(result)
    if len(set(made) - set(_memory_of((args, kwargs)))) < len(made):
        raise RuntimeError(f"the results of {name} may not alias its arguments or each other; clone them")
    return result


def register_kernel(op: Any, device_types: Devices, func: Any = None, /, *, lib: Library | None = None) -> Any:
    """For None, it serves every device."""
    name = name_of(op)

    def register(kernel: Any) -> None:
        kernel = functools.partial(_checked, name, kernel) if name in custom_libraries else kernel
        for key in [device_types] if isinstance(device_types, str) else device_types or [ANY_BACKEND]:
            library_for(op, lib).impl(name, kernel, key, allow_override=True)

    return now_or_as_decorator(register, func)


class CustomOpDef:
    """Calls the operator. A later one of the same name replaces it."""

    def __init__(self, name: str, schema: str, tags: Sequence[str]) -> None:
        if name in custom_libraries:
            custom_libraries[name]._destroy()
        self._name = name
        custom_libraries[name] = Library(name.partition("::")[0], "FRAGMENT")
        custom_libraries[name].define(name + schema, tags=[Tag.pt2_compliant_tag, *tags])
        self._opoverload = _rules.overload_of(name)
        _rules.check_no_keyword_tensors(self._opoverload)
        self.register_fake(self._without_fake)

    def _without_fake(self, *args: Any, **kwargs: Any) -> None:
        if self._opoverload._schema.returns:
            raise RuntimeError(f"{self} has no fake impl, which Meta and fake tensors need; use register_fake")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._name})>"

    register_kernel = register_kernel
    register_fake = _rules.register_fake
    register_autograd = _rules.register_autograd
    register_vmap = _rules.register_vmap
    register_torch_dispatch = _rules.register_torch_dispatch
    register_autocast = _rules.register_autocast


def custom_op(
    name: str,
    fn: Any = None,
    /,
    *,
    mutates_args: Iterable[str],
    device_types: Devices = None,
    schema: str | None = None,
    tags: Sequence[str] = (),
) -> Any:
    """A decorator, unless `fn` is given. The function's annotations give the schema."""

    def define(function: Callable[..., Any]) -> CustomOpDef:
        made = CustomOpDef(name, schema or infer_schema(function, mutates_args=mutates_args), tags)
        written = {argument.name for argument in made._opoverload._schema.arguments if argument.is_write}
        if mutates_args != "unknown" and written != set(mutates_args):
            raise ValueError(f"by its schema the op mutates {written}, but mutates_args is {mutates_args}")
        made.register_kernel(device_types, function)
        return made

    return define if fn is None else define(fn)
