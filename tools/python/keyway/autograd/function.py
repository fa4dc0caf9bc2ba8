"""Functions with derivatives of their own. The extension calls the methods here that take lists of tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _C
from .._flat_call import Flat
from .._guards import F
from ..func import _RANDOMNESS, _UNMAPPED, _is_transforming, _per_leaf
from ..utils._pytree import _up_to
from .grad_mode import no_grad


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


def _tupled(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _flat(values: tuple[Any, ...], opens_lists: bool) -> Flat:
    return Flat(values, None if opens_lists else lambda part: part is not values)


def _aligned(given: Any, like: Flat, what: str) -> list[Any]:
    """The items of `given` that lie where `like` has tensors. None stands for a whole list of them."""
    given, places = list(_tupled(given)), like.spec.children
    while len(given) > len(places) and given[-1] is None:
        given.pop()
    if len(given) != len(places):
        raise RuntimeError(f"{what} gave {len(given)} values, where {len(places)} were expected")
    pairs = zip(places, given, strict=True)
    leaves = [leaf for at, part in pairs for leaf in ([None] * at.num_leaves if part is None else _up_to(at, part))]
    if any(leaf is not None and not is_tensor for leaf, is_tensor in zip(leaves, like.is_tensor, strict=True)):
        raise RuntimeError(f"{what} gave a value other than None for something that is no tensor")
    return like.select(leaves)


class FunctionCtx:
    saved_tensors: tuple[Any, ...]
    _outputs: Flat

    def __init__(self, function: type[Function], inputs: Flat, needs_grad: list[bool] | None) -> None:
        self._forward_cls, self._inputs = function, inputs
        self.needs_input_grad = inputs.spread(needs_grad or [False] * sum(inputs.is_tensor), False)
        self._marks: dict[str, Sequence[Any]] = {}
        self._materializes = True

    def save_for_backward(self, *tensors: Any) -> None:
        self._marks["saved"] = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        self._marks["saved_for_jvp"] = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self._marks["dirty"] = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._marks["non_differentiable"] = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self._materializes = value

    def _take_marks(self, outputs: Flat) -> tuple[list[Any], list[Any]]:
        """For backward and for jvp. The history holds the context, so the context must not hold an output."""
        self._outputs, marks, self._marks = outputs, self._marks, {}
        rest = [marks.get("dirty", ()), marks.get("non_differentiable", ()), not self._materializes]
        saved = marks.get("saved", ())
        return [self, saved, *rest], [self, marks.get("saved_for_jvp", saved), *rest]

    def _run(self, rule: Any, saved: list[Any], given: Flat, values: list[Any], wanted: Flat) -> list[Any]:
        self.saved_tensors = tuple(saved)
        try:
            return _aligned(rule(self, *given.spread(values)), wanted, f"{self._forward_cls.__name__}.{rule.__name__}")
        finally:
            vars(self).pop("saved_tensors", None)

    def _backward(self, saved: list[Any], grads: list[Any]) -> list[Any]:
        function = self._forward_cls
        rule = function.vjp if function._defines("vjp") else function.backward
        return self._run(rule, saved, self._outputs, grads, self._inputs)

    def _jvp(self, saved: list[Any], tangents: list[Any]) -> list[Any]:
        return [self._run(self._forward_cls.jvp, saved, self._inputs, tangents, self._outputs), None]


class _Application:
    """One call of `apply`, at every level of the transforms."""

    outputs: Flat
    is_single: bool

    def __init__(self, function: type[Function], args: tuple[Any, ...]) -> None:
        self.function, self.has_setup = function, function._defines("setup_context")
        self.opens_lists = function._takes_lists or (self.has_setup and _is_transforming())
        self.inputs = _flat(args, self.opens_lists)
        self.jvp_marks: list[Any] = []

    def _note(self, output: Any) -> list[Any]:
        self.is_single, self.outputs = not isinstance(output, tuple), _flat(_tupled(output), self.opens_lists)
        return self.outputs.take_tensors()

    def result(self, tensors: Sequence[Any]) -> Any:
        whole = self.outputs.rebuild(tensors)
        return whole[0] if self.is_single else whole

    def forward(self, tensors: list[Any], needs_grad: list[bool]) -> list[Any]:
        if self.has_setup:
            return [self._note(self.function.forward(*self.inputs.rebuild(tensors))), None]
        context = FunctionCtx(self.function, self.inputs, needs_grad)
        outputs = self._note(self.function.forward(context, *self.inputs.rebuild(tensors)))
        marks, self.jvp_marks = context._take_marks(self.outputs)
        return [outputs, marks]

    def setup(self, inputs: list[Any], outputs: list[Any], needs_grad: list[bool] | None) -> list[Any]:
        context = FunctionCtx(self.function, self.inputs, needs_grad)
        self.function.setup_context(context, self.inputs.rebuild(inputs), self.result(outputs))
        return context._take_marks(self.outputs)[needs_grad is None]

    def _jvp(self, saved: list[Any], tangents: list[Any]) -> list[Any]:
        context, saved, *_ = self.jvp_marks
        return [context._jvp(saved, tangents)[0], self.jvp_marks]

    def vmap(self, size: int, randomness: int, in_dims: list[int], tensors: list[Any]) -> list[Any]:
        dims = self.inputs.spread([None if dim == _UNMAPPED else dim for dim in in_dims])
        made = self.function.vmap(VmapInfo(size, _RANDOMNESS[randomness]), dims, *self.inputs.rebuild(tensors))
        if not isinstance(made, tuple) or len(made) != 2:
            raise RuntimeError(f"{self.function.__name__}.vmap must give a pair: the output, and its out_dims")
        outputs = self._note(made[0])
        out_dims = self.outputs.select(_per_leaf(made[1], made[0], "out_dims", RuntimeError))
        return [outputs, [_UNMAPPED if dim is None else dim for dim in out_dims]]


class Function:
    generate_vmap_rule = False  # Without a `vmap`, the other methods are mapped in any case.
    _takes_lists = False

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this Function's forward takes the context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError("a Function must define jvp for forward-mode differentiation")

    @staticmethod
    def vmap(info: VmapInfo, in_dims: Any, *args: Any) -> Any:
        raise NotImplementedError("this Function has no vmap rule of its own")

    @classmethod
    def _defines(cls, name: str) -> bool:
        return getattr(cls, name) is not getattr(Function, name)

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.generate_vmap_rule and cls._defines("vmap"):
            raise RuntimeError(f"{cls.__name__} has both generate_vmap_rule and a vmap; choose one")
        has_setup = cls._defines("setup_context")
        if kwargs or (has_setup and getattr(cls.forward, "__defaults__", None)):
            bound = inspect.signature(cls.forward).bind(*[None] * (not has_setup), *args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"{cls.__name__}.forward cannot have keyword-only arguments")
            args = bound.args[not has_setup :]
        call = _Application(cls, args)
        rules = has_setup, cls._defines("jvp"), cls._defines("vmap")
        return call.result(_C.apply_function(cls.__name__, call, call.inputs.take_tensors(), *rules))


class _Undifferentiable(Function):
    @staticmethod
    def forward(results: tuple[Any, ...], *sources: Any) -> Any:
        return results

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("a function that is marked once_differentiable cannot be differentiated twice")


def once_differentiable(backward: F) -> Any:
    @functools.wraps(backward)
    def unrecorded(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            results = backward(ctx, *grads)
        return _Undifferentiable.apply(_tupled(results), *grads)

    return unrecorded
