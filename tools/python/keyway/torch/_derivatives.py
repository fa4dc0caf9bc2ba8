"""The derivatives that vendors registered in C, for PyTorch's autograd. shim/derivatives.cpp makes them operators."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ._graph import ordered_arguments

_libraries: list[torch.library.Library] = []  # A registration ends with its library.


def _operator(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return operator.attrgetter(f"{packet.replace('::', '.')}.{overload or 'default'}")(torch.ops)


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """For a tensor of which the formula reads only the sizes."""
    return tensor.new_empty(()).expand(tensor.shape)


def _kernel(op: Any, gradients: Any, reads: set[str]) -> Callable[..., Any]:
    def call_below(args: list[Any]) -> Any:
        given = list(zip(op._schema.arguments, args, strict=True))
        with torch._C._AutoDispatchBelowAutograd():
            return op(*(x for each, x in given if not each.kwarg_only), **{p.name: x for p, x in given if p.kwarg_only})

    def kept(name: str, value: Any) -> list[torch.Tensor]:
        tensors = [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
        return tensors if name in reads or "strides" in reads else list(map(_stand_in, tensors))

    def forward(ctx: Any, spec: Any, *leaves: Any) -> Any:
        args = tree_unflatten(leaves, spec)
        result = call_below(args)
        results = result if len(op._schema.returns) > 1 else [result]
        ctx.spec, ctx.places = spec, [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        ctx.others = [None if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        named = [*zip((each.name for each in op._schema.arguments), args, strict=True)]
        named += [(f"result{i or ''}", each) for i, each in enumerate(results)]
        ctx.save_for_backward(*(tensor for name, value in named for tensor in kept(name, value)))
        return tuple(result) if isinstance(result, list) else result

    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        leaves, saved = list(ctx.others), ctx.saved_tensors
        for place, tensor in zip(ctx.places, saved, strict=False):
            leaves[place] = tensor
        needs_grad = ctx.needs_input_grad[1:]
        flags = [int(needs_grad[place]) for place in ctx.places]
        found = iter(gradients(saved[len(flags) :], grads, flags, *tree_unflatten(leaves, ctx.spec)))
        return None, *(next(found) if needed else None for needed in needs_grad)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(op.__name__.partition(".")[0], (torch.autograd.Function,), methods)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        ordered = ordered_arguments(op, args, kwargs)
        leaves, spec = tree_flatten(ordered)
        is_recorded = torch.is_grad_enabled() and any(getattr(leaf, "requires_grad", False) for leaf in leaves)
        return function.apply(spec, *leaves) if is_recorded else call_below(ordered)

    return kernel


def register() -> None:
    for name, gradients, reads in torch.ops._keyway.derivatives():
        op = _operator(name)
        kernel = _kernel(op, _operator(gradients), {word.rpartition(":")[2] for word in reads.split()})
        _libraries.append(torch.library.Library(op.namespace, "IMPL"))
        for key in ["AutogradPrivateUse1"] + ["AutogradCPU", "AutogradMeta"] * (op.namespace != "aten"):
            _libraries[-1].impl(op, kernel, key)
