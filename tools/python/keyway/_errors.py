"""The library's errors as the exceptions that PyTorch raises."""

import re


class OutOfMemoryError(RuntimeError):
    __module__ = "keyway"


class ArgumentError(TypeError, RuntimeError):
    """No overload takes the arguments. PyTorch's functions raise the one, and its operators the other."""


class ArgumentValueError(ValueError, RuntimeError):
    """A transform's argument is wrong."""


class Declined(NotImplementedError, TypeError):
    """Every hook gave NotImplemented."""


class DataDependentOutputException(RuntimeError):
    """A call needs the values of a fake tensor."""


class LinAlgError(RuntimeError):
    __module__ = "keyway.linalg"


# The first row that fits the status and the message wins.
_CLASSES: tuple[tuple[str, str, type[Exception]], ...] = (
    ("invalid", r"\b(dimension|index) -?\d+ is out of (range|bounds)", IndexError),
    ("invalid", "values of a fake tensor", DataDependentOutputException),
    ("invalid", "singular|positive.definite|converge", LinAlgError),
    ("unsupported", "declined the call", Declined),
    ("unsupported", "", NotImplementedError),
    ("out of memory", "", OutOfMemoryError),
    ("io", "", OSError),
)


def error(status: str, message: bytes) -> Exception:
    text = message.decode(errors="backslashreplace")
    return next((cls for kind, words, cls in _CLASSES if kind == status and re.search(words, text)), RuntimeError)(text)
