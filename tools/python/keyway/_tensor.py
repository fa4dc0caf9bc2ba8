"""The Tensor class: what it has beside the methods that the schemas give."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

from . import _C, _constants, _creation, _functional, _indexing, _subclassing, autograd
from ._creation import _DLPACK_DEVICES
from ._generated import _Methods
from ._guards import ServiceGuard
from ._ops import aten
from .overrides import DisableTorchFunctionSubclass, Kwargs, _disabled_torch_function_impl, _overridable


def _converter(name: str, **target: Any) -> Callable[[Tensor], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return self.to(**target)

    convert.__name__, convert.__qualname__ = name, f"Tensor.{name}"
    return _overridable(convert)


def _reflected(operator: Callable[[Any, Any], Any], name: str) -> Callable[[Tensor, Any], Any]:
    def reflected(self: Tensor, other: Any) -> Any:
        return operator(self, other) if isinstance(other, Tensor | int | float | complex) else NotImplemented

    reflected.__name__, reflected.__qualname__ = name, f"Tensor.{name}"
    return _overridable(reflected)


def _view_property(operator: str) -> Any:
    return property(lambda self: getattr(aten, operator).default(self))


def _along(values: list[int], dim: int) -> int:
    if not -len(values) <= dim < len(values):
        raise IndexError(f"dimension {dim} is out of range for a tensor of {len(values)} dimensions")
    return values[dim]


class Tensor(_Methods):
    __module__ = "keyway"
    __slots__ = ()
    __array_priority__ = 1000  # `array + tensor` is ours to do.
    __hash__ = object.__hash__
    _subclass: ClassVar[_C.Value | None] = None

    # Subclasses

    def __new__(cls, data: Any = (), *args: Any, **kwargs: Any) -> Self:
        if isinstance(data, int):
            data = aten.empty([data, *args])
        plain: Tensor = data if isinstance(data, Tensor) else _creation.tensor(data, dtype=_constants.float32)
        return plain.as_subclass(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _subclassing.prepare(cls, Tensor)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        with DisableTorchFunctionSubclass():
            return _subclassing.converted(func(*args, **(kwargs or {})), cls)

    __torch_dispatch__: Any = staticmethod(_subclassing.dispatch_below)
    _make_subclass = staticmethod(_subclassing.make_subclass)
    _make_wrapper_subclass = staticmethod(_subclassing.make_wrapper_subclass)

    def as_subclass(self, cls: type[_subclassing.T]) -> _subclassing.T:
        with ServiceGuard(_C.clear_modes):
            return _subclassing.adopt(cls, aten.alias.default._call_plainly(self))

    # Metadata

    dtype = property(_C.dtype)
    device = property(_C.device)
    layout = property(_C.layout)
    ndim = property(_C.dim)
    _version = property(_C.tensor_version)
    is_cpu = property(lambda self: self.device.type == "cpu")
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_meta = property(lambda self: self.device.type == "meta")
    is_sparse = property(lambda self: self.layout is _constants.sparse_coo)
    is_nested = property(lambda self: self.layout is _constants.jagged)
    T = _view_property("numpy_T")
    mT = _view_property("mT")
    mH = _view_property("mH")
    real = _view_property("real")
    imag = _view_property("imag")

    @property
    def shape(self) -> _constants.Size:
        return _constants.Size(_C.sizes(self))

    @_overridable
    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else _along(_C.sizes(self), dim)

    @_overridable
    def stride(self, dim: int | None = None) -> Any:
        return tuple(_C.strides(self)) if dim is None else _along(_C.strides(self), dim)

    @_overridable
    def dim(self) -> int:
        return int(_C.dim(self))

    @_overridable
    def numel(self) -> int:
        return int(_C.numel(self))

    def storage_offset(self) -> int:
        return int(_C.offset(self))

    def element_size(self) -> int:
        return int(self.dtype.itemsize)

    def data_ptr(self) -> int:
        """The address of the first element, or 0 if it is not in host memory."""
        _C.keep_memory(self)  # Writes through it go uncounted.
        return int(_C.address(self))

    def is_contiguous(self, memory_format: _constants.memory_format = _constants.contiguous_format) -> bool:
        return bool(aten.sym_is_contiguous.default.decompose(self, memory_format))

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def is_complex(self) -> bool:
        return bool(self.dtype.is_complex)

    def is_conj(self) -> bool:
        return bool(_C.has_key(self, "Conjugate"))

    def is_neg(self) -> bool:
        return bool(_C.has_key(self, "Negative"))

    def is_inference(self) -> bool:
        return bool(_C.is_inference(self))

    def _is_alias_of(self, other: Tensor) -> bool:
        return bool(_C.storage_identity(self) == _C.storage_identity(other))

    # Autograd

    requires_grad = property(_C.requires_grad, _C.set_requires_grad)
    grad = property(_C.tensor_grad, _C.set_tensor_grad)
    data = property(lambda self: self.detach(), _C.rebind)
    is_leaf = property(lambda self: _C.grad_fn_name(self) is None)

    @property
    def grad_fn(self) -> autograd.Node | None:
        name = _C.grad_fn_name(self)
        return None if name is None else autograd.Node(name)

    @_overridable
    def requires_grad_(self, requires_grad: bool = True) -> Self:
        _C.set_requires_grad(self, requires_grad)
        return self

    def retain_grad(self) -> None:
        _C.retain_grad(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> autograd.RemovableHandle:
        return autograd.RemovableHandle(_C.add_grad_hook(self, hook))

    @_overridable
    def backward(
        self, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False, inputs: Any = None
    ) -> None:
        autograd.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    # Operators whose Python form is not their schema's

    @_overridable
    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        if args and isinstance(args[0], str | _constants.device) and not isinstance((*args, 0)[1], _constants.dtype):
            args, kwargs = (), dict(zip(("device", "non_blocking", "copy"), args, strict=False), **kwargs)
        converted: Tensor = aten.to(self, *args, **kwargs)
        return converted

    @_overridable
    def where(self, condition: Tensor, other: Any) -> Any:
        return aten.where(condition, self, other)

    norm = _functional.norm
    __getitem__ = _overridable(_indexing.__getitem__)
    __setitem__ = _overridable(_indexing.__setitem__)
    __rsub__ = _reflected(lambda x, other: aten.rsub(x, other), "__rsub__")
    __rtruediv__ = _reflected(lambda x, other: aten.reciprocal(x) * other, "__rtruediv__")
    __rfloordiv__ = _reflected(lambda x, other: aten.floor_divide(other, x), "__rfloordiv__")
    __rmod__ = _reflected(lambda x, other: aten.remainder(other, x), "__rmod__")
    __rpow__ = _reflected(lambda x, other: aten.pow(other, x), "__rpow__")

    def __pos__(self) -> Self:
        return self

    # Leaving Keyway

    @_overridable
    def tolist(self) -> Any:
        return _C.to_numbers(self)

    @_overridable
    def numpy(self, *, force: bool = False) -> Any:
        return _creation.to_numpy(self.detach().cpu().resolve_conj().resolve_neg() if force else self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        shared = self.numpy()
        return shared.astype(shared.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The export waits for the tensor's work, so it is ready on any `stream`."""
        if self.requires_grad:
            raise BufferError("a tensor that requires gradients cannot be exported; detach it first")
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (copy is False or dl_device[0] != _DLPACK_DEVICES["cpu"]):
            raise BufferError(f"a tensor on {self.device} cannot be shared with the DLPack device {dl_device}")
        exported = self.cpu() if moves else self.clone() if copy else self
        try:
            return _C.to_dlpack(exported, max_version is not None and max_version[0] >= 1)
        except RuntimeError as error:
            raise BufferError(str(error)) from None

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device.type not in _DLPACK_DEVICES:
            raise BufferError(f"DLPack has no device like {self.device}")
        return _DLPACK_DEVICES[self.device.type], self.device.index or 0

    def __bool__(self) -> bool:
        return bool(aten.is_nonzero.default(self))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.is_floating_point() or self.is_complex() or _C.numel(self) != 1:
            raise TypeError(f"only an integer tensor of one element is an index, not {_C.value_text(self)}")
        return int(self.item())

    def __len__(self) -> int:
        if _C.dim(self) == 0:
            raise TypeError("a 0-dim tensor has no len()")
        return int(_C.sizes(self)[0])

    def __iter__(self) -> Iterator[Tensor]:
        if _C.dim(self) == 0:
            raise TypeError("cannot iterate over a 0-dim tensor")
        return iter(self.unbind(0))

    def __contains__(self, element: Any) -> bool:
        return bool(self.eq(element).any())

    def __format__(self, spec: str) -> str:
        is_number = _C.dim(self) == 0 and type(self) is Tensor and not self.is_meta
        return format(self.item(), spec) if is_number else object.__format__(self, spec)

    def __repr__(self) -> str:
        return _subclassing.describe(self, "tensor" if type(self) is Tensor else type(self).__name__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not self.is_leaf:
            raise RuntimeError("only a tensor with no history can be deep-copied; detach it first")
        made = memo[id(self)] = _subclassing.adopt(type(self), self.detach().clone())
        vars(made).update(copy.deepcopy({k: v for k, v in vars(self).items() if k not in vars(made)}, memo))
        made.grad = copy.deepcopy(self.grad, memo)
        return made.requires_grad_(self.requires_grad)

    cpu = _converter("cpu", device="cpu")
    cuda = _converter("cuda", device="cuda")


# Set from outside, as in the class they would hide the builtins from its annotations.
for _name, _dtype in _constants.SHORT_NAMES.items():
    setattr(Tensor, _name, _converter(_name, dtype=_dtype))


class Parameter(Tensor):
    __module__ = "keyway.nn"
    __torch_function__: Any = _disabled_torch_function_impl

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        if type(data) in (Tensor, Parameter):
            return Tensor._make_subclass(cls, data, requires_grad)
        return data.detach().requires_grad_(requires_grad)
