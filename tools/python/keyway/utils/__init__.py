from . import _python_dispatch, _pytree

__all__ = ["_python_dispatch", "_pytree"]
