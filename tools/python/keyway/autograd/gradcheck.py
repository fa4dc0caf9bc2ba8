"""Comparing derivatives with finite differences, along random directions."""

from collections.abc import Callable
from typing import Any

from .. import _C
from .._ops import aten
from ..random import Generator
from .function import _tupled
from .grad_mode import no_grad

_DIRECTIONS = 4


class GradcheckError(RuntimeError):
    pass


def _differentiable(values: Any) -> list[Any]:
    return [x for x in _tupled(values) if isinstance(x, _C.TensorBase) and _C.requires_grad(x)]


def _elements(x: Any) -> Any:
    return x.values() if x.is_nested else x


def _random_like(x: Any, source: Generator) -> Any:
    return aten.randn(x.shape, generator=source, dtype=x.dtype, device=x.device)


def _inner_product(firsts: list[Any], seconds: list[Any]) -> float:
    pairs = zip(firsts, seconds, strict=True)
    return sum(complex((_elements(a).conj() * b).sum()).real for a, b in pairs if a is not None)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = True,
    check_batched_grad: bool = False,
) -> bool:
    """It always works as PyTorch's fast mode does. The inputs should be float64."""
    inputs = tuple(inputs) if isinstance(inputs, list) else _tupled(inputs)
    source, learned = Generator(), _differentiable(inputs)
    if not learned:
        raise ValueError("gradcheck needs an input that requires gradients")
    for _ in range(_DIRECTIONS):
        results = _tupled(func(*inputs))
        places = [i for i, y in enumerate(results) if _differentiable(y)]
        outputs = [_elements(results[i]) for i in places]
        weights, steps = ([_random_like(_elements(x), source) for x in side] for side in (outputs, learned))
        analytic = _inner_product(_C.gradients(outputs, learned, weights, True, False, True), steps)
        before, ends = [_elements(x).detach().clone() for x in learned], []
        for sign in (1, -1, 0):
            with no_grad():
                for x, start, step in zip(learned, before, steps, strict=True):
                    _elements(x).data.copy_(start + sign * eps * step)
            results = _tupled(func(*inputs))
            ends.append(_inner_product([results[i].detach() for i in places], weights))
        numeric = (ends[0] - ends[1]) / (2 * eps)
        if not abs(analytic - numeric) <= atol + rtol * abs(numeric):
            if raise_exception:
                raise GradcheckError(f"a directional derivative is {analytic}, but finite differences give {numeric}")
            return False
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    inputs = tuple(inputs) if isinstance(inputs, list) else _tupled(inputs)
    if grad_outputs is None:
        grad_outputs = tuple(_random_like(y, Generator()).requires_grad_() for y in _differentiable(func(*inputs)))

    def gradients(*args: Any) -> tuple[Any, ...]:
        own, weights = args[: len(inputs)], args[len(inputs) :]
        return tuple(_C.gradients(_differentiable(func(*own)), _differentiable(own), weights, True, True, True))

    return gradcheck(gradients, (*inputs, *_tupled(grad_outputs)), **options)
