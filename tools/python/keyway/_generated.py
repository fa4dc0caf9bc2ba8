"""The functions and methods that the schemas give. The build writes this module's stub from the same schemas."""

import re
from typing import TYPE_CHECKING, Any

from . import _C, _ops
from .overrides import _overridable

# Python's operator -> ATen's.
_BINARY = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"}
_BINARY |= {name: name for name in ("add", "sub", "mul", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge")}
_BINARY |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
_UNARY = {"neg": "neg", "abs": "abs", "invert": "bitwise_not"}
# Steps of derivatives and of exported graphs, which only `keyway.ops` offers.
_INTERNAL = re.compile(r"sym_|lift_fresh|\w+_backward")


class _Methods(_C.TensorBase):
    __slots__ = ()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _factory(plain: Any) -> Any:
    """Adds the argument `requires_grad`, which no schema has."""

    def make(*args: Any, requires_grad: bool = False, **kwargs: Any) -> Any:
        made = plain._call_plainly(*args, **kwargs)
        return made.requires_grad_() if requires_grad else made

    make.__name__, make.__qualname__ = plain.__name__, plain.__qualname__
    return _overridable(make)


def _add_operator(name: str, overloads: list[str]) -> None:
    texts = [_C.describe_schema(overload)[0] for overload in overloads]
    is_factory = "pin_memory" in texts[0] and name != "to"
    owners = {"keyway": _functions} if not name.startswith("_") else {}
    if any(text.partition("(")[2].startswith(("Tensor self", "Tensor(")) for text in texts):
        owners["Tensor"] = _methods
    for owner, members in owners.items():
        made = _ops.function(f"{owner}.{name}", name)
        members[name] = _factory(made) if is_factory else made


def _add_python_operators() -> None:
    for special, name in _BINARY.items():
        for prefix, operator in (("", name), ("i", f"{name}_")):
            if operator in _methods and not (prefix and special in ("eq", "ne", "lt", "le", "gt", "ge")):
                made = _ops.function(f"Tensor.__{prefix}{special}__", operator, is_binary=True)
                made._seen_as = _methods[operator]
                _methods[f"__{prefix}{special}__"] = made
    for special, name in _UNARY.items():
        _methods[f"__{special}__"] = _methods[name]
    for special in ("add", "mul", "and", "or", "xor"):
        _methods[f"__r{special}__"] = _methods[f"__{special}__"]


def _generate() -> list[str]:
    names = {packet.removeprefix("aten::"): all_ for packet, all_ in _ops.registry().items() if packet[:6] == "aten::"}
    names = {name: overloads for name, overloads in names.items() if not _INTERNAL.match(name)}
    for name, overloads in names.items():
        _add_operator(name, overloads)
    _add_python_operators()
    for name, method in _methods.items():
        setattr(_Methods, name, method)
    return [name for name in names if not name.startswith("_")]


_methods: dict[str, Any] = {}
_functions: dict[str, Any] = {}
__all__ = _generate()
globals().update(_functions)  # Last, as they hide `any`, `all` and other builtins.
