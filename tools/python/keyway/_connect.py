"""Gives the extension the parts of the package that it calls."""

from . import _C, _errors, _ops, _subclassing, overrides
from ._tensor import Tensor

_C.connect(
    tensor_class=Tensor,
    native_class=lambda name: _subclassing.native_classes.get(name, Tensor),
    overload=_ops.overload,
    named_results=_ops.named_results,
    error=_errors.error,
    call_overridden=overrides._call_overridden,
    disabled_function=overrides._disabled_torch_function_impl,
)

# PyTorch keeps these in `torch._C`, where subclasses look for them.
vars(_C).update(
    _disabled_torch_function_impl=overrides._disabled_torch_function_impl,
    DisableTorchFunction=overrides.DisableTorchFunction,
    DisableTorchFunctionSubclass=overrides.DisableTorchFunctionSubclass,
    _DisableTorchDispatch=_subclassing.no_dispatch,
    _is_alias_of=Tensor._is_alias_of,
)
