"""Calls made from PyTorch's OpInfo samples: enlarged, recorded as ATen operators, and replayed on either library."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

SAMPLES_READ = 40
MOST_OUTPUT = 4  # Times the size that was asked for.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def largest(value: Any) -> int:
    return max((t.numel() for t in tensors_in(value)), default=0)


def try_call(entry: Any, arguments: Arguments) -> Any:
    """None if PyTorch refuses the arguments."""
    try:
        return [entry.op(*arguments[0], **arguments[1])]
    except Exception:
        return None


def typical_samples(entry: Any, dtype: Any) -> list[Arguments]:
    """The dense samples that PyTorch takes, from the largest down, and the plainest first."""
    found = itertools.islice(entry.sample_inputs("cpu", dtype), SAMPLES_READ)
    samples = [((sample.input, *sample.args), sample.kwargs) for sample in found]
    dense = [a for a in samples if largest(a) and all(t.layout == torch.strided for t in tensors_in(a))]
    return sorted((a for a in dense if try_call(entry, a)), key=lambda a: (-largest(a), len(tree_leaves(a))))


def fresh(t: Any, times: list[int]) -> Any:
    """Random numbers in the range of `t`."""
    sizes = [size * k for size, k in zip(t.shape, times, strict=True)]
    if t.is_complex() or not t.numel() or not t.isfinite().all():
        return tiled(t, times)
    if t.is_floating_point():
        return torch.empty(sizes, dtype=t.dtype).uniform_(t.min().item(), t.max().item())
    return torch.randint(int(t.min()), int(t.max()) + 1, sizes).to(t.dtype)


def tiled(t: Any, times: list[int]) -> Any:
    return t.repeat(times)


def diagonal_blocks(t: Any, times: list[int]) -> Any:
    """Keeps a matrix definite, triangular or invertible."""
    if t.dim() < 2 or times[-1] != times[-2] or not t.is_floating_point():
        return tiled(t, times)
    return torch.kron(t.contiguous(), torch.eye(times[-1], dtype=t.dtype)).repeat([*times[:-2], 1, 1])


# Whether a dimension `d` of the tensor `t` grows, where `x` is the first tensor. The first that PyTorch takes is used.
Growth = Callable[[Any, Any, int], bool]
GROWTHS: list[Growth] = [
    lambda x, t, d: t.shape[d] > 1,
    lambda x, t, d: t is x and t.shape[d] > 1,
    lambda x, t, d: d >= t.dim() - 2 and t.shape[d] > 1,
    lambda x, t, d: t is x and d > 1,
    lambda x, t, d: d == 0 and t.shape[0] == x.shape[0],
    lambda x, t, d: d == 0 and t is x,
    lambda x, t, d: d == t.dim() - 1 and t.shape[d] == x.shape[-1],
]


def filter_growth(x: Any, t: Any, d: int) -> bool:
    """A filter gets more channels, and keeps its window."""
    return t is x or d < 2


def grown(sample: Arguments, growth: Growth, fill: Any, numel: int) -> Arguments | None:
    x = tensors_in(sample)[0]
    if x.dim() == 0:
        return None

    def growing(t: Any) -> list[bool]:
        return [growth(x, t, d) for d in range(t.dim())]

    factors = [
        (numel / t.numel()) ** (1 / sum(growing(t))) for t in tensors_in(sample) if t.numel() and any(growing(t))
    ]
    k = max(1, round(min(factors, default=1)))
    if k == 1:
        return None

    def enlarge(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return fill(value, [k if grows else 1 for grows in growing(value)])
        return value

    larger: Arguments = tree_map(enlarge, sample)
    return larger


def with_sizes(sample: Arguments, larger: Arguments) -> Iterator[Arguments]:
    """Arguments that are sizes may have to grow too."""
    yield larger
    old, new = tensors_in(sample)[0], tensors_in(larger)[0]
    ratios = [b // a for a, b in zip(old.shape, new.shape, strict=True)]
    leaves, tree = tree_flatten(larger)
    yield tree.unflatten([leaf * max(ratios) if type(leaf) is int and leaf > 1 else leaf for leaf in leaves])
    for at in (i for i, leaf in enumerate(leaves) if type(leaf) is int and leaf > 0):
        yield tree.unflatten([leaf * math.prod(ratios) if i == at else leaf for i, leaf in enumerate(leaves)])


def is_finite(value: Any) -> bool:
    return all(t.isfinite().all() for t in tensors_in(value) if t.layout == torch.strided)


def enlarged(entry: Any, samples: list[Arguments], numel: int, shrink: int = 1) -> Arguments | None:
    """A sample whose largest tensor has about so many elements, or fewer if the result would be much larger."""
    growths = [filter_growth] * ("functional.conv" in entry.name) + GROWTHS
    is_structured = any(word in entry.name for word in ("chol", "solve", "linalg.eigh", "linalg.eigvalsh", "lu_"))
    fills = [diagonal_blocks, tiled] if is_structured else [fresh, diagonal_blocks, tiled]
    for sample, growth in itertools.product(samples[:4], growths):
        needs_finite = "empty" not in entry.name and is_finite(try_call(entry, sample))
        for fill in fills:
            larger = grown(sample, growth, fill, numel // shrink)
            for arguments in with_sizes(sample, larger) if larger else ():
                on_meta = try_call(entry, tree_map(lambda t: t.to("meta") if torch.is_tensor(t) else t, arguments))
                if largest(on_meta) > MOST_OUTPUT * numel:
                    return enlarged(entry, [sample], numel, shrink * 4) if shrink < numel else None
                result = try_call(entry, arguments)
                if result and (is_finite(result) or not needs_finite):
                    return arguments
    return None


@dataclass(frozen=True)
class Slot:
    index: int

    def __repr__(self) -> str:
        return f"v{self.index}"


class Recording(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """The ATen calls that a function makes. Under inference mode, composite operators arrive whole."""

    def __init__(self, function: Any, arguments: Arguments) -> None:
        super().__init__()
        self.inputs = list({id(t): t for t in tensors_in(arguments)}.values())
        self.n_arguments = len(self.inputs)
        self.slots = {id(t): (Slot(i), t) for i, t in enumerate(self.inputs)}
        self.calls: list[tuple[Any, Any, Any, Any]] = []
        with torch.inference_mode(), self:
            returned = function(*arguments[0], **arguments[1])
        self.outputs = [self.slot(t) for t in tensors_in(returned)]

    def slot(self, value: Any, is_result: bool = False) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self.slots:
            self.slots[id(value)] = Slot(len(self.slots)), value
            self.inputs += [] if is_result else [value]
        return self.slots[id(value)][0]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = tree_map(self.slot, (args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        targets = tree_map(lambda t: self.slot(t, True) if torch.is_tensor(t) else Slot(10**6), result)
        self.calls.append((op, *given, targets))
        return result

    def on(self, library: Any) -> Any:
        """A function of the inputs that makes the same calls."""
        names: dict[str, Any] = {}

        def text(value: Any) -> str:
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(text, value))}]"
            if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
                value = getattr(library, str(value).removeprefix("torch."))
            elif isinstance(value, torch.device):
                value = library.device(value.type)
            elif isinstance(value, Slot):
                return repr(value)
            names[f"c{len(names)}"] = value
            return f"c{len(names) - 1}"

        lines = [f"def run({', '.join(repr(self.slot(t)) for t in self.inputs)}):"]
        for op, args, kwargs, targets in self.calls:
            own = getattr(getattr(library.ops.aten, op._opname), op._overloadname)
            listed = [*map(text, args), *(f"{name}={text(value)}" for name, value in kwargs.items())]
            lines.append(f"    {text(targets)} = {text(own)}({', '.join(listed)})")
        exec("\n".join([*lines, f"    return {text(self.outputs)}"]), names)
        return names["run"]
