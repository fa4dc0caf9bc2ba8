"""What an operator's schema says."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any


class Tag(enum.StrEnum):
    """PyTorch's tags. An operator's `tags` has these beside Keyway's own words, and each equals its name."""

    core = enum.auto()
    cudagraph_unsafe = enum.auto()
    data_dependent_output = enum.auto()
    dynamic_output_shape = enum.auto()
    flexible_layout = enum.auto()
    generated = enum.auto()
    inplace_view = enum.auto()
    maybe_aliasing_or_mutating = enum.auto()
    needs_contiguous_strides = enum.auto()
    needs_exact_strides = enum.auto()
    needs_fixed_stride_order = enum.auto()
    nondeterministic_bitwise = enum.auto()
    nondeterministic_seeded = enum.auto()
    pointwise = enum.auto()
    pt2_compliant_tag = enum.auto()
    reduction = enum.auto()
    view_copy = enum.auto()


# PyTorch's tag -> the word that has its effect here.
OWN_WORDS: dict[str, str] = {
    Tag.nondeterministic_seeded: "random",
    Tag.dynamic_output_shape: "data_dependent",
    Tag.data_dependent_output: "data_dependent",
}


@dataclass(frozen=True)
class AliasInfo:
    before_set: frozenset[str]
    is_write: bool

    @property
    def after_set(self) -> frozenset[str]:
        return self.before_set


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    kwarg_only: bool = False
    _has_default: bool = False
    default_value: Any = None
    _alias_bits: int = 0
    is_write: bool = False

    def has_default_value(self) -> bool:
        return self._has_default

    @property
    def is_out(self) -> bool:
        return self.kwarg_only and self.is_write

    @property
    def alias_info(self) -> AliasInfo | None:
        sets = frozenset(chr(ord("a") + i) for i in range(self._alias_bits.bit_length()) if self._alias_bits >> i & 1)
        return AliasInfo(sets, self.is_write) if sets or self.is_write else None


class FunctionSchema:
    def __init__(self, name: str, text: str, tags: str, arguments: list[Any], returns: list[Any]) -> None:
        self._text, self._words = text, tags.split()
        self.name, _, self.overload_name = name.partition(".")
        self.arguments = [Argument(*row) for row in arguments]
        self.returns = [Argument(*row) for row in returns]
        self.is_mutable = any(argument.is_write for argument in self.arguments)

    @property
    def tags(self) -> list[str]:
        words = list(self._words)
        if self.name.startswith("aten::"):
            gives_tensors = any("Tensor" in result.type for result in self.returns)
            unfit = Tag.data_dependent_output if gives_tensors else Tag.dynamic_output_shape
            words += [tag for tag, word in OWN_WORDS.items() if word in words and tag is not unfit]
            words.append(Tag.pt2_compliant_tag)
        return [Tag.__members__.get(word, word) for word in words]

    def _all_arguments(self, args: Any, kwargs: dict[str, Any] | None) -> list[Any]:
        """Those of a call in the schema's order, with the defaults."""
        return [*args, *((kwargs or {}).get(arg.name, arg.default_value) for arg in self.arguments[len(args) :])]

    def __repr__(self) -> str:
        return self._text
