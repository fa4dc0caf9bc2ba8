"""The functions of `torch.nn.functional`. Most take what their operator takes, and are that operator."""

import re
from typing import Any

from .. import _generated
from .._ops import aten
from ..overrides import _overridable

_REDUCTIONS = ("none", "mean", "sum")

# The operators whose arguments are in the order of PyTorch's function of the same name.
_OPERATORS = re.compile(
    r"((adaptive_)?avg_pool|conv|conv_transpose|max_pool)[123]d|max_pool[123]d_with_indices|(group|layer|rms)_norm"
    r"|(celu|hardtanh|leaky_relu|selu|threshold)_?|elu_|relu_|relu6|gelu|glu|hardsigmoid|hardswish|mish|prelu|silu"
    r"|softplus|sigmoid|tanh|(log_)?softmax|(bi)?linear|(channel_|pixel_|pixel_un)shuffle|pad|one_hot"
    r"|cosine_similarity|pairwise_distance|scaled_dot_product_attention"
)


def __getattr__(name: str) -> Any:
    if not _OPERATORS.fullmatch(name):
        raise AttributeError(f"keyway.nn.functional has no function {name!r}")
    return globals().setdefault(name, getattr(_generated, name))


def _reduction(name: str) -> int:
    if name not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {_REDUCTIONS}, not {name!r}")
    return _REDUCTIONS.index(name)


@_overridable
def relu(input: Any, inplace: bool = False) -> Any:
    return aten.relu_(input) if inplace else aten.relu(input)


@_overridable
def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    return (aten.elu_ if inplace else aten.elu)(input, alpha)


@_overridable
def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return (aten.dropout_ if inplace else aten.dropout)(input, p, training)


@_overridable
def embedding(input: Any, weight: Any, padding_idx: int | None = None, *, sparse: bool = False) -> Any:
    padding = -1 if padding_idx is None else range(len(weight))[padding_idx]
    return aten.embedding(weight, input, padding, False, sparse)


@_overridable
def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    return aten.batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps, False)


@_overridable
def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    return aten.mse_loss(input, target, _reduction(reduction))


@_overridable
def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    return aten.l1_loss(input, target, _reduction(reduction))


@_overridable
def nll_loss(input: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean") -> Any:
    return aten.nll_loss_nd(input, target, weight, _reduction(reduction), ignore_index)


@_overridable
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    return aten.cross_entropy_loss(input, target, weight, _reduction(reduction), ignore_index, label_smoothing)
