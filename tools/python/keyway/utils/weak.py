"""Weak references to tensors as keys, which compare by identity, as `==` on tensors gives a tensor."""

import weakref
from collections.abc import Iterator, MutableMapping
from typing import Any


class WeakIdRef(weakref.ref[Any]):
    def __init__(self, key: Any, callback: Any = None) -> None:
        self._id = id(key)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, weakref.ref) and self() is not None and self() is other())


class WeakIdKeyDictionary(MutableMapping[Any, Any]):
    def __init__(self, items: Any = ()) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Any]] = {}
        self.update(items)

    def __setitem__(self, key: Any, value: Any) -> None:
        owner, identity = weakref.ref(self), id(key)

        def forget(reference: Any) -> None:
            if (living := owner()) is not None:
                living._entries.pop(identity, None)

        self._entries[identity] = weakref.ref(key, forget), value

    def __getitem__(self, key: Any) -> Any:
        return self._entries[id(key)][1]

    def __delitem__(self, key: Any) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[Any]:
        return (key for reference, _ in list(self._entries.values()) if (key := reference()) is not None)

    def __len__(self) -> int:
        return len(self._entries)


WeakTensorKeyDictionary = WeakIdKeyDictionary
TensorWeakRef = weakref.ref
