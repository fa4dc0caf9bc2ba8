"""An ATen operator as a public function."""

import functools
from collections.abc import Callable
from typing import Any

from . import _C, _ops
from .overrides import _overridable


def _factory(plain: Any) -> Any:
    """Adds the argument `requires_grad`, which no schema has. Modes are told the device, as PyTorch's are."""

    def make(*args: Any, requires_grad: bool = False, **kwargs: Any) -> Any:
        if (
            _C.modes()
            and "out" not in kwargs
            and not any(isinstance(given, _C.TensorBase) for given in (*args, *kwargs.values()))
        ):
            kwargs = {"pin_memory": False, **kwargs, "device": kwargs.get("device") or _C.default_device()}
        made = plain._call_plainly(*args, **kwargs)
        if requires_grad:
            _C.set_requires_grad(made, True)
        return made

    return _overridable(functools.update_wrapper(make, plain, updated=()))


def public(name: str, operator: str, schemas: list[str]) -> Any:
    made = _ops.function(name, operator)
    is_factory = operator != "to" and any("pin_memory" in text for text in schemas)
    return _factory(made) if is_factory else made


def schemas_of(operator: str) -> list[str]:
    return [_C.describe_schema(overload)[0] for overload in _ops.registry().get(f"aten::{operator}", ())]


def namespace(module: str, prefix: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module that has the operators whose names begin with `prefix`."""

    @functools.cache
    def find(name: str) -> Any:
        if not (schemas := schemas_of(prefix + name)):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return public(f"{module}.{name}", prefix + name, schemas)

    return find, lambda: [name.removeprefix(prefix) for name in dir(_ops.aten) if name.startswith(prefix)]
