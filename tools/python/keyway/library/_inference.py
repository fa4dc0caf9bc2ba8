"""A schema from a function's annotations."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

from .._constants import device, dtype, layout, memory_format
from .._tensor import Tensor

_TYPES: dict[Any, str] = {Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str"}
_TYPES |= {dtype: "ScalarType", device: "Device", layout: "Layout", memory_format: "MemoryFormat"}


def _spelled(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (list, collections.abc.Sequence) and parts:
        return f"{_spelled(parts[0])}[]"
    if origin in (typing.Union, types.UnionType):
        present = [part for part in parts if part is not types.NoneType]
        if len(present) == 1 or set(present) <= {int, float, bool, complex}:
            return (_spelled(present[0]) if len(present) == 1 else "Scalar") + "?" * (len(present) < len(parts))
    if annotation not in _TYPES:
        raise ValueError(f"a schema has no type for {annotation}")
    return _TYPES[annotation]


def _default(value: Any) -> str:
    if value is None or isinstance(value, int | float):
        return str(value)
    if isinstance(value, str | device):
        return f'"{value}"'
    if isinstance(value, dtype):
        return str(value).removeprefix("keyway.")
    raise ValueError(f"a schema cannot have the default {value!r}")


def infer_schema(prototype_function: Callable[..., Any], /, *, mutates_args: Iterable[str], op_name: str = "") -> str:
    """`mutates_args` names the arguments that it writes to, or is "unknown" for all of its tensors."""
    signature, hints = inspect.signature(prototype_function), typing.get_type_hints(prototype_function)
    if unannotated := {*signature.parameters, "return"} - set(hints):
        raise ValueError(f"{prototype_function.__name__} needs type annotations for {sorted(unannotated)}")
    spelled = {name: _spelled(hints[name]) for name in signature.parameters}
    tensors = {name for name, text in spelled.items() if text.startswith("Tensor")}
    written = tensors if mutates_args == "unknown" else set(mutates_args)
    if written - tensors:
        raise ValueError(f"{written - tensors} in mutates_args were not found among the tensors of {signature}")
    arguments: list[str] = []
    for i, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"a schema cannot have the {parameter.kind.description} argument {name}")
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        text = spelled[name].replace("Tensor", f"Tensor(a{i}!)") if name in written else spelled[name]
        arguments.append(
            f"{text} {name}" + ("" if parameter.default is parameter.empty else f"={_default(parameter.default)}")
        )
    result = hints["return"]
    if typing.get_origin(result) is tuple or result is types.NoneType:
        return f"{op_name}({', '.join(arguments)}) -> ({', '.join(map(_spelled, typing.get_args(result)))})"
    return f"{op_name}({', '.join(arguments)}) -> {_spelled(result)}"
