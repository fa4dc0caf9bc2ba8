"""The functions of `torch.fft`, from the schemas."""

from ._exposing import namespace

__getattr__, __dir__ = namespace(__name__, "fft_")
