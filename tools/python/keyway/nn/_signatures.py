"""The functions of `torch.nn.functional` that only rearrange their arguments for an operator."""

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

from .. import _ops
from ..overrides import _overridable

_LEGACY = "size_average=None, reduce=None, reduction='mean'"

# PyTorch's signature, after the name of the operator if that is another.
_ROWS = f"""
relu(input, inplace=False)
relu6(input, inplace=False)
selu(input, inplace=False)
silu(input, inplace=False)
mish(input, inplace=False)
hardsigmoid(input, inplace=False)
hardswish(input, inplace=False)
elu(input, alpha=1.0, inplace=False)
celu(input, alpha=1.0, inplace=False)
leaky_relu(input, negative_slope=0.01, inplace=False)
hardtanh(input, min_val=-1.0, max_val=1.0, inplace=False)
threshold(input, threshold, value, inplace=False)
rrelu(input, lower=0.125, upper=0.3333333333333333, training=False, inplace=False)
glu(input, dim=-1)
softmax(input, dim=None, _stacklevel=3, dtype=None)
log_softmax(input, dim=None, _stacklevel=3, dtype=None)
dropout(input, p=0.5, training=True, inplace=False)
alpha_dropout(input, p=0.5, training=False, inplace=False)
feature_alpha_dropout(input, p=0.5, training=False, inplace=False)
feature_dropout dropout2d(input, p=0.5, training=True, inplace=False)
batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5)
instance_norm(input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, \
eps=1e-5)
layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5)
rms_norm(input, normalized_shape, weight=None, eps=None)
group_norm(input, num_groups, weight=None, bias=None, eps=1e-5)
pad(input, pad, mode='constant', value=None)
im2col unfold(input, kernel_size, dilation=1, padding=0, stride=1)
col2im fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1)
grid_sampler grid_sample(input, grid, mode='bilinear', padding_mode='zeros', align_corners=None)
affine_grid_generator affine_grid(theta, size, align_corners=None)
mse_loss(input, target, {_LEGACY})
l1_loss(input, target, {_LEGACY})
smooth_l1_loss(input, target, {_LEGACY}, beta=1.0)
huber_loss(input, target, reduction='mean', delta=1.0)
soft_margin_loss(input, target, {_LEGACY})
multilabel_margin_loss(input, target, {_LEGACY})
multi_margin_loss(input, target, p=1, margin=1.0, weight=None, {_LEGACY})
hinge_embedding_loss(input, target, margin=1.0, {_LEGACY})
cosine_embedding_loss(input1, input2, target, margin=0, {_LEGACY})
margin_ranking_loss(input1, input2, target, margin=0, {_LEGACY})
triplet_margin_loss(anchor, positive, negative, margin=1.0, p=2, eps=1e-6, swap=False, {_LEGACY})
binary_cross_entropy(input, target, weight=None, {_LEGACY})
binary_cross_entropy_with_logits(input, target, weight=None, {_LEGACY}, pos_weight=None)
poisson_nll_loss(input, target, log_input=True, full=False, size_average=None, eps=1e-8, reduce=None, reduction='mean')
ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, reduction='mean', zero_infinity=False)
nll_loss_nd nll_loss(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean')
cross_entropy_loss cross_entropy(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, \
reduction='mean', label_smoothing=0.0)
"""
ROWS = {row.partition("(")[0].split()[-1]: row for row in _ROWS.strip().splitlines()}

# Keywords that a schema may call otherwise, and the words that it numbers.
_RENAMED = {"training": "train", "mode": "interpolation_mode"}
_NUMBERED = {
    "reduction": ("none", "mean", "sum"),
    "interpolation_mode": ("bilinear", "nearest", "bicubic"),
    "padding_mode": ("zeros", "border", "reflection"),
}


def numbered(name: str, word: str, words: tuple[str, ...] = ()) -> int:
    words = words or _NUMBERED[name]
    if word not in words:
        raise ValueError(f"{name} must be one of {words}, not {word!r}")
    return words.index(word)


def implicit_dim(x: Any) -> int:
    """Where `softmax` goes along if it is not told."""
    return 0 if x.dim() in (0, 1, 3) else 1


def _call(operator: str, given: dict[str, Any]) -> Any:
    packet = getattr(_ops.aten, operator + "_" * given.pop("inplace", False))
    size_average, reduce = given.pop("size_average", None), given.pop("reduce", None)
    if size_average is not None or reduce is not None:
        given["reduction"] = "none" if reduce is False else "sum" if size_average is False else "mean"
    if given.pop("_stacklevel", None) and given["dim"] is None:
        given["dim"] = implicit_dim(given["input"])
    if given.get("align_corners", False) is None:
        given["align_corners"] = False
    known = _argument_names(operator)
    given = {name if name in known else _RENAMED.get(name, name): value for name, value in given.items()}
    given |= {name: numbered(name, given[name]) for name in _NUMBERED if name in given}
    return packet._call_plainly(**given, **dict.fromkeys(known & {"cudnn_enabled"}, False))


@functools.cache
def _argument_names(operator: str) -> set[str]:
    overloads = map(_ops.overload, _ops.registry()[f"aten::{operator}"])
    return {argument.name for op in overloads for argument in op._schema.arguments}


def _bound(name: str, names: list[str], defaults: dict[str, Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    given = defaults | dict(zip(names, args, strict=False)) | kwargs
    if len(args) > len(names) or given.keys() != set(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
        raise TypeError(f"{name} takes {names}, not {len(args)} arguments and the keywords {list(kwargs)}")
    return given


def shown(function: Callable[..., Any], names: list[str], defaults: dict[str, Any]) -> Any:
    """As in PyTorch, hooks get the arguments that have defaults by keyword, and the others by position."""

    def as_hooks_see(args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
        given = _bound(function.__name__, names, defaults, args, kwargs)
        return tuple(given.pop(name) for name in names if name not in defaults), given

    public = _overridable(function)
    vars(public).update(_as_hooks_see=as_hooks_see, __module__="keyway.nn.functional")
    return public


def from_row(name: str) -> Any:
    head, _, rest = ROWS[name].partition("(")
    parameters = [text.partition("=") for text in rest.removesuffix(")").split(", ")]
    names = [parameter for parameter, _, _ in parameters]
    defaults = {parameter: ast.literal_eval(text) for parameter, _, text in parameters if text}

    def call(*args: Any, **kwargs: Any) -> Any:
        return _call(head.split()[0], _bound(name, names, defaults, args, kwargs))

    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    signature = inspect.Signature(
        [inspect.Parameter(each, kind, default=defaults.get(each, required)) for each in names]
    )
    vars(call)["__signature__"] = signature
    call.__name__ = call.__qualname__ = name
    return shown(call, names, defaults)
