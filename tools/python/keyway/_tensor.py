"""The Tensor class: what it has beside the methods that the schemas give."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from . import _C, _constants, _copying, _creation, _functional, _indexing, _queries, _subclassing, autograd, overrides
from ._creation import _DLPACK_DEVICES
from ._generated import _Methods
from ._ops import aten
from .overrides import Kwargs, _disabled_torch_function_impl, _overridable
from .storage import TypedStorage, UntypedStorage, _set_source


def _reflected(operator: Callable[[Any, Any], Any]) -> Callable[[Tensor, Any], Any]:
    return lambda x, other: operator(x, other) if isinstance(other, Tensor | int | float | complex) else NotImplemented


def _converter(**target: Any) -> Callable[..., Tensor]:
    return lambda x, **options: x.to(**target, **options)


def _view_property(operator: str) -> Any:
    return property(lambda self: getattr(aten, operator).default(self))


def _along(values: Sequence[int], dim: int) -> int:
    if not -len(values) <= dim < len(values):
        raise IndexError(f"dimension {dim} is out of range for a tensor of {len(values)} dimensions")
    return values[dim]


class Tensor(_Methods):
    __module__ = "keyway"
    __slots__ = ()
    __array_priority__ = 1000  # `array + tensor` is ours to do.
    __hash__ = object.__hash__
    _is_param = False
    _asks: tuple[str, ...] = ()  # The topics of the questions that its dispatch hook answers.

    # Subclasses

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        data = args[0] if args else ()
        if isinstance(data, int | _constants.Size):
            data = aten.empty._call_plainly(args if isinstance(data, int) else data, device=kwargs.get("device"))
        elif not isinstance(data, Tensor):
            data = _creation.tensor._call_plainly(data, dtype=_C.default_dtype(), device=kwargs.get("device"))  # type: ignore[attr-defined]
        if args and data is args[0]:
            return _subclassing.as_subclass(data, cls)
        return data if cls is Tensor else _subclassing.make_subclass(cls, data)  # type: ignore[return-value]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _subclassing.prepare(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Kwargs | None = None) -> Any:
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        result = _disabled_torch_function_impl(func, types, args, kwargs)
        return result if func in overrides.get_default_nowrap_functions() else _subclassing.converted(result, cls)

    __torch_dispatch__: Any = staticmethod(_subclassing.dispatch_below)
    _make_subclass = staticmethod(_subclassing.make_subclass)
    _make_wrapper_subclass = staticmethod(_subclassing.make_wrapper_subclass)
    as_subclass = _subclassing.as_subclass

    # Metadata

    dtype = property(_C.dtype)
    device = property(_queries.device)
    layout = property(_queries.layout)
    shape = property(_queries.shape)
    ndim = property(_queries.dim)
    itemsize = property(lambda self: _C.dtype(self).itemsize)
    nbytes = property(lambda self: _C.dtype(self).itemsize * _queries.numel(self))
    is_cpu = property(lambda self: _queries.device(self).type == "cpu")
    is_cuda = property(lambda self: _queries.device(self).type == "cuda")
    is_meta = property(lambda self: _queries.device(self).type == "meta")
    is_sparse = property(lambda self: _C.layout(self) is _constants.sparse_coo)
    is_sparse_csr = property(lambda self: _C.layout(self) is _constants.sparse_csr)
    is_mkldnn = property(lambda self: _C.has_key(self, "Mkldnn"))
    is_quantized = property(lambda self: _C.has_key(self, "Quantized"))
    is_nested = property(lambda self: _C.layout(self) is _constants.jagged)
    T = _view_property("numpy_T")
    H = _view_property("matrix_H")
    mT = _view_property("mT")
    mH = _view_property("mH")
    real = _view_property("real")
    imag = _view_property("imag")
    dim = ndimension = _queries.dim
    numel = nelement = _queries.numel
    storage_offset = _queries.storage_offset
    dim_order = _queries.dim_order
    is_same_size = _queries.is_same_size

    def size(self, dim: int | None = None) -> Any:
        return _queries.shape(self) if dim is None else _along(_queries.sizes(self), dim)

    def stride(self, dim: int | None = None) -> Any:
        return tuple(_queries.strides(self)) if dim is None else _along(_queries.strides(self), dim)

    def is_contiguous(self, memory_format: _constants.memory_format = _constants.contiguous_format) -> bool:
        return bool(
            _queries.is_contiguous(self, *[memory_format] * (memory_format is not _constants.contiguous_format))
        )

    def element_size(self) -> int:
        return int(_C.dtype(self).itemsize)

    def get_device(self) -> int:
        index = _queries.device(self).index
        return -1 if index is None else int(index)

    def is_floating_point(self) -> bool:
        return bool(_C.dtype(self).is_floating_point)

    def is_complex(self) -> bool:
        return bool(_C.dtype(self).is_complex)

    def is_signed(self) -> bool:
        return bool(_C.dtype(self).is_signed)

    def is_conj(self) -> bool:
        return bool(_C.has_key(self, "Conjugate"))

    def is_neg(self) -> bool:
        return bool(_C.has_key(self, "Negative"))

    def _is_zerotensor(self) -> bool:
        return bool(_C.has_key(self, "ZeroTensor"))

    def is_inference(self) -> bool:
        return bool(_C.is_inference(self))

    # Memory

    _base = property(_C.base)
    set_ = _set_source

    def untyped_storage(self) -> UntypedStorage:
        return UntypedStorage._of(self)

    def storage(self) -> TypedStorage:
        return TypedStorage(self)

    def data_ptr(self) -> int:
        """The address of the first element, or 0 if it is not in host memory."""
        _C.keep_memory(self)  # Writes through it go uncounted.
        return int(_C.address(self)) if _queries.numel(self) else 0

    def _is_view(self) -> bool:
        return _C.base(self) is not None

    def _is_alias_of(self, other: Tensor) -> bool:
        return bool(_C.storage_identity(self) == _C.storage_identity(other))

    def is_set_to(self, other: Tensor) -> bool:
        return all(fact(self) == fact(other) for fact in (_C.storage_identity, _C.offset, _C.sizes, _C.strides))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _copying.deep_copy(self, memo)

    def __getstate__(self) -> Any:
        return vars(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _copying.reduced(self)

    # Autograd

    requires_grad = property(_C.requires_grad, _C.set_requires_grad)
    grad = _grad = property(_C.tensor_grad, _C.set_tensor_grad, lambda self: _C.set_tensor_grad(self, None))
    data = property(_C.tensor_data, _C.rebind)
    is_leaf = property(lambda self: _C.grad_fn_name(self) is None)
    grad_fn = property(autograd.graph._grad_fn)
    output_nr = property(lambda self: _C.edge_of(self)[1])
    _version = property(_C.tensor_version)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        _C.set_requires_grad(self, requires_grad)
        return self

    def retain_grad(self) -> None:
        _C.retain_grad(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> autograd.graph.RemovableHandle:
        return autograd.graph.RemovableHandle(_C.add_grad_hook(self, hook))

    def backward(
        self, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False, inputs: Any = None
    ) -> None:
        autograd.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    # Operators whose Python form is not their schema's

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        if args and isinstance(args[0], str | _constants.device) and not isinstance((*args, 0)[1], _constants.dtype):
            args, kwargs = (), dict(zip(("device", "non_blocking", "copy"), args, strict=False), **kwargs)
        converted: Tensor = aten.to(self, *args, **kwargs)
        return converted

    def where(self, condition: Tensor, other: Any) -> Any:
        return aten.where(condition, self, other)

    def contiguous(self, memory_format: _constants.memory_format = _constants.contiguous_format) -> Any:
        if "strides" in self._asks:
            return self if self.is_contiguous(memory_format) else aten.clone(self, memory_format=memory_format)
        return aten.contiguous.default._call_plainly(self, memory_format=memory_format)

    def new_tensor(self, data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
        dtype, device = dtype or _C.dtype(self), device or _C.device(self)
        return _creation.tensor(data, dtype=dtype, device=device, requires_grad=requires_grad)

    def _coalesced_(self, coalesced: bool) -> Any:
        """A sparse tensor's flag cannot change here, so this gives another with the same parts."""
        return aten.sparse_coo_tensor(self._indices(), self._values(), self.shape, is_coalesced=coalesced)

    def to_sparse_coo(self) -> Any:
        return self.to_sparse()

    norm = _functional.norm
    unique = _functional.unique
    unique_consecutive = _functional.unique_consecutive
    __getitem__ = _indexing.__getitem__
    __setitem__ = _indexing.__setitem__
    __rsub__ = _reflected(lambda x, other: aten.rsub(x, other))
    __rdiv__ = __rtruediv__ = _reflected(lambda x, other: aten.reciprocal(x) * other)
    __rfloordiv__ = _reflected(lambda x, other: aten.floor_divide(other, x))
    __rmod__ = _reflected(lambda x, other: aten.remainder(other, x))
    __rpow__ = _reflected(lambda x, other: aten.pow(other, x))
    __rmatmul__ = _reflected(lambda x, other: aten.matmul(other, x))
    __rlshift__ = _reflected(lambda x, other: aten.bitwise_left_shift(other, x))
    __rrshift__ = _reflected(lambda x, other: aten.bitwise_right_shift(other, x))

    def __reversed__(self) -> Any:
        return self.flip(0) if _C.dim(self) else self

    # Leaving Keyway

    def tolist(self) -> Any:
        return _C.to_numbers(self)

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
        return int(_queries.sizes(self)[0])

    def __iter__(self) -> Iterator[Tensor]:
        if _C.dim(self) == 0:
            raise TypeError("cannot iterate over a 0-dim tensor")
        return iter(self.unbind(0))

    def __contains__(self, element: Any) -> bool:
        return bool(self.eq(element).any())

    def __format__(self, spec: str) -> str:
        is_number = _C.dim(self) == 0 and type(self) is Tensor and not self.is_meta
        return format(self.item(), spec) if is_number else object.__format__(self, spec)

    def __repr__(self, *, tensor_contents: str | None = None) -> str:
        text = _subclassing.describe(self, "tensor" if type(self) is Tensor else type(self).__name__, tensor_contents)
        return f"Parameter({text})" if self._is_param else text

    cpu = _converter(device="cpu")
    cuda = _converter(device="cuda")


