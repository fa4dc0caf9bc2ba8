"""A call with trees of arguments and results, as the list of tensors in and out that the C services work on."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _C
from .utils._pytree import IsLeaf, tree_flatten, tree_unflatten


class Flat:
    """A tree, split into its tensors and the rest."""

    def __init__(self, tree: Any, is_leaf: IsLeaf = None) -> None:
        leaves, self.spec = tree_flatten(tree, is_leaf)
        self.is_tensor = [isinstance(leaf, _C.TensorBase) for leaf in leaves]
        self.tensors = self.select(leaves)
        self.others = [leaf for leaf in leaves if not isinstance(leaf, _C.TensorBase)]

    def take_tensors(self) -> list[Any]:
        """For one that is kept: only the tensors' places stay."""
        taken, self.tensors = self.tensors, []
        return taken

    def select(self, per_leaf: Sequence[Any]) -> list[Any]:
        return [item for item, is_tensor in zip(per_leaf, self.is_tensor, strict=True) if is_tensor]

    def rebuild(self, tensors: Sequence[Any]) -> Any:
        return self._merge(tensors, self.others)

    def spread(self, per_tensor: Sequence[Any], filler: Any = None) -> Any:
        """The tree with these in the tensors' places, and `filler` in the others."""
        return self._merge(per_tensor, [filler] * len(self.others))

    def _merge(self, tensors: Sequence[Any], others: Sequence[Any]) -> Any:
        sources = iter(others), iter(tensors)
        return tree_unflatten([next(sources[is_tensor]) for is_tensor in self.is_tensor], self.spec)


class FlatCall:
    outputs: Flat  # Of the latest call.

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.function = function
        self.inputs = Flat(tuple(args))

    def __call__(self, tensors: Sequence[Any]) -> list[Any]:
        self.outputs = Flat(self.function(*self.inputs.rebuild(tensors)))
        return self.outputs.tensors
