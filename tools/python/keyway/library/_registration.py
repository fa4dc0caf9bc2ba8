"""Defining operators, and registering kernels."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _C, _ops
from .._guards import F, ServiceGuard
from .._keys import DispatchKeySet
from .._schema import OWN_WORDS

ANY_BACKEND = "CompositeExplicitAutograd"

_for_good: list["Library"] = []
custom_libraries: dict[str, "Library"] = {}  # By the name of the custom operator.


def fallthrough_kernel() -> None:
    """Registered as a kernel or a fallback, it makes calls skip the key."""
    raise NotImplementedError("fallthrough_kernel is for registering, not for calling")


def _undo_all(steps: list[Callable[[], object]]) -> None:
    while steps:
        steps.pop()()


def _undefine(name: str, definition: _C.Value) -> None:
    _C.unregister(definition)
    _ops.registry_changed([name])


def _with_keyset(kernel: Callable[..., Any], keys: int, /, *args: Any, **kwargs: Any) -> Any:
    return kernel(DispatchKeySet(keys), *args, **kwargs)


def name_of(op: Any) -> str:
    """Of an overload, a custom operator, or a packet's default."""
    return str(op if isinstance(op, str) else op._name).removesuffix(".default")


class Library:
    """Registrations that last as long as it does. A kernel that returns NotImplemented passes the call to the one that
    it has replaced."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise ValueError(f"a library's kind is 'DEF', 'IMPL' or 'FRAGMENT', not {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], object]] = []
        self._served: dict[tuple[str, str], Callable[[], object]] = {}
        weakref.finalize(self, _undo_all, self._undo).atexit = False  # type: ignore[misc]

    def _qualified(self, name: str) -> str:
        return name if "::" in name.partition("(")[0] else f"{self.ns}::{name}"

    def _register(self, name: str, key: str, fn: Callable[..., Any], with_keyset: bool) -> None:
        if not callable(fn):
            raise TypeError(f"a kernel must be callable, not {fn!r}")
        kernel = None if fn is fallthrough_kernel else functools.partial(_with_keyset, fn) if with_keyset else fn
        self._undo.append(functools.partial(_C.unregister, _C.register_kernel(name, key, kernel, with_keyset)))

    def define(self, schema: str, alias_analysis: str = "", *, tags: Sequence[str] | str = ()) -> str:
        tags = [tags] if isinstance(tags, str) else list(tags)
        words = " ".join(tags + [OWN_WORDS[tag] for tag in tags if tag in OWN_WORDS])
        name = self._qualified(schema).partition("(")[0].strip()
        self._undo.append(functools.partial(_undefine, name, _C.define(self._qualified(schema), words)))
        _ops.registry_changed([name])
        return name.rpartition("::")[2]

    def impl(
        self,
        op_name: Any,
        fn: Callable[..., Any],
        dispatch_key: str = "",
        *,
        with_keyset: bool = False,
        allow_override: bool = False,
    ) -> None:
        name = self._qualified(name_of(op_name))
        key = dispatch_key or self.dispatch_key or "CompositeImplicitAutograd"
        if (name, key) in self._served and not allow_override:
            raise RuntimeError(f"this library has a {key} kernel for {name} already; pass allow_override=True")
        if (name, key) in self._served:
            self._served[name, key]()
        self._register(name, key, fn, with_keyset)
        self._served[name, key] = self._undo[-1]

    def fallback(self, fn: Callable[..., Any], dispatch_key: str = "") -> None:
        """`fn` takes the operator, and then its arguments."""
        self._register("", dispatch_key or self.dispatch_key, fn, False)

    def _destroy(self) -> None:
        _undo_all(self._undo)
        self._served.clear()

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"


@contextlib.contextmanager
def _scoped_library(ns: str, kind: str, dispatch_key: str = "") -> Iterator[Library]:
    library = Library(ns, kind, dispatch_key)
    try:
        yield library
    finally:
        library._destroy()


def library_for(op: Any, lib: Library | None) -> Library:
    """The one that was given, a custom operator's own, or one that lasts for good."""
    namespace, separator, name = name_of(op).partition("::")
    if not separator or "::" in name:
        raise ValueError(f"an operator's name is 'namespace::name', not {name_of(op)!r}")
    chosen = lib or custom_libraries.get(name_of(op))
    if not chosen:
        _for_good.append(chosen := Library(namespace, "FRAGMENT"))
    return chosen


def now_or_as_decorator(register: Callable[[Any], object], func: Any) -> Any:
    def decorate(given: F) -> F:
        register(given)
        return given

    return decorate if func is None else decorate(func)


def define(qualname: Any, schema: str, *, lib: Library | None = None, tags: Sequence[str] = ()) -> Any:
    """Given a Library and a whole schema instead, it decorates the operator's composite kernel."""
    if isinstance(qualname, Library):
        return impl(qualname, qualname.define(schema, tags=tags))
    if not schema.lstrip().startswith("("):
        raise ValueError(f"the schema must begin with its arguments, as in '(Tensor x) -> Tensor', not {schema!r}")
    library_for(qualname, lib).define(qualname + schema, tags=tags)
    return None


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """`types` are devices or dispatch keys, or "default" for every backend. Without `func` it is a decorator, as is
    `impl(library, name, key)`."""
    if isinstance(qualname, Library):
        return now_or_as_decorator(lambda kernel: qualname.impl(types, kernel, func or ""), None)

    def register(kernel: Any) -> None:
        for key in [types] if isinstance(types, str) else types:
            library_for(qualname, lib).impl(qualname, kernel, ANY_BACKEND if key == "default" else key)

    return now_or_as_decorator(register, func)


def include_key(key: str) -> ServiceGuard:
    return ServiceGuard(_C.include_key, key)


def exclude_key(key: str) -> ServiceGuard:
    """How a layer's kernel passes a call on."""
    return ServiceGuard(_C.exclude_key, key, True)