_UNSEEN = ("__init__", "__iter__", "__getstate__", "as_subclass")


def _show_to_hooks() -> None:
    # Set from outside, as in the class they would hide the builtins from its annotations.
    members = vars(Tensor) | {name: _converter(dtype=dtype) for name, dtype in _constants.SHORT_NAMES.items()}
    shown: dict[Any, Any] = {}
    for name, member in members.items():
        body = member.__wrapped__ if isinstance(member, _C.Function) else member  # type: ignore[attr-defined]
        if isinstance(member, property):
            shown.setdefault(member, overrides._OverridableProperty(name, member))
        elif isinstance(body, types.FunctionType) and name not in _UNSEEN and member not in shown:
            shown[member] = _overridable(body)
            vars(shown[member]).update(__name__=name, __qualname__=f"Tensor.{name}", __module__="keyway")
        else:
            member = member if isinstance(body, types.FunctionType) else None
        if member in shown:
            setattr(Tensor, name, shown[member])


_show_to_hooks()


class _ParameterType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        is_marked = cls is Parameter and isinstance(instance, Tensor) and instance._is_param
        return is_marked or super().__instancecheck__(instance)


class Parameter(Tensor, metaclass=_ParameterType):
    """A tensor of a subclass keeps its class, and is marked as a parameter."""

    __module__ = "keyway.nn"
    __torch_function__: Any = _disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        if data is None or type(data) in (Tensor, Parameter):
            return Tensor._make_subclass(cls, Tensor() if data is None else data, requires_grad)
        made = data.detach().requires_grad_(requires_grad)
        if type(made) is not type(data):
            raise RuntimeError(f"a {type(data).__name__} can be a Parameter only if its detach() gives that class")
        made._is_param = True
        return made

    def __repr__(self, *, tensor_contents: str | None = None) -> str:  # type: ignore[override]
        return f"Parameter containing:\n{_subclassing.describe(self, 'tensor', tensor_contents)}"
