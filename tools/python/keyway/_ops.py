"""`keyway.ops.aten.add` and `keyway.ops.aten.add.Tensor`, made from the registry as they are asked for."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable
from typing import Any

from . import _C
from ._errors import ArgumentError
from ._guards import Acting, F, ServiceGuard
from ._keys import DispatchKeySet
from ._schema import FunctionSchema

Rule = Callable[..., Any]  # (mode or class, op, types, args, kwargs)

# What takes the place of a class's `__torch_dispatch__` for one operator.
hook_rules: dict[tuple[OpOverload, type], Rule] = {}

# The overloads that the dispatcher does not know, and that a Python function stands for.
python_bodies: dict[str, Callable[..., Any]] = {}

_with_py_kernels: set[OpOverload] = set()


def refuse(label: str, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
    given = [type(value).__name__ for value in args]
    given += [f"{name}={type(value).__name__}" for name, value in (kwargs or {}).items()]
    schemas = "".join(f"\n  {overload(name)._schema}" for name in names)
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


def _every_overload(packet_name: str) -> list[str]:
    in_python = [name for name in python_bodies if name.partition(".")[0] == packet_name]
    return list(dict.fromkeys(registry().get(packet_name, []) + in_python))


def _is_in_python(name: str) -> bool:
    return name in python_bodies and name not in registry().get(name.partition(".")[0], ())


class OperatorBase(_C.Operator):
    _name: str

    def __init__(self, name: str) -> None:
        self._name = name
        self.namespace, _, self.__name__ = name.partition("::")
        self.__qualname__ = name.replace("::", ".")
        self.__module__ = f"keyway._ops.{self.namespace}"

    def __reduce__(self) -> Any:
        return (packet if isinstance(self, OpOverloadPacket) else overload), (self._name,)


class OpOverload(OperatorBase):
    def __init__(self, name: str) -> None:
        self._packet_name, _, overload_name = name.partition(".")
        self._opname = self._packet_name.partition("::")[2]
        self._overloadname = overload_name or "default"
        super().__init__(f"{self._packet_name}.{self._overloadname}")
        self._name = name
        self.py_kernels: dict[str, Callable[..., Any]] = {}
        if _is_in_python(name):
            self._set_body(python_bodies[name])
        else:
            self._set_overloads([name])

    def name(self) -> str:
        return self._name

    @functools.cached_property
    def _schema(self) -> FunctionSchema:
        if _is_in_python(self._name):
            return FunctionSchema(self._name, f"{self._name}(...)", "", [("self", "Tensor")], [("", "Any")])
        return FunctionSchema(self._name, *_C.describe_schema(self._name))

    @property
    def overloadpacket(self) -> OpOverloadPacket:
        return packet(self._packet_name)

    _overloadpacket = overloadpacket

    @property
    def tags(self) -> list[str]:
        return self._schema.tags

    @property
    def is_view(self) -> bool:
        return any(result.alias_info and not result.is_write for result in self._schema.returns)

    def has_kernel_for_dispatch_key(self, key: str) -> bool:
        is_implicit = key == "CompositeImplicitAutograd" and "implicit" in self._schema._words
        return key in self.py_kernels or is_implicit or _C.has_kernel(self._name, key)

    def redispatch(self, keyset: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        """Calls it through the layers of `keyset` alone."""
        return self._redispatch(keyset._bits, *args, **kwargs)

    def decompose(self, *args: Any, **kwargs: Any) -> Any:
        """Runs an implicit composite, such as `linear`, as its steps. Any other operator gives NotImplemented."""
        if "CompositeImplicitAutograd" in self.py_kernels:
            return self.py_kernels["CompositeImplicitAutograd"](*args, **kwargs)
        if "implicit" in self._schema._words:
            return self._decompose(*args, **kwargs)
        is_composite = not _is_in_python(self._name) and _C.has_kernel(self._name, "CompositeImplicitAutograd")
        return self._redispatch(0, *args, **kwargs) if is_composite else NotImplemented

    def _decompose(self, *args: Any, **kwargs: Any) -> Any:
        results = _C.decompose(self._name, self._schema._all_arguments(args, kwargs))
        if results is None:
            return NotImplemented
        return results[0] if len(results) == 1 else tuple(results) or None

    def py_impl(self, key: str | type) -> Callable[[F], F]:
        """Decorates what serves a key, a mode's class or a subclass under `enable_python_dispatcher`."""

        def register(kernel: F) -> F:
            if key in self.py_kernels or (self, key) in hook_rules:
                raise RuntimeError(f"{self} already has a Python kernel for {key}")
            if isinstance(key, type):
                hook_rules[self, key] = functools.partial(_under_python_dispatcher, kernel)
            else:
                self.py_kernels[key] = kernel
                _with_py_kernels.add(self)
            return kernel

        return register

    def _unmatched(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        refuse(self.__qualname__, [self._name], args, kwargs)


class HigherOrderOperator(OpOverload):
    """One that takes graphs, such as `cond`."""


class OpOverloadPacket(OperatorBase):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._qualified_op_name = name
        self._set_overloads(in_order_of_choice(name))
        if name not in registry() and name in python_bodies:
            self._set_body(python_bodies[name])

    def overloads(self) -> list[str]:
        return [name.partition(".")[2] or "default" for name in _every_overload(self._name)]

    def __getattr__(self, name: str) -> OpOverload:
        if name.startswith("__") or name not in self.overloads():
            raise AttributeError(f"{self} has no overload {name!r}; it has {self.overloads()}")
        found = overload(self._name + ("" if name == "default" else f".{name}"))
        setattr(self, name, found)
        return found

    def _unmatched(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        refuse(self.__qualname__, in_order_of_choice(self._name), args, kwargs)


@functools.cache
def overload(name: str) -> OpOverload:
    return (HigherOrderOperator if name.startswith("higher_order::") else OpOverload)(name)


_packets: dict[str, OpOverloadPacket] = {}


def packet(name: str) -> OpOverloadPacket:
    return _packets.get(name) or _packets.setdefault(name, OpOverloadPacket(name))


def registry_changed(names: list[str] | None = None) -> None:
    """`names` are the overloads that have come or gone, if that is known."""
    registry.cache_clear()
    for name in names or ():
        changed = overload(name)
        vars(changed).pop("_schema", None)
        vars(packet(changed._packet_name)).pop(changed._overloadname, None)
        vars(getattr(ops, changed.namespace)).pop(changed._opname, None)
    for name in list(_packets) if names is None else [name.partition(".")[0] for name in names]:
        packet(name)._set_overloads(in_order_of_choice(name))


class Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> OpOverloadPacket:
        if not _every_overload(f"{self._name}::{name}"):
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
    made.__module__ = name.rpartition(".")[0] if name.startswith("keyway") else "keyway"
    made._unmatched = functools.partial(refuse, name, overloads)
    return made


def enable_python_dispatcher() -> Acting:
    """The kernels that `py_impl` has been given so far serve this thread's calls."""
    kernels = [(op.name(), *pair) for op in _with_py_kernels for pair in op.py_kernels.items()]
    overrides = [ServiceGuard(_C.override_kernel, *kernel) for kernel in kernels]
    return Acting(ServiceGuard(_C.include_key, "PythonDispatcher"), *overrides)


def _under_python_dispatcher(kernel: Rule, handler: Any, op: OpOverload, types: Any, args: Any, kwargs: Any) -> Any:
    if not DispatchKeySet(_C.thread_keys(True)).has("PythonDispatcher"):
        return handler.__torch_dispatch__(op, types, args, kwargs)
    return kernel(*args, **kwargs) if isinstance(handler, type) else kernel(handler, *args, **kwargs)


def ask_hook(handler: Any, op: OpOverload, types: Any, args: Any, kwargs: Any) -> Any:
    """`handler` is a mode or a subclass."""
    rule = hook_rules.get((op, handler if isinstance(handler, type) else type(handler)))
    return rule(handler, op, types, args, kwargs) if rule else handler.__torch_dispatch__(op, types, args, kwargs)
