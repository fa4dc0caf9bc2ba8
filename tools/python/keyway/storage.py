"""The memory that tensors share, as bytes."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, Self

from . import _C
from ._constants import device, uint8
from ._creation import tensor
from ._guards import ServiceGuard
from ._ops import aten

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class UntypedStorage(_C.Value):
    """Tensors that share memory give the same object. A wrapper's has a size, but no bytes to read or write."""

    __module__ = "keyway"

    def __new__(cls, size_or_bytes: Any = 0, *, device: Any = None) -> Self:
        with ServiceGuard(_C.clear_modes):
            if isinstance(size_or_bytes, int):
                return cls._of(aten.empty([size_or_bytes], dtype=uint8, device=device))
            return cls._of(tensor(list(size_or_bytes), dtype=uint8, device=device))

    @classmethod
    def _of(cls, x: Any) -> Self:
        identity = _C.storage_identity(x)
        known: Self | None = _objects.get(identity)
        return _objects.setdefault(identity, _C.Value.__new__(cls, _C.storage(x))) if known is None else known

    def _bytes(self) -> Any:
        return _C.tensor_on(self, uint8, [self.nbytes()], None, 0)

    def nbytes(self) -> int:
        return int(_C.describe_storage(self)[0])

    size = __len__ = nbytes

    def element_size(self) -> int:
        return 1

    @property
    def device(self) -> device:
        found: device = _C.describe_storage(self)[1]
        return found

    @property
    def _cdata(self) -> int:
        return int(_C.describe_storage(self)[3])

    def data_ptr(self) -> int:
        return int(self._bytes().data_ptr())

    def untyped(self) -> Self:
        return self

    def tolist(self) -> Any:
        return self._bytes().tolist()

    def __getitem__(self, index: int) -> int:
        return int(self._bytes()[index])

    def __setitem__(self, index: int | slice, value: int) -> None:
        self._bytes()[index] = value

    def fill_(self, value: int) -> Self:
        self._bytes().fill_(value)
        return self

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> Self:
        self._bytes().copy_(source._bytes())
        return self

    def resize_(self, size: int) -> Self:
        if size < len(self._bytes()):
            raise NotImplementedError(f"a storage of {len(self)} bytes cannot shrink, as tensors may be reading them")
        _C.grow_storage(self, size)
        return self

    def clone(self) -> Self:
        with ServiceGuard(_C.clear_modes):
            return self._of(self._bytes().clone())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.clone()

    def __reduce__(self) -> Any:
        with ServiceGuard(_C.clear_modes):
            on_host = None if self.device.type == "meta" else self._bytes().cpu()
        contents = b"" if on_host is None else ctypes.string_at(_C.address(on_host), len(self))
        return _restored, (contents, len(self), self.device)

    def __repr__(self) -> str:
        return f"<UntypedStorage of {len(self)} bytes on {self.device}>"


def _restored(contents: bytes, size: int, where: device) -> UntypedStorage:
    made = UntypedStorage(size, device=where if where.type == "meta" else "cpu")
    if contents:
        ctypes.memmove(made.data_ptr(), contents, min(size, len(contents)))
    with ServiceGuard(_C.clear_modes):
        return UntypedStorage._of(made._bytes().to(where))


class TypedStorage:
    """The same memory, counted in elements of one dtype."""

    def __init__(self, x: Any) -> None:
        self._untyped, self.dtype = UntypedStorage._of(x), _C.dtype(x)

    def size(self) -> int:
        return int(len(self._untyped) // self.dtype.itemsize)

    __len__ = size

    def element_size(self) -> int:
        return int(self.dtype.itemsize)

    def tolist(self) -> Any:
        return _C.tensor_on(self._untyped, self.dtype, [len(self)], None, 0).tolist()

    def __getattr__(self, name: str) -> Any:
        if name not in ("_cdata", "data_ptr", "device", "nbytes", "untyped"):
            raise AttributeError(f"a TypedStorage has no {name!r}; use untyped_storage()")
        return getattr(self._untyped, name)


class StorageWeakRef:
    """Equal for the same memory. It does not keep that alive, so its address may be another's after that."""

    def __init__(self, storage: UntypedStorage) -> None:
        self.cdata = storage._cdata

    def __hash__(self) -> int:
        return self.cdata

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorageWeakRef) and self.cdata == other.cdata


def _set_source(x: Any, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None) -> Any:
    if isinstance(source, _C.TensorBase) and size is None:
        return aten.set_.source_Tensor(x, source)
    if isinstance(source, _C.TensorBase):
        source, storage_offset = UntypedStorage._of(source), storage_offset + _C.offset(source)
    source = UntypedStorage(device=_C.device(x)) if source is None else source.untyped()
    size = [len(source) // _C.dtype(x).itemsize - storage_offset] if size is None else size
    return aten.set_.source_Tensor(x, _C.tensor_on(source, _C.dtype(x), size, stride, storage_offset))
