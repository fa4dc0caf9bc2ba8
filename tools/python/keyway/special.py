"""The functions of `torch.special`, from the schemas."""

from ._exposing import namespace

__getattr__, __dir__ = namespace(__name__, "special_")
