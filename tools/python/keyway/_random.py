"""Generators for the random operators."""

from typing import Any, Self

from . import _C


def _signed(seed: int) -> int:
    return seed - 2**64 if seed >= 2**63 else seed


class Generator(_C.Value):
    """It serves every device."""

    def __new__(cls, device: Any = None) -> Self:
        return super().__new__(cls, _C.new_generator(0))

    def manual_seed(self, seed: int) -> Self:
        _C.seed(self, _signed(seed))
        return self


def manual_seed(seed: int) -> None:
    _C.seed(None, _signed(seed))
