from .._tensor import Parameter
from . import functional

__all__ = ["Parameter", "functional"]
