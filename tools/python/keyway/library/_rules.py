"""Teaching the layers about an operator. Each function takes its name, its overload or its custom operator."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _C, _ops
from .._keys import _AutoDispatchBelowAutograd
from ..amp import autocast
from ..autograd.function import Function, _tupled
from ..utils._pytree import tree_any_only, tree_map_only
from ._registration import Library, library_for, name_of, now_or_as_decorator

Rule = Callable[..., Any]


def _serve(op: Any, key: str, kernel: Rule, lib: Library | None) -> None:
    library_for(op, lib).impl(op, kernel, key, allow_override=True)


def overload_of(op: Any) -> _ops.OpOverload:
    return _ops.overload(name_of(op))


def check_no_keyword_tensors(op: _ops.OpOverload) -> None:
    if any(argument.kwarg_only and "Tensor" in argument.type for argument in op._schema.arguments):
        raise NotImplementedError(f"{op._schema} has kwarg-only Tensor args; make them positional")


def _with_defaults(op: _ops.OpOverload, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    pairs = list(zip(op._schema.arguments, op._schema._all_arguments(args, kwargs), strict=True))
    keywords = {argument.name: value for argument, value in pairs if argument.kwarg_only}
    return tuple(value for argument, value in pairs if not argument.kwarg_only), keywords


def _function(op: _ops.OpOverload, **methods: Rule) -> Any:
    """Its last argument is the keyword arguments, as a partial."""
    static: dict[str, Any] = {name: staticmethod(method) for name, method in methods.items()}
    return type(op.name(), (Function,), static | {"_takes_lists": True})


def register_fake(op: Any, func: Any = None, *, lib: Library | None = None, allow_override: bool = True) -> Any:
    """The Meta kernel, which fake tensors use too."""
    return now_or_as_decorator(lambda kernel: _serve(op, "Meta", kernel, lib), func)


def register_autograd(
    op: Any, backward: Rule, /, *, setup_context: Rule | None = None, lib: Library | None = None
) -> None:
    target = overload_of(op)
    check_no_keyword_tensors(target)
    if target._schema.is_mutable or target.is_view or not target._schema.returns:
        raise RuntimeError(f"only an operator that gives new tensors can have a formula, not {target._schema}")

    def forward(*args: Any) -> Any:
        with _AutoDispatchBelowAutograd():
            return args[-1](*args[:-1])

    def set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.needs_input_grad = ctx.needs_input_grad[:-1]
        keywords = {"keyword_only_inputs": inputs[-1].keywords} if inputs[-1].keywords else {}
        if setup_context:
            setup_context(ctx=ctx, inputs=inputs[:-1], output=output, **keywords)

    def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        found = _tupled(backward(ctx, *grads))
        defaulted = [argument for argument in target._schema.arguments[len(found) :] if not argument.kwarg_only]
        return *found, *(None for argument in defaulted if argument.has_default_value()), None

    function = _function(target, forward=forward, setup_context=set_up, backward=differentiate)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _with_defaults(target, args, kwargs)
        is_recorded = _C.grad_enabled() and tree_any_only(_C.TensorBase, _C.requires_grad, args)
        return (function.apply if is_recorded else forward)(*args, functools.partial(target._call_plainly, **kwargs))

    _serve(op, "Autograd", kernel, lib)


def register_vmap(op: Any, func: Any = None, /, *, lib: Library | None = None) -> Any:
    """`func(info, in_dims, *args, **kwargs)` works on whole batches, and gives the output and its out_dims."""
    target = overload_of(op)
    check_no_keyword_tensors(target)

    def register(rule: Rule) -> None:
        function = _function(
            target,
            forward=lambda *args: args[-1](*args[:-1]),
            setup_context=lambda ctx, inputs, output: None,
            vmap=lambda info, in_dims, *args: rule(info, in_dims[:-1], *args[:-1], **args[-1].keywords),
        )

        def kernel(*args: Any, **kwargs: Any) -> Any:
            return function.apply(*args, functools.partial(target._call_plainly, **kwargs))

        _serve(op, "FuncTorchBatched", kernel, lib)

    return now_or_as_decorator(register, func)


def register_torch_dispatch(
    op: Any, torch_dispatch_class: type, func: Any = None, /, *, lib: Library | None = None
) -> Any:
    """`func(mode_or_class, op, types, args, kwargs)` takes the place of that class's hook for this operator."""
    place = overload_of(op), torch_dispatch_class

    def register(rule: Rule) -> None:
        if place in _ops.hook_rules:
            raise RuntimeError(f"{place[0]} already has a rule for {torch_dispatch_class.__name__}")
        _ops.hook_rules[place] = rule
        library_for(op, lib)._undo.append(lambda: _ops.hook_rules.pop(place))

    return now_or_as_decorator(register, func)


def register_autocast(op: Any, device_type: str, cast_inputs: Any, /, *, lib: Library | None = None) -> None:
    target = overload_of(op)

    def cast(x: Any) -> Any:
        is_eligible = x.is_floating_point() and x.dtype.itemsize < 8 and x.device.type == device_type
        return x.to(cast_inputs) if is_eligible else x

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with autocast(device_type, enabled=False):
            return target._call_plainly(*tree_map_only(_C.TensorBase, cast, args), **kwargs)

    _serve(op, f"Autocast{device_type}", kernel, lib)
