"""Operators and kernels written in Python, with the names of `torch.library`."""

# ruff: noqa: F401

from ._check import opcheck
from ._custom import CustomOpDef, custom_op, register_kernel
from ._inference import infer_schema
from ._registration import Library, _scoped_library, define, exclude_key, fallthrough_kernel, impl, include_key
from ._rules import register_autocast, register_autograd, register_fake, register_torch_dispatch, register_vmap
