"""Operators and kernels written in Python, with the names of `torch.library`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _C, _ops
from ._guards import F, ServiceGuard

_ANY_BACKEND = "CompositeExplicitAutograd"


def fallthrough_kernel() -> None:
    """Registered as a kernel or a fallback, it makes calls skip the key."""
    raise NotImplementedError("fallthrough_kernel is for registering, not for calling")


class Library:
    """Registrations that last until `_destroy`. A kernel that returns NotImplemented passes the call to the one that
    it has replaced."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise ValueError(f"a library's kind is 'DEF', 'IMPL' or 'FRAGMENT', not {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._registrations: list[_C.Value] = []

    def _qualified(self, name: str) -> str:
        return name if "::" in name.partition("(")[0] else f"{self.ns}::{name}"

    def _register(self, name: str, key: str, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(f"a kernel must be callable, not {fn!r}")
        self._registrations.append(_C.register_kernel(name, key, None if fn is fallthrough_kernel else fn))

    def define(self, schema: str, *, tags: Sequence[str] = ()) -> str:
        self._registrations.append(_C.define(self._qualified(schema), " ".join(tags)))
        _ops.registry_changed()
        return schema.partition("(")[0].rpartition("::")[2]

    def impl(self, op_name: str | _ops.OpOverload, fn: Callable[..., Any], dispatch_key: str = "") -> None:
        name = self._qualified(op_name).removesuffix(".default") if isinstance(op_name, str) else op_name.name()
        self._register(name, dispatch_key or self.dispatch_key or "CompositeImplicitAutograd", fn)

    def fallback(self, fn: Callable[..., Any], dispatch_key: str = "") -> None:
        """`fn` takes the operator, and then its arguments."""
        self._register("", dispatch_key or self.dispatch_key, fn)

    def _destroy(self) -> None:
        while self._registrations:
            _C.unregister(self._registrations.pop())
        _ops.registry_changed()


@contextlib.contextmanager
def _scoped_library(ns: str, kind: str, dispatch_key: str = "") -> Iterator[Library]:
    library = Library(ns, kind, dispatch_key)
    try:
        yield library
    finally:
        library._destroy()


def _library_for(qualname: str, lib: Library | None) -> Library:
    if "::" not in qualname:
        raise ValueError(f"an operator's name is 'namespace::name', not {qualname!r}")
    return lib or Library(qualname.partition("::")[0], "FRAGMENT")


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: Sequence[str] = ()) -> None:
    _library_for(qualname, lib).define(qualname + schema, tags=tags)


def impl(qualname: str, types: str | Sequence[str], func: Any = None, *, lib: Library | None = None) -> Any:
    """`types` are devices or dispatch keys, or "default" for every backend. Without `func` it is a decorator."""

    def register(kernel: F) -> F:
        for key in [types] if isinstance(types, str) else types:
            _library_for(qualname, lib).impl(qualname, kernel, _ANY_BACKEND if key == "default" else key)
        return kernel

    return register if func is None else register(func)


def register_fake(op: str | _ops.OpOverload, func: Any = None, *, lib: Library | None = None) -> Any:
    """The Meta kernel, which fake tensors use too."""
    return impl(op if isinstance(op, str) else op.name(), "Meta", func, lib=lib)


def include_key(key: str) -> ServiceGuard:
    return ServiceGuard(_C.include_key, key)


def exclude_key(key: str) -> ServiceGuard:
    """How a layer's kernel passes a call on."""
    return ServiceGuard(_C.exclude_key, key)
