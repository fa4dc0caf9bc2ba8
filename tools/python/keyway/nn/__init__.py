from .._tensor import Parameter
from . import attention, functional

__all__ = ["Parameter", "attention", "functional"]
