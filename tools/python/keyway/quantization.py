"""Makes a model smaller and faster, as `keyway quantize --weights` does."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _C
from ._models import Path, _as_tensors

__all__ = ["Annotation", "quantize"]

_FORMATS = ("float", "bf16", "int8", "int4")
_ACTIVATIONS = ("none", "conv", "all")


@dataclass(slots=True)
class Annotation:
    """An operator that multiplies by a weight, or looks up its rows. The last two fields start as Keyway's choice."""

    op: str
    node: str
    weight: str
    shape: tuple[int, ...]
    format: str
    rounds_input: bool


def _position(what: str, name: str, names: Sequence[str]) -> int:
    if name not in names:
        raise ValueError(f"{what} must be one of {', '.join(names)}, not {name!r}")
    return names.index(name)


def quantize(
    source: Path,
    destination: Path,
    weights: str = "int8",
    *,
    activations: str = "all",
    calibration: Mapping[str, Any] | None = None,
    max_error: float | None = None,
    annotate: Callable[[Annotation], None] | None = None,
) -> str:
    """Writes the new .pt2 file, and returns the report. `annotate` may change each operator's choices."""

    def choose(op: str, node: str, weight: str, shape: Sequence[int], usual: int, rounds: bool) -> tuple[int, bool]:
        note = Annotation(op, node, weight, tuple(shape), _FORMATS[usual], rounds)
        if annotate:
            annotate(note)
        return _position(f"the format of {weight}", note.format, _FORMATS), bool(note.rounds_input)

    samples = calibration or {}
    paths = os.fspath(source), os.fspath(destination)
    choices = _position("weights", weights, _FORMATS), _position("activations", activations, _ACTIVATIONS)
    return str(_C.quantize(*paths, *choices, list(samples), _as_tensors(samples.values()), max_error or 0.0, choose))
