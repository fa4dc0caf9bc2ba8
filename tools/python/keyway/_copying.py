"""Copying and pickling tensors. Both keep the class and the attributes, and tensors that shared memory still do."""

import copy
from typing import Any

from . import _C, _constants, _subclassing
from ._guards import ServiceGuard
from ._ops import aten, overload
from .overrides import DisableTorchFunction
from .storage import UntypedStorage

_LAZY_BITS = {"Conjugate": "aten::_conj", "Negative": "aten::_neg_view"}


def _on_storage(storage: UntypedStorage, geometry: tuple[Any, ...], lazy_bits: list[str]) -> Any:
    made = _C.tensor_on(storage, *geometry)
    for key in lazy_bits:
        made = overload(_LAZY_BITS[key])(made)
    return made


def _shell(cls: Any, geometry: tuple[Any, ...], layout: Any, device: Any) -> Any:
    dtype, sizes, strides, offset = geometry
    return _subclassing.make_wrapper_subclass(cls, sizes, strides, offset, None, dtype, layout, device)


def _unflattened(cls: Any, inner: dict[str, Any], context: Any) -> Any:
    return cls.__tensor_unflatten__(inner, context, None, None)


def _called(name: str, *args: Any) -> Any:
    return getattr(aten, name)(*args)


def _quantized_recipe(x: Any) -> tuple[Any, ...]:
    try:
        return _called, "_make_per_tensor_quantized_tensor", x.int_repr(), x.q_scale(), x.q_zero_point()
    except RuntimeError:
        parameters = x.q_per_channel_scales(), x.q_per_channel_zero_points(), x.q_per_channel_axis()
        return _called, "_make_per_channel_quantized_tensor", x.int_repr(), *parameters


def _recipe(x: Any) -> tuple[Any, ...]:
    """A function, and the arguments from which it makes the tensor."""
    geometry = _C.dtype(x), _C.sizes(x), _C.strides(x), _C.offset(x)
    if type(x) in _subclassing.native_classes.values():
        if hasattr(x, "_recipe"):
            return tuple(x._recipe())
        names, context = x.__tensor_flatten__()
        return _unflattened, type(x), {name: getattr(x, name).detach() for name in names}, context
    if _subclassing.is_hollow(x):
        return _shell, type(x), geometry, _C.layout(x), _C.device(x)
    if _C.layout(x) is _constants.sparse_coo:
        return _called, "sparse_coo_tensor", x._indices(), x._values().detach(), _C.sizes(x)
    if _C.layout(x) is _constants.sparse_csr:
        return _called, "sparse_csr_tensor", x.crow_indices(), x.col_indices(), x.values().detach(), _C.sizes(x)
    if x.is_quantized:
        return _quantized_recipe(x)
    return _on_storage, UntypedStorage._of(x), geometry, [key for key in _LAZY_BITS if _C.has_key(x, key)]


def _rebuilt(cls: Any, requires_grad: bool, make: Any, *args: Any) -> Any:
    with DisableTorchFunction(), ServiceGuard(_C.clear_modes):
        made = make(*args)
        if type(made) is not cls:
            made = _subclassing.make_subclass(cls, made)
    if requires_grad:
        _C.set_requires_grad(made, True)
    return made


def reduced(x: Any) -> tuple[Any, ...]:
    with DisableTorchFunction(), ServiceGuard(_C.clear_modes):
        state = x.__getstate__()
        return _rebuilt, (type(x), _C.requires_grad(x), *_recipe(x)), state or None


def deep_copy(x: Any, memo: dict[int, Any]) -> Any:
    if _C.grad_fn_name(x):
        raise RuntimeError("only a tensor with no history can be deep-copied; detach it first")
    rebuild, args, state = reduced(x)
    made = memo[id(x)] = rebuild(*copy.deepcopy(args, memo))
    if state:
        getattr(made, "__setstate__", vars(made).update)(copy.deepcopy(state, memo))
    _C.set_tensor_grad(made, copy.deepcopy(_C.tensor_grad(x), memo))
    return made
