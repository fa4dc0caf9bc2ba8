"""A call with trees of arguments and results, as the list of tensors in and out that the C services work on."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _C
from .utils._pytree import tree_flatten, tree_unflatten


class Flat:
    """A tree, split into its tensors and the rest."""

    def __init__(self, tree: Any) -> None:
        leaves, self.spec = tree_flatten(tree)
        self.is_tensor = [isinstance(leaf, _C.TensorBase) for leaf in leaves]
        self.tensors = self.select(leaves)
        self.others = [leaf for leaf in leaves if not isinstance(leaf, _C.TensorBase)]

    def select(self, per_leaf: Sequence[Any]) -> list[Any]:
        return [item for item, is_tensor in zip(per_leaf, self.is_tensor, strict=True) if is_tensor]

    def rebuild(self, tensors: Sequence[Any]) -> Any:
        replacements, others = iter(tensors), iter(self.others)
        return tree_unflatten([next(replacements if is_tensor else others) for is_tensor in self.is_tensor], self.spec)


class FlatCall:
    outputs: Flat  # Of the latest call.

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.function = function
        self.inputs = Flat(tuple(args))

    def __call__(self, tensors: Sequence[Any]) -> list[Any]:
        self.outputs = Flat(self.function(*self.inputs.rebuild(tensors)))
        return self.outputs.tensors
