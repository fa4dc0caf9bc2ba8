"""Nested tuples, lists and dicts as trees of leaves, with the names of `torch.utils._pytree`."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

IsLeaf = Callable[[Any], bool] | None
Flatten = Callable[[Any], tuple[list[Any], Any]]
Unflatten = Callable[[Iterable[Any], Any], Any]

_nodes: dict[Any, tuple[Flatten, Unflatten]] = {}


def register_pytree_node(cls: Any, flatten_fn: Flatten, unflatten_fn: Unflatten, **serialization: Any) -> None:
    if cls in _nodes:
        raise ValueError(f"{cls} is already a pytree node")
    _nodes[cls] = flatten_fn, unflatten_fn


def _register_mapping(cls: type) -> None:
    register_pytree_node(
        cls, lambda d: (list(d.values()), list(d)), lambda items, keys: cls(zip(keys, items, strict=True))
    )


register_pytree_node(tuple, lambda items: (list(items), None), lambda items, _: tuple(items))
register_pytree_node(list, lambda items: (list(items), None), lambda items, _: list(items))
register_pytree_node(collections.namedtuple, lambda items: (list(items), type(items)), lambda items, cls: cls(*items))
_register_mapping(dict)
_register_mapping(collections.OrderedDict)
register_pytree_node(collections.deque, lambda items: (list(items), items.maxlen), collections.deque)


@dataclass(slots=True)
class TreeSpec:
    type: Any  # None for a leaf.
    context: Any
    children: list[TreeSpec]
    num_leaves: int

    def is_leaf(self) -> bool:
        return self.type is None

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        return _nodes[self.type][1]([child._build(leaves) for child in self.children], self.context)


_LEAF = TreeSpec(None, None, [], 1)


def _node_type(tree: Any, is_leaf: IsLeaf = None) -> Any:
    kind: Any = type(tree)
    if kind not in _nodes and isinstance(tree, tuple) and hasattr(tree, "_fields"):
        kind = collections.namedtuple
    return kind if kind in _nodes and not (is_leaf and is_leaf(tree)) else None


def _gather(tree: Any, leaves: list[Any], is_leaf: IsLeaf) -> TreeSpec:
    kind = _node_type(tree, is_leaf)
    if kind is None:
        leaves.append(tree)
        return _LEAF
    children, context = _nodes[kind][0](tree)
    n_before = len(leaves)
    return TreeSpec(kind, context, [_gather(child, leaves, is_leaf) for child in children], len(leaves) - n_before)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _gather(tree, leaves, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    leaves = list(leaves)
    if len(leaves) != treespec.num_leaves:
        raise ValueError(f"the tree has {treespec.num_leaves} leaves, but {len(leaves)} were given")
    return treespec._build(iter(leaves))


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def arg_tree_leaves(*args: Any, **kwargs: Any) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def _up_to(spec: TreeSpec, tree: Any) -> list[Any]:
    """The subtrees of `tree` that lie where `spec` has its leaves."""
    if spec.type is None:
        return [tree]
    if _node_type(tree) is spec.type:
        children, context = _nodes[spec.type][0](tree)
        if isinstance(tree, dict) and set(context) == set(spec.context):
            children, context = [tree[key] for key in spec.context], spec.context
        if context == spec.context and len(children) == len(spec.children):
            return [leaf for pair in zip(spec.children, children, strict=True) for leaf in _up_to(*pair)]
    raise ValueError(f"expected a {spec.type.__name__} of {spec.context or len(spec.children)}, not {tree!r:.200}")


def _mapped(func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf) -> Any:
    kind = _node_type(tree, is_leaf)
    if kind is None:
        return func(tree)
    flatten, unflatten = _nodes[kind]
    children, context = flatten(tree)
    return unflatten([_mapped(func, child, is_leaf) for child in children], context)


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    if not rests:
        return _mapped(func, tree, is_leaf)
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec._build(iter(list(map(func, leaves, *(_up_to(spec, rest) for rest in rests)))))


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    tree_map(func, tree, *rests, is_leaf=is_leaf)
    return tree


def _selector(types: Any) -> Callable[[Any], Any]:
    return types if callable(types) and not isinstance(types, type) else lambda leaf: isinstance(leaf, types)


def tree_map_only(types: Any, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    selected = _selector(types)
    return tree_map(lambda leaf: func(leaf) if selected(leaf) else leaf, tree, is_leaf=is_leaf)


def tree_map_only_(types: Any, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    tree_map_only(types, func, tree, is_leaf)
    return tree


def tree_all(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_all_only(types: Any, pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, filter(_selector(types), tree_leaves(tree, is_leaf))))


def tree_any_only(types: Any, pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, filter(_selector(types), tree_leaves(tree, is_leaf))))
