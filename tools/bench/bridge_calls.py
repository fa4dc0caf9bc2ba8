"""What a one-element add costs through the bridge, beside Keyway alone on that device and PyTorch on the CPU."""

import timeit
from collections.abc import Callable

import keyway.torch
import torch
from keyway.torch._graph import Graph, Node, Ref

CALLS = 2000


def nanoseconds(run: Callable[[], float]) -> float:
    return min(run() for _ in range(50)) / CALLS * 1e9


def from_pytorch(x: torch.Tensor) -> float:
    timer = timeit.Timer("add(x, x)", globals={"add": torch.add, "x": x})
    return nanoseconds(lambda: timer.timeit(CALLS))


def within_keyway(x: torch.Tensor) -> float:
    """A chain of adds in one graph crosses the bridge once."""
    chain = Graph(1, [Node("aten::add.Tensor", [Ref(i), Ref(i), 1]) for i in range(CALLS)], [Ref(CALLS)])
    return nanoseconds(lambda: timeit.timeit(lambda: chain(x), number=1))


if __name__ == "__main__":
    x = torch.zeros(1, device=keyway.torch.device_name)
    bridged, alone = from_pytorch(x), within_keyway(x)
    print(f"torch.add on {x.device}\t{bridged:.0f}")
    print(f"the same add within Keyway\t{alone:.0f}")
    print(f"added by Python, PyTorch and the bridge\t{bridged - alone:.0f}")
    print(f"torch.add on the CPU\t{from_pytorch(x.cpu()):.0f}")
