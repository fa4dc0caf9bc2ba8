"""Differentiation, with the names and signatures of `torch.autograd`."""

# ruff: noqa: F401

from collections.abc import Sequence
from typing import Any

from .. import _C
from .._ops import aten
from ..func import vmap
from ..overrides import _overridable
from . import forward_ad, function, functional, graph
from .function import Function, FunctionCtx
from .grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from .gradcheck import gradcheck, gradgradcheck
from .graph import Node, RemovableHandle


def _listed(tensors: Any) -> tuple[Any, ...]:
    if isinstance(tensors, dict):
        return tuple(tensors.values())
    return () if tensors is None else (tensors,) if hasattr(tensors, "__torch_function__") else tuple(tensors)


@_overridable
def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    _C.backward(_listed(tensors), _listed(inputs), _listed(grad_tensors), bool(retain_graph), create_graph, False)


@_overridable
def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool | None = None,
    *,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    outputs, inputs = _listed(outputs), _listed(inputs)

    def find(given: Sequence[Any]) -> list[Any]:
        options = bool(retain_graph), create_graph, bool(allow_unused) or materialize_grads
        return list(_C.gradients(outputs, inputs, given, *options))

    found = (vmap(find) if is_grads_batched else find)(_listed(grad_outputs))
    pairs = zip(found, inputs, strict=True)
    return tuple(aten.zeros_like(x) if part is None and materialize_grads else part for part, x in pairs)


vars(grad)["_as_hooks_see"] = lambda args, kwargs: ((*map(_listed, args[:2]), *args[2:]), kwargs)
