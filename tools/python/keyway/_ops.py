"""`keyway.ops.aten.add` and `keyway.ops.aten.add.Tensor`, made from the registry as they are asked for."""

from __future__ import annotations

import collections
import functools
import re
from dataclasses import dataclass
from typing import Any

from . import _C
from ._errors import ArgumentError


@dataclass(frozen=True)
class AliasInfo:
    before_set: frozenset[str]
    is_write: bool


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    kwarg_only: bool
    _has_default: bool
    default_value: Any
    _alias_bits: int
    is_write: bool

    def has_default_value(self) -> bool:
        return self._has_default

    @property
    def alias_info(self) -> AliasInfo | None:
        sets = frozenset(chr(ord("a") + i) for i in range(32) if self._alias_bits >> i & 1)
        return AliasInfo(sets, self.is_write) if sets or self.is_write else None


class FunctionSchema:
    def __init__(self, name: str) -> None:
        self._text, tags, arguments, returns = _C.describe_schema(name)
        self.name, _, self.overload_name = name.partition(".")
        self.tags: tuple[str, ...] = tuple(tags.split())
        self.arguments = [Argument(*row) for row in arguments]
        self.returns = [Argument(*row) for row in returns]
        self.is_mutable = any(argument.is_write for argument in self.arguments)

    def __repr__(self) -> str:
        return str(self._text)


def refuse(label: str, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
    given = [type(value).__name__ for value in args]
    given += [f"{name}={type(value).__name__}" for name, value in (kwargs or {}).items()]
    schemas = "".join(f"\n  {FunctionSchema(name)}" for name in names)
    raise ArgumentError(f"{label} cannot take ({', '.join(given)}); it takes:{schemas}")


@functools.cache
def registry() -> dict[str, list[str]]:
    """The overloads of each packet: "aten::add" -> ["aten::add.Scalar", ...]."""
    packets = collections.defaultdict(list)
    for name in _C.operator_names():
        packets[name.partition(".")[0]].append(name)
    return dict(packets)


def in_order_of_choice(packet_name: str) -> list[str]:
    """PyTorch's arithmetic takes a number as a tensor, and so never chooses its Scalar overloads."""
    names = registry().get(packet_name, [])
    if re.fullmatch(r"aten::(add|sub|mul|div|floor_divide)_?", packet_name):
        names = [name for name in names if ".Scalar" not in name]
    return sorted(names, key=lambda name: ("." in name, "correction" not in name, not name.endswith(".Tensor")))


class OpOverload(_C.Operator):
    def __init__(self, name: str) -> None:
        self._name = name
        self._packet_name, _, overload_name = name.partition(".")
        self.namespace, _, self._opname = self._packet_name.partition("::")
        self._overloadname = overload_name or "default"
        self.__name__ = f"{self._opname}.{self._overloadname}"
        self.__qualname__ = f"{self.namespace}.{self.__name__}"
        self._set_overloads([name])

    def name(self) -> str:
        return self._name

    @functools.cached_property
    def _schema(self) -> FunctionSchema:
        return FunctionSchema(self._name)

    @property
    def overloadpacket(self) -> OpOverloadPacket:
        return packet(self._packet_name)

    _overloadpacket = overloadpacket

    @property
    def tags(self) -> tuple[str, ...]:
        return self._schema.tags

    @property
    def is_view(self) -> bool:
        return any(result.alias_info and not result.is_write for result in self._schema.returns)

    def decompose(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the operator as simpler ones, or gives NotImplemented."""
        rest = self._schema.arguments[len(args) :]
        results = _C.decompose(self._name, [*args, *(kwargs.get(arg.name, arg.default_value) for arg in rest)])
        if results is None:
            return NotImplemented
        return results[0] if len(results) == 1 else tuple(results) or None

    def _unmatched(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        refuse(self.__qualname__, [self._name], args, kwargs)


class OpOverloadPacket(_C.Operator):
    def __init__(self, name: str) -> None:
        self._qualified_op_name = name
        self.__name__ = name.partition("::")[2]
        self.__qualname__ = name.replace("::", ".")
        self._set_overloads(in_order_of_choice(name))

    def overloads(self) -> list[str]:
        return [name.partition(".")[2] or "default" for name in registry().get(self._qualified_op_name, [])]

    def __getattr__(self, name: str) -> OpOverload:
        if name not in self.overloads():
            raise AttributeError(f"{self} has no overload {name!r}; it has {self.overloads()}")
        found = overload(self._qualified_op_name + ("" if name == "default" else f".{name}"))
        setattr(self, name, found)
        return found

    def _unmatched(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        refuse(self.__qualname__, in_order_of_choice(self._qualified_op_name), args, kwargs)


overload = functools.cache(OpOverload)
_packets: dict[str, OpOverloadPacket] = {}


def packet(name: str) -> OpOverloadPacket:
    return _packets.get(name) or _packets.setdefault(name, OpOverloadPacket(name))


def registry_changed() -> None:
    registry.cache_clear()
    for name, known in list(_packets.items()):
        known._set_overloads(in_order_of_choice(name))


class Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> OpOverloadPacket:
        if f"{self._name}::{name}" not in registry():
            raise AttributeError(f"there is no operator {self._name}::{name}")
        found = packet(f"{self._name}::{name}")
        setattr(self, name, found)
        return found

    def __dir__(self) -> list[str]:
        return [name.partition("::")[2] for name in registry() if name.startswith(f"{self._name}::")]


class Namespaces:
    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        found = Namespace(name)
        setattr(self, name, found)
        return found

    def load_library(self, path: object) -> None:
        """Loads a plugin."""
        _C.load_plugin(str(path))
        registry_changed()


ops = Namespaces()
aten = ops.aten


def function(name: str, operator: str, is_binary: bool = False) -> _C.Function:
    """An ATen operator under a public name, such as "keyway.add" or "Tensor.__add__"."""
    made = _C.Function()
    overloads = in_order_of_choice(f"aten::{operator}")
    made._set_overloads(overloads, True, is_binary)
    made.__qualname__, made.__name__ = name, name.rpartition(".")[2]
    made._unmatched = functools.partial(refuse, name, overloads)
    return made


@functools.cache
def _results_class(name: str) -> Any:
    fields = [result.name for result in overload(name)._schema.returns]
    if not all(fields):
        return tuple
    named: Any = collections.namedtuple(overload(name)._opname.strip("_"), fields)  # type: ignore[misc]
    return named._make


def named_results(name: str, results: tuple[Any, ...]) -> Any:
    return _results_class(name)(results)
