#!/usr/bin/env python3
"""Time calls from Python in Keyway and in PyTorch, side by side. Both must be importable."""

import contextlib
import importlib
import timeit
from typing import Any

ROUNDS = 9


def cases(name: str) -> dict[str, tuple[Any, Any]]:
    """For each case, the context to call in and the one-element tensor to add to itself."""
    library = importlib.import_module(name)
    base: Any = importlib.import_module(f"{name}.utils._python_dispatch").TorchDispatchMode
    fake = importlib.import_module(f"{name}._subclasses.fake_tensor").FakeTensorMode()

    class Forwarding(base):  # type: ignore[misc]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return func(*args, **(kwargs or {}))

    x = library.ones(1)
    return {"add": (contextlib.nullcontext(), x), "mode": (Forwarding(), x), "fake": (fake, fake.from_tensor(x))}


def nanoseconds(context: Any, x: Any) -> float:
    timer = timeit.Timer("x + x", globals={"x": x})
    with context:
        calls = max(1, int(0.02 / (timer.timeit(20) / 20)))
        return timer.timeit(calls) / calls * 1e9


def main() -> None:
    ours, theirs = cases("keyway"), cases("torch")
    print("case\tkeyway ns\ttorch ns\ttimes faster")
    for name in ours:
        rounds = [(nanoseconds(*ours[name]), nanoseconds(*theirs[name])) for _ in range(ROUNDS)]
        keyway, torch = map(min, zip(*rounds, strict=True))
        print(f"{name}\t{keyway:.0f}\t{torch:.0f}\t{torch / keyway:.1f}")


if __name__ == "__main__":
    main()
