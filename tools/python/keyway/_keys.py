"""Dispatch keys and sets of them, and guards over the thread's sets."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from . import _C
from ._guards import Acting, ServiceGuard

_SYNONYMS = {"AutogradFunctionality": "Autograd"}


class _KeyNames(type):
    def __getattr__(cls, name: str) -> DispatchKey:
        known = _SYNONYMS.get(name, name)
        try:
            _C.keys_of(known)
        except RuntimeError:
            raise AttributeError(f"there is no dispatch key {name}") from None
        return _key(known)


class DispatchKey(str, metaclass=_KeyNames):
    """`DispatchKey.CPU`, and so on for every key that `keyway keys` lists. Wherever one is taken, so is its name."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return self[:]

    def __repr__(self) -> str:
        return f"DispatchKey.{self.name}"


_key = functools.cache(DispatchKey)


@dataclass(frozen=True, init=False, repr=False)
class DispatchKeySet:
    """As in PyTorch it holds layers and backends apart, so a layer that is in it is so for each of its backends."""

    _bits: int

    def __init__(self, key: str | int) -> None:
        object.__setattr__(self, "_bits", _C.keys_of(key) if isinstance(key, str) else key)

    def __or__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(self._bits | other._bits)

    def __and__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(self._bits & other._bits)

    def __sub__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(self._bits & (~other._bits | _C.keys_below("Dense")))

    def add(self, key: str) -> DispatchKeySet:
        return self | DispatchKeySet(key)

    def remove(self, key: str) -> DispatchKeySet:
        return self - DispatchKeySet(key)

    def has(self, key: str) -> bool:
        return self.add(key) == self

    def raw_repr(self) -> int:
        return self._bits % 2**64

    def _keys(self) -> list[DispatchKey]:
        return [_key(name) for name, bits in _C.describe_keys() if self._bits & bits == bits]

    def highestPriorityTypeId(self) -> DispatchKey:
        return next(iter(self._keys()), _key("Undefined"))

    def __repr__(self) -> str:
        return f"DispatchKeySet({', '.join(reversed(self._keys()))})"


def keys_after(key: str) -> DispatchKeySet:
    return DispatchKeySet(_C.keys_below(key))


def _dispatch_keys(tensor: Any) -> DispatchKeySet:
    return DispatchKeySet(_C.keys(tensor))


def _dispatch_tls_local_include_set() -> DispatchKeySet:
    return DispatchKeySet(_C.thread_keys(True))


def _dispatch_tls_local_exclude_set() -> DispatchKeySet:
    return DispatchKeySet(_C.thread_keys(False))


def _ExcludeDispatchKeyGuard(keys: DispatchKeySet) -> Acting:
    every_backend = keys | keys_after("Dense")
    return Acting(*(ServiceGuard(_C.exclude_key, key, True) for key in every_backend._keys()))


def _IncludeDispatchKeyGuard(key: str) -> Acting:
    return Acting(ServiceGuard(_C.include_key, key))


def _AutoDispatchBelowAutograd() -> Acting:
    return Acting(ServiceGuard(_C.below_autograd, False))


def _AutoDispatchBelowADInplaceOrView() -> Acting:
    return Acting(ServiceGuard(_C.below_autograd, True))


def no_dispatch() -> Acting:
    """Switches off dispatch modes and `__torch_dispatch__`."""
    return Acting(ServiceGuard(_C.exclude_key, "Python", True))


def outside_transforms() -> Acting:
    layers = ("FuncTorchVmapMode", "FuncTorchGradWrapper", "Tracer")
    return Acting(*(ServiceGuard(_C.exclude_key, key, True) for key in layers))
