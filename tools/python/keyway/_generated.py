"""The functions and methods that the schemas give. The build writes this module's stub from the same schemas."""

import re
from typing import TYPE_CHECKING, Any

from . import _C, _ops
from ._exposing import public, schemas_of

# Python's operator -> ATen's. Hooks see `a + b` as Tensor.add, but the second group as themselves.
_BINARY = {"truediv": "div", "mod": "remainder"}
_BINARY |= {name: name for name in ("add", "sub", "mul", "matmul", "ne", "lt", "le", "gt", "ge")}
_SEEN_AS_THEMSELVES = {"eq": "eq", "pow": "pow", "floordiv": "floor_divide"}
_SEEN_AS_THEMSELVES |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_SEEN_AS_THEMSELVES |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# Steps of derivatives and of exported graphs, which only `keyway.ops` offers.
_INTERNAL = re.compile(r"sym_|lift_fresh|\w+_backward")


class _Methods(_C.TensorBase):
    __slots__ = ()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _add_python_operators() -> None:
    for special, name in (_BINARY | _SEEN_AS_THEMSELVES).items():
        for prefix, operator in (("", name), ("i", f"{name}_")):
            if operator in _methods and not (prefix and special in _COMPARISONS):
                made = _ops.function(f"Tensor.__{prefix}{special}__", operator, is_binary=True)
                made._is_binary = True
                if special in _BINARY or operator == "floor_divide_":
                    made._seen_as = _methods[operator]
                _methods[f"__{prefix}{special}__"] = made
    for special, name in (("neg", "neg"), ("abs", "abs"), ("pos", "positive")):
        _methods[f"__{special}__"] = _methods[name]
    _methods["__invert__"] = _ops.function("Tensor.__invert__", "bitwise_not")
    for special in ("add", "mul", "and", "or", "xor"):
        _methods[f"__r{special}__"] = _methods[f"__{special}__"]


def _generate() -> list[str]:
    for name in dir(_ops.aten):
        if _INTERNAL.match(name):
            continue
        schemas = schemas_of(name)
        if not name.startswith("_") and name != "random":  # That is a module.
            _functions[name] = public(f"keyway.{name}", name, schemas)
        if any(text.partition("(")[2].startswith(("Tensor self", "Tensor(")) for text in schemas):
            _methods[name] = public(f"Tensor.{name}", name, schemas)
    _add_python_operators()
    for name, method in _methods.items():
        setattr(_Methods, name, method)
    return list(_functions)


_methods: dict[str, Any] = {}
_functions: dict[str, Any] = {}
__all__ = _generate()
globals().update(_functions)  # Last, as they hide `any`, `all` and other builtins.
