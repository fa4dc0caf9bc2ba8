"""The functions of `torch.linalg`, from the schemas."""

from ._errors import LinAlgError as LinAlgError
from ._exposing import namespace

__getattr__, __dir__ = namespace(__name__, "linalg_")
