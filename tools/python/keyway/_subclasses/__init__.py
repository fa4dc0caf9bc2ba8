"""The subclasses and modes that plugins implement in C."""

from . import fake_tensor, functional_tensor
from .fake_tensor import FakeTensor, FakeTensorMode
from .wrappers import CommTensor, TwoTensor

__all__ = ["CommTensor", "FakeTensor", "FakeTensorMode", "TwoTensor", "fake_tensor", "functional_tensor"]
