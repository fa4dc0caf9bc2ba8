"""Gives the extension the parts of the package that it calls."""

from . import _C, _errors, _ops, _subclassing, overrides, return_types
from ._tensor import Tensor

_C.connect(
    tensor_class=Tensor,
    native_classes=_subclassing.native_classes,
    overload=_ops.overload,
    named_results=return_types._named,
    error=_errors.error,
    call_overridden=overrides._call_overridden,
    hook_rules=_ops.hook_rules,
    ask_hook=_ops.ask_hook,
    disabled_function=overrides._disabled_torch_function_impl,
)
