"""The other places where PyTorch keeps these things, so that code which imports from them ports as it is."""

import sys
import traceback
import types
from typing import Any

from . import _C, _aot, _constants, _control, _keys, _limits, _ops, _subclassing, nn, overrides, storage
from ._tensor import Tensor
from .fx.experimental import proxy_tensor


def _unchanged(function: Any = None, recursive: bool = True) -> Any:
    """A decorator that concerns a compiler or an exporter of Python, neither of which is here."""
    return _unchanged if function is None else function


def _abbreviation(dtype: _constants.dtype) -> str:
    name = _C.value_text(dtype).replace("bool", "b8").replace("_", "")
    for word, letters in (("float", "f"), ("complex", "c"), ("uint", "u"), ("int", "i")):
        name = name.replace(word, letters)
    return str(name)


def _never_called(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"Keyway has no operator {name}")

    return refuse


# Operators that no call makes here, but that PyTorch's modes and subclasses have in their tables.
_ABSENT = [f"aten::{name}" for name in ("_convolution", "_slow_conv2d_forward", "convolution_overrideable")]
_ABSENT += [
    f"aten::{name}" for name in ("cudnn_convolution", "_reshape_alias", "_sparse_coo_tensor_with_dims_and_tensors")
]
for _kind in ("flash", "efficient", "cudnn"):
    _ABSENT += [f"aten::_scaled_dot_product_{_kind}_attention{end}" for end in ("", "_backward")]
    _ABSENT += [f"aten::_{_kind}_attention_{way}" for way in ("forward", "backward")]
_ABSENT += [f"higher_order::triton_kernel_wrapper_{kind}" for kind in ("mutation", "functional")]
_ABSENT += ["higher_order::flex_attention", "higher_order::flex_attention_backward"]
_ops.python_bodies.update({name: _never_called(name) for name in _ABSENT})

# Operators that PyTorch's hooks see under another name.
vars(_ops.aten).update(
    {f"_{name}": _ops.packet(f"aten::{name}") for name in ("to_dense", "to_sparse", "to_sparse_csr")}
)

_DTYPES = [value for value in vars(_constants).values() if isinstance(value, _constants.dtype)]

_PLACES: dict[str, dict[str, Any]] = {
    "_C": {name: member for name, member in vars(_keys).items() if "dispatch" in name.lower()}
    | {
        "_DisableTorchDispatch": _keys.no_dispatch,
        "_EnablePythonDispatcher": _ops.enable_python_dispatcher,
        "_after_autograd_keyset": _keys.keys_after("AutogradOther"),
        "_after_ADInplaceOrView_keyset": _keys.keys_after("ADInplaceOrView"),
        "_disabled_torch_dispatch_impl": _subclassing.dispatch_below,
        "_disabled_torch_function_impl": overrides._disabled_torch_function_impl,
        "DisableTorchFunction": overrides.DisableTorchFunction,
        "DisableTorchFunctionSubclass": overrides.DisableTorchFunctionSubclass,
        "_EnableTorchFunction": overrides._EnableTorchFunction,
        "_is_alias_of": Tensor._is_alias_of,
        "_storage_id": _C.storage_identity,
    },
    "_C._profiler": {
        "gather_traceback": lambda **kinds: traceback.extract_stack(),
        "symbolize_tracebacks": lambda stacks: [
            [{"filename": at.filename, "line": at.lineno, "name": at.name} for at in reversed(stack)]
            for stack in stacks
        ],
    },
    "": {"_disable_dynamo": _unchanged},
    "_decomp": {"get_decompositions": proxy_tensor.get_decompositions},
    "_dispatch.python": {"enable_python_dispatcher": _ops.enable_python_dispatcher},
    "_export.wrappers": {"mark_subclass_constructor_exportable_experimental": _unchanged},
    "_functorch.aot_autograd": {"aot_function": _aot.aot_function},
    "_higher_order_ops.cond": {"cond": _control.cond, "cond_op": _ops.overload("higher_order::cond")},
    "_higher_order_ops.flex_attention": {
        name: _ops.overload(f"higher_order::{name}") for name in ("flex_attention", "flex_attention_backward")
    },
    "_prims_common": {"corresponding_real_dtype": _limits.corresponding_real_dtype},
    "_tensor": {"_convert": _subclassing.converted},
    "jit": {"trace": proxy_tensor._jit_trace},
    "multiprocessing.reductions": {"StorageWeakRef": storage.StorageWeakRef},
    "nn.parameter": {"Parameter": nn.Parameter},
    "types": {"Number": int | float | bool, "_dtype": _constants.dtype, "Device": _constants.device | str | None},
    "utils._dtype_abbrs": {"dtype_abbrs": {dtype: _abbreviation(dtype) for dtype in _DTYPES}},
    "utils._mode_utils": {"no_dispatch": _keys.no_dispatch, "all_same_mode": lambda modes: len(set(modes)) <= 1},
    "version": {"__version__": _C.version, "cuda": None, "hip": None, "xpu": None},
}


def _module(name: str) -> types.ModuleType:
    if name not in sys.modules:
        parent, _, own = name.rpartition(".")
        sys.modules[name] = types.ModuleType(name)
        setattr(_module(parent), own, sys.modules[name])
    return sys.modules[name]


for _place, _members in _PLACES.items():
    vars(_module(f"keyway.{_place}".rstrip("."))).update(_members)
