"""PyTorch's dispatcher and tensor-subclass machinery, under PyTorch's names."""

# ruff: noqa: F401, F403

import builtins as _builtins
from math import e, inf, nan, pi
from typing import Any

from . import _wheels

# isort: split
from . import _C, _connect

# isort: split
from . import (
    _aliases,
    _exposing,
    _subclasses,
    amp,
    autograd,
    fft,
    func,
    fx,
    library,
    linalg,
    masked,
    nested,
    nn,
    overrides,
    quantization,
    random,
    return_types,
    special,
    text,
    utils,
)
from ._constants import (
    Size,
    bfloat16,
    channels_last,
    channels_last_3d,
    complex64,
    complex128,
    contiguous_format,
    device,
    dtype,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    jagged,
    layout,
    memory_format,
    preserve_format,
    qint8,
    qint32,
    quint8,
    sparse_coo,
    sparse_csr,
    strided,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._constants import bool_ as bool
from ._control import cond, while_loop
from ._creation import as_tensor, from_dlpack, from_numpy, tensor
from ._errors import OutOfMemoryError
from ._generated import *

# isort: split
# In place of the generated ones:
from ._creation import sparse_coo_tensor, sparse_csr_tensor
from ._functional import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    block_diag,
    broadcast_shapes,
    broadcast_tensors,
    cartesian_prod,
    chain_matmul,
    einsum,
    meshgrid,
    norm,
    tensordot,
    unique,
    unique_consecutive,
)

# isort: split
from ._keys import DispatchKey, DispatchKeySet
from ._limits import finfo, iinfo
from ._models import Model, load, load_extra_file, load_programs, load_tensors, save_tensors
from ._ops import ops
from ._schema import Tag
from ._subclasses import FakeTensor, FakeTensorMode
from ._tensor import Tensor
from .amp import autocast, get_autocast_dtype, is_autocast_enabled
from .autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from .func import vmap
from .fx.experimental.proxy_tensor import make_fx
from .random import Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from .storage import UntypedStorage
from .utils import checkpoint as _checkpoint
from .utils import weak as _weak

__version__ = _C.version
short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128
newaxis = None
device_count = _C.device_count
to_dlpack = _C.to_dlpack
get_default_dtype, get_default_device = _C.default_dtype, _C.default_device
numel, is_same_size, is_inference = Tensor.numel, Tensor.is_same_size, Tensor.is_inference
is_floating_point, is_complex, is_signed = Tensor.is_floating_point, Tensor.is_complex, Tensor.is_signed
is_conj, is_neg = Tensor.is_conj, Tensor.is_neg

# Sizes are never symbolic.
SymInt = sym_int = _builtins.int
SymFloat = sym_float = _builtins.float
sym_max, sym_min = _builtins.max, _builtins.min


def is_tensor(value: object) -> Any:
    return isinstance(value, Tensor)


def set_default_dtype(d: dtype) -> None:
    """For this thread."""
    _C.set_default_dtype(d)


def set_default_device(where: device | str | None, /) -> None:
    """For this thread."""
    _C.set_default_device(where)


# The operators whose names begin with an underscore.
__getattr__ = _exposing.namespace(__name__, "")[0]
