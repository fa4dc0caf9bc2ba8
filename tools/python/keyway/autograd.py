"""Reverse-mode differentiation, with the names and signatures of `torch.autograd`."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _C
from ._guards import DecoratingGuard, F, ServiceGuard

if TYPE_CHECKING:
    from ._tensor import Tensor


class _GradMode(DecoratingGuard):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`@no_grad` needs no parentheses."""
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)


class no_grad(_GradMode):
    def _begin(self) -> Any:
        return _C.set_grad_enabled(False)


class enable_grad(_GradMode):
    def _begin(self) -> Any:
        return _C.set_grad_enabled(True)


class inference_mode(_GradMode):
    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def _begin(self) -> Any:
        return _C.set_inference_mode(self.mode)


class set_grad_enabled:
    """Acts at once, and lasts to the end of its own `with` block, or else of the one around it."""

    _unclaimed = threading.local()

    def __init__(self, mode: bool) -> None:
        self.mode = mode
        self._before = is_grad_enabled()
        if earlier := getattr(self._unclaimed, "handle", None):
            _C.end_guard(earlier, True)  # Or a loop of bare calls would pile up guards.
        self._handle = self._unclaimed.handle = _C.set_grad_enabled(mode)

    def __enter__(self) -> None:
        self._unclaimed.handle = None

    def __exit__(self, *exception: object) -> None:
        _C.end_guard(self._handle)
        if is_grad_enabled() != self._before:
            set_grad_enabled(self._before)

    def __call__(self, function: F) -> F:
        self.__exit__()
        return ServiceGuard(_C.set_grad_enabled, self.mode)(function)


def is_grad_enabled() -> bool:
    return bool(_C.grad_enabled())


def is_inference_mode_enabled() -> bool:
    return bool(_C.inference_mode())


@dataclass(frozen=True)
class Node:
    """A tensor's `grad_fn`, of which only the name can be seen."""

    _name: str

    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<{self._name}>"


@dataclass(frozen=True)
class RemovableHandle:
    _handle: _C.Value

    def remove(self) -> None:
        _C.remove_grad_hook(self._handle)


def _listed(tensors: Any) -> list[Any]:
    return [] if tensors is None else [tensors] if isinstance(tensors, _C.TensorBase) else list(tensors)


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    _C.backward(_listed(tensors), _listed(inputs), _listed(grad_tensors), bool(retain_graph), create_graph, False)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool | None = None,
) -> tuple[Any, ...]:
    options = bool(retain_graph), create_graph, bool(allow_unused)
    return tuple(_C.gradients(_listed(outputs), _listed(inputs), _listed(grad_outputs), *options))


class FunctionCtx:
    saved_tensors: tuple[Any, ...]

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._marks: dict[str, Sequence[Any]] = {}
        self._materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self._marks["saved"] = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self._marks["dirty"] = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._marks["non_differentiable"] = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self._materializes = value


def _tensors_among(values: Sequence[Any]) -> list[Any]:
    return [value if isinstance(value, _C.TensorBase) else None for value in values]


def _merged(values: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(value if tensor is None else tensor for value, tensor in zip(values, tensors, strict=True))


class Function:
    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this Function's forward takes the context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")

    @classmethod
    def _run_forward(cls, ctx: FunctionCtx, args: tuple[Any, ...]) -> Any:
        if cls.setup_context is Function.setup_context:
            return cls.forward(ctx, *args)
        output = cls.forward(*args)
        cls.setup_context(ctx, args, output)
        return output

    @classmethod
    def apply(cls, *args: Any) -> Any:
        inputs = _tensors_among(args)
        ctx = FunctionCtx(tuple(x is not None and x.requires_grad for x in inputs))
        returned: list[Any] = []

        def forward(tensors: list[Any]) -> list[Any]:
            returned.append(output := cls._run_forward(ctx, _merged(args, tensors)))
            # The history holds the context, so the context must not hold an output.
            marks = [ctx._marks.pop(name, ()) for name in ("saved", "dirty", "non_differentiable")]
            return [_tensors_among(output if isinstance(output, tuple) else (output,)), *marks, not ctx._materializes]

        def backward(saved: list[Any], grad_outputs: list[Any]) -> tuple[Any, ...]:
            ctx.saved_tensors = tuple(saved)
            try:
                grads = cls.backward(ctx, *grad_outputs)
            finally:
                del ctx.saved_tensors
            return grads if isinstance(grads, tuple) else (grads,)

        outputs = _C.apply_function(cls.__name__, forward, backward, inputs)
        return _merged(returned[0], outputs) if isinstance(returned[0], tuple) else _merged(returned, outputs)[0]
