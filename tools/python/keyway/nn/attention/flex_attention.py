"""Attention whose scores and mask are formulas in Python. Each is called once, on tensors that record its calls."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ... import _C
from ..._tensor import Tensor
from ...overrides import _overridable

ScoreMod = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]  # (score, batch, head, query, key)
MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # (batch, head, query, key)


@dataclass(frozen=True)
class BlockMask:
    """The blocks to skip are found as attention runs, so this only carries the formula."""

    mask_mod: MaskMod
    seq_lengths: tuple[int, int]


def create_block_mask(
    mask_mod: MaskMod, B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: Any = None
) -> BlockMask:
    return BlockMask(mask_mod, (Q_LEN, KV_LEN))


def and_masks(*mask_mods: MaskMod) -> MaskMod:
    return lambda *position: functools.reduce(operator.and_, (mod(*position) for mod in mask_mods))


def or_masks(*mask_mods: MaskMod) -> MaskMod:
    return lambda *position: functools.reduce(operator.or_, (mod(*position) for mod in mask_mods))


@_overridable
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: ScoreMod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    mask_mod: MaskMod | None = None,
) -> Tensor:
    """The inputs are [batch, heads, length, features]. `mask_mod` may stand in place of `block_mask`."""
    if query.ndim == key.ndim == 4 and query.shape[1] != key.shape[1] and not enable_gqa:
        raise ValueError(f"the query has {query.shape[1]} heads and the key {key.shape[1]}; pass enable_gqa=True")
    if block_mask:
        lengths = query.size(-2), key.size(-2)
        if not query.is_nested and block_mask.seq_lengths != lengths:
            raise ValueError(f"the block mask is for the lengths {block_mask.seq_lengths}, not {lengths}")
        mask_mod = and_masks(block_mask.mask_mod, mask_mod) if mask_mod else block_mask.mask_mod
    attended: Tensor = _C.flex_attention(query, key, value, score_mod, mask_mod, scale)
    return attended
