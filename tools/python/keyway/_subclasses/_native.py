"""What the classes of the subclasses in C have in common."""

from typing import Any

from .. import _C
from .._subclassing import native_classes
from .._tensor import Tensor
from ..overrides import _disabled_torch_function_impl


class NativeTensor(Tensor):
    """A class that derives from this one has the name that C knows the subclass by."""

    __torch_function__: Any = _disabled_torch_function_impl

    def __init_subclass__(cls, inner: tuple[str, ...] = (), **kwargs: Any) -> None:
        """`inner` names the inner tensors, which are the arguments of its constructor too."""
        super().__init_subclass__(**kwargs)
        native_classes.setdefault(cls.__name__, cls)
        for i, name in enumerate(inner):
            setattr(cls, name, property(lambda self, i=i: _C.inner_tensors(self)[i]))  # type: ignore[misc]
        if inner:
            members: dict[str, Any] = {
                "__tensor_flatten__": lambda self: (list(inner), None),
                "__tensor_unflatten__": staticmethod(lambda parts, *_: cls(*(parts[name] for name in inner))),
                "__repr__": lambda self: f"{cls.__name__}({', '.join(map(repr, _C.inner_tensors(self)))})",
            }
            for name, member in members.items():
                setattr(cls, name, member)
