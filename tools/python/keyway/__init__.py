"""PyTorch's dispatcher and tensor-subclass machinery, under PyTorch's names."""

# ruff: noqa: F401, F403

from typing import TYPE_CHECKING, Any

from . import _wheels

# isort: split
from . import _C, _connect, _subclasses, amp, autograd, func, library, nested, nn, overrides, quantization, text, utils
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
from ._creation import as_tensor, from_dlpack, from_numpy, tensor
from ._errors import OutOfMemoryError
from ._generated import *

# isort: split
from ._functional import broadcast_tensors, einsum, meshgrid, norm  # In place of the generated ones.
from ._models import Model, load, load_extra_file, load_programs, load_tensors, save_tensors
from ._ops import ops
from ._random import Generator, manual_seed
from ._subclasses import FakeTensor, FakeTensorMode
from ._tensor import Tensor
from .amp import autocast, get_autocast_dtype, is_autocast_enabled
from .autograd import enable_grad, inference_mode, is_grad_enabled, is_inference_mode_enabled, no_grad, set_grad_enabled
from .func import vmap
from .fx.experimental.proxy_tensor import make_fx

__version__ = _C.version
short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128
device_count = _C.device_count
to_dlpack = _C.to_dlpack


def is_tensor(value: object) -> Any:
    return isinstance(value, Tensor)


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
