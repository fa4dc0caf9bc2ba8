"""Generators for the random operators."""

import contextlib
import secrets
import struct
from collections.abc import Iterable, Iterator
from typing import Any, Self

from . import _C, _constants
from ._guards import ServiceGuard

_STATE = struct.Struct("<qq")  # The seed, and how far the stream has been read.


def _signed(seed: int) -> int:
    return seed - 2**64 if seed >= 2**63 else seed


class Generator(_C.Value):
    """It serves every device."""

    def __new__(cls, device: Any = None) -> Self:
        return super().__new__(cls, _C.new_generator(0))

    def manual_seed(self, seed: int) -> Self:
        _C.seed(self, _signed(seed))
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(64)).initial_seed()

    def initial_seed(self) -> int:
        return int(_C.generator_state(self)[0] % 2**64)

    def get_state(self) -> Any:
        return _C.from_numbers(list(_STATE.pack(*_C.generator_state(self))), [_STATE.size], _constants.uint8)

    def set_state(self, new_state: Any) -> Self:
        if _C.dtype(new_state) is not _constants.uint8 or _C.sizes(new_state) != [_STATE.size]:
            raise RuntimeError(f"a generator's state is {_STATE.size} bytes, not {_C.value_text(new_state)}")
        with ServiceGuard(_C.clear_modes):
            _C.set_generator_state(self, *_STATE.unpack(bytes(_C.to_numbers(new_state))))
        return self

    def __reduce__(self) -> Any:
        return Generator, (), _C.generator_state(self)

    def __setstate__(self, state: list[int]) -> None:
        _C.set_generator_state(self, *state)


def _default(device: Any) -> Generator:
    return _C.Value.__new__(Generator, _C.default_generator(device))


default_generator = _default("cpu")
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state
initial_seed = default_generator.initial_seed


def manual_seed(seed: int) -> Generator:
    """For every device."""
    _C.seed(None, _signed(seed))
    return default_generator


def seed() -> int:
    return manual_seed(secrets.randbits(64)).initial_seed()


def _states(devices: Iterable[Any]) -> list[tuple[Generator, list[int]]]:
    return [(generator, _C.generator_state(generator)) for generator in map(_default, ("cpu", *devices))]


def _restore(states: list[tuple[Generator, list[int]]]) -> None:
    for generator, state in states:
        generator.__setstate__(state)


@contextlib.contextmanager
def fork_rng(devices: Iterable[Any] | None = None, enabled: bool = True) -> Iterator[None]:
    """The generators of the CPU and of `devices` are as before when it ends."""
    before = _states(devices or ()) if enabled else []
    try:
        yield
    finally:
        _restore(before)
