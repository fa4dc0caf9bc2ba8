"""The library's errors as the exceptions that PyTorch raises."""

import re


class OutOfMemoryError(RuntimeError):
    __module__ = "keyway"


class ArgumentError(TypeError):
    """No overload of an operator takes the arguments."""


_CLASSES: dict[str, type[Exception]] = {
    "unsupported": NotImplementedError,
    "out of memory": OutOfMemoryError,
    "io": OSError,
}


def error(status: str, message: bytes) -> Exception:
    text = message.decode(errors="backslashreplace")
    if status == "invalid" and re.search(r"\b(dimension|index) -?\d+ is out of (range|bounds)", text):
        return IndexError(text)
    return _CLASSES.get(status, RuntimeError)(text)
