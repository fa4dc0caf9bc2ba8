"""Dtypes, layouts, memory formats, devices and sizes. Each constant exists once, so `is` compares them."""

from __future__ import annotations

import functools
import math
from typing import Any, SupportsIndex

from . import _C
from ._guards import Guard

_DTYPE, _LAYOUT, _MEMORY_FORMAT, _DEVICE = range(5, 9)  # kw_tag
_FLOAT, _COMPLEX = 2, 3  # kw_kind


class _Enumerator(_C.Value):
    def __repr__(self) -> str:
        return f"keyway.{_C.value_text(self)}"

    def __reduce__(self) -> Any:
        return str(_C.value_text(self))


class dtype(_Enumerator):
    __module__ = "keyway"
    itemsize: int
    is_floating_point: bool
    is_complex: bool
    is_signed: bool


class layout(_Enumerator):
    __module__ = "keyway"


class memory_format(_Enumerator):
    __module__ = "keyway"


class device(_C.Value, Guard):
    """In its `with` block, it is the default for new tensors."""

    def __new__(cls, type: str | device, index: int | None = None) -> device:
        found: device = _C.parse_constant(_DEVICE, str(type) if index is None else f"{type}:{index}")
        return found

    def _begin(self) -> Any:
        return _C.set_default_device(self)

    @property
    def type(self) -> str:
        return str(self).partition(":")[0]

    @property
    def index(self) -> int | None:
        index = str(self).partition(":")[2]
        return int(index) if index else None

    def __str__(self) -> str:
        return str(_C.value_text(self))

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> Any:
        return device, (str(self),)


class Size(tuple[int, ...]):
    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        found = tuple.__getitem__(self, index)
        return Size(found) if isinstance(found, tuple) else found

    def __add__(self, other: tuple[Any, ...]) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"keyway.Size({list(self)})"


@functools.cache
def constant(tag: int, payload: int) -> Any:
    classes: dict[int, type[_C.Value]] = {
        _DTYPE: dtype,
        _LAYOUT: layout,
        _MEMORY_FORMAT: memory_format,
        _DEVICE: device,
    }
    made = _C.Value.__new__(classes[tag], tag, payload)
    if isinstance(made, dtype):
        _, made.itemsize, kind, made.is_signed = _C.describe_dtypes()[payload]
        made.is_floating_point, made.is_complex = kind == _FLOAT, kind == _COMPLEX
    return made


_C.connect(constant=constant)  # Early, as reading a schema's defaults needs it.

# Numbered as in dtype.h.
uint8: dtype = constant(_DTYPE, 0)
int8: dtype = constant(_DTYPE, 1)
int16: dtype = constant(_DTYPE, 2)
int32: dtype = constant(_DTYPE, 3)
int64: dtype = constant(_DTYPE, 4)
float16: dtype = constant(_DTYPE, 5)
float32: dtype = constant(_DTYPE, 6)
float64: dtype = constant(_DTYPE, 7)
complex64: dtype = constant(_DTYPE, 9)
complex128: dtype = constant(_DTYPE, 10)
bool_: dtype = constant(_DTYPE, 11)
qint8: dtype = constant(_DTYPE, 12)
quint8: dtype = constant(_DTYPE, 13)
qint32: dtype = constant(_DTYPE, 14)
bfloat16: dtype = constant(_DTYPE, 15)
float8_e5m2: dtype = constant(_DTYPE, 23)
float8_e4m3fn: dtype = constant(_DTYPE, 24)
float8_e5m2fnuz: dtype = constant(_DTYPE, 25)
float8_e4m3fnuz: dtype = constant(_DTYPE, 26)
uint16: dtype = constant(_DTYPE, 27)
uint32: dtype = constant(_DTYPE, 28)
uint64: dtype = constant(_DTYPE, 29)
float8_e8m0fnu: dtype = constant(_DTYPE, 44)
strided: layout = constant(_LAYOUT, 0)
sparse_coo: layout = constant(_LAYOUT, 1)
sparse_csr: layout = constant(_LAYOUT, 2)
jagged: layout = constant(_LAYOUT, 7)
contiguous_format: memory_format = constant(_MEMORY_FORMAT, 0)
preserve_format: memory_format = constant(_MEMORY_FORMAT, 1)
channels_last: memory_format = constant(_MEMORY_FORMAT, 2)
channels_last_3d: memory_format = constant(_MEMORY_FORMAT, 3)


SHORT_NAMES = {"bool": bool_, "byte": uint8, "char": int8, "short": int16, "int": int32, "long": int64, "half": float16}
SHORT_NAMES |= {"bfloat16": bfloat16, "float": float32, "double": float64, "cfloat": complex64, "cdouble": complex128}
