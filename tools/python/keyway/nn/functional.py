"""The functions of `torch.nn.functional`. Those that are not written here are operators, or rows of `_signatures`."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from .. import _generated
from .._ops import aten
from ..autograd.grad_mode import no_grad
from . import _signatures
from ._signatures import implicit_dim, numbered

# The operators whose arguments are those of PyTorch's function of the same name.
_OPERATORS = re.compile(
    r"((adaptive_)?avg_pool|conv|conv_transpose)[123]d|max_pool[123]d_with_indices|(bi)?linear|conv_tbc|pdist|one_hot"
    r"|(c?elu|hardtanh|leaky_relu|r?relu|selu|threshold)_|gelu|prelu|softplus|(hard|soft)shrink|sigmoid|tanh"
    r"|(channel_|pixel_|pixel_un)shuffle|cosine_similarity|pairwise_distance|scaled_dot_product_attention"
)


def __getattr__(name: str) -> Any:
    if name in _signatures.ROWS:
        return globals().setdefault(name, _signatures.from_row(name))
    if not _OPERATORS.fullmatch(name):
        raise AttributeError(f"keyway.nn.functional has no function {name!r}")
    return globals().setdefault(name, getattr(_generated, name))


def __dir__() -> list[str]:
    return [*globals(), *_signatures.ROWS, *filter(_OPERATORS.fullmatch, dir(_generated))]


def _public(function: Callable[..., Any], name: str = "") -> Any:
    function.__name__ = function.__qualname__ = name or function.__name__
    parameters = inspect.signature(function).parameters
    defaults = {name: item.default for name, item in parameters.items() if item.default is not item.empty}
    return _signatures.shown(function, list(parameters), defaults)


logsigmoid = _generated.log_sigmoid  # type: ignore[attr-defined]


@_public
def softmin(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
    return aten.softmax(-input, implicit_dim(input) if dim is None else dim, dtype)


@_public
def softsign(input: Any) -> Any:
    return input / (input.abs() + 1)


@_public
def tanhshrink(input: Any) -> Any:
    return input - input.tanh()


@_public
def normalize(input: Any, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Any:
    return input / aten.linalg_vector_norm(input, p, dim, True).clamp_min(eps).expand_as(input)


@_public
def kl_div(
    input: Any,
    target: Any,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Any:
    if reduction == "batchmean":
        return kl_div(input, target, reduction="sum", log_target=log_target) / (len(input) if input.dim() else 1)
    return aten.kl_div(input, target, numbered("reduction", reduction), log_target=log_target)


def _channel_dropout(n: int) -> Any:
    def drop(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        is_batch = input.dim() == n + 2
        dropped = (aten.feature_dropout_ if inplace else aten.feature_dropout)(
            input if is_batch else input[None], p, training
        )
        return dropped if is_batch else input if inplace else dropped[0]

    return _public(drop, f"dropout{n}d")


def _max_pool(n: int) -> Any:
    def pool(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        operator = getattr(aten, f"max_pool{n}d" + "_with_indices" * return_indices)
        return operator(input, kernel_size, stride or [], padding, dilation, ceil_mode)

    return _public(pool, f"max_pool{n}d")


def _adaptive_max_pool(n: int) -> Any:
    def pool(input: Any, output_size: Any, return_indices: bool = False) -> Any:
        found = getattr(aten, f"adaptive_max_pool{n}d")(input, output_size)
        return found if return_indices else found[0]

    return _public(pool, f"adaptive_max_pool{n}d")


dropout1d, dropout3d = map(_channel_dropout, (1, 3))
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))


def _padding_row(weight: Any, padding_idx: int | None, indices: Any, max_norm: float | None, norm_type: float) -> int:
    """It also cuts the rows that are read down to `max_norm`, in place."""
    if max_norm is not None:
        with no_grad():
            aten.embedding_renorm_(weight.detach(), indices, max_norm, norm_type)
    return -1 if padding_idx is None else range(len(weight))[padding_idx]


@_public
def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    padding = _padding_row(weight, padding_idx, input, max_norm, norm_type)
    return aten.embedding(weight, input, padding, scale_grad_by_freq, sparse)


@_public
def embedding_bag(
    input: Any,
    weight: Any,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    if (input.dim() == 2) != (offsets is None):
        raise ValueError("embedding_bag needs offsets for a 1-dim input, and none for a 2-dim one")
    if offsets is None:
        offsets = aten.arange(0, input.numel(), input.size(1), dtype=input.dtype, device=input.device)
        input, include_last_offset = input.flatten(), False
        per_sample_weights = None if per_sample_weights is None else per_sample_weights.flatten()
    options = scale_grad_by_freq, numbered("mode", mode, ("sum", "mean", "max")), sparse, per_sample_weights
    padding = _padding_row(weight, padding_idx, input, max_norm, norm_type)
    return aten.embedding_bag(weight, input, offsets, *options, include_last_offset, None if padding < 0 else padding)[
        0
    ]


@_public
def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    n = input.dim() - 2
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate needs either size or scale_factor")
    size, scales = ([given] * n if isinstance(given, int | float) else given for given in (size, scale_factor))
    if scales and (recompute_scale_factor or mode == "area"):
        size, scales = [int(extent * scale) for extent, scale in zip(input.shape[2:], scales, strict=True)], None
    if mode == "area":
        return getattr(aten, f"adaptive_avg_pool{n}d")(input, size)
    name = f"{'_' * (antialias or mode == 'nearest-exact')}upsample_{mode.replace('-', '_')}{n}d{'_aa' * antialias}"
    if not hasattr(aten, name):
        raise NotImplementedError(f"interpolate has no mode {mode!r} for {n} dimensions with antialias={antialias}")
    return getattr(aten, name).vec(input, size, *[bool(align_corners)] * ("nearest" not in mode), scales)
