"""Runs PyTorch's OpInfo samples, forward and backward, on a Keyway device and on the CPU, and compares.

Where the two differ, PyTorch's answer in float64 decides: Keyway's must be within the tolerance of that, or no further
from it than PyTorch's own. What is not unique, such as a singular vector or an index among ties, is held by the
identity that defines it."""

import argparse
import itertools
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import keyway.torch
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

DEVICE = keyway.torch.device_name
# PyTorch rounds bfloat16 after every step, and Keyway once.
TOLERANCES = {"float32": 1e-4, "float64": 1e-7, "complex64": 1e-4, "bfloat16": 5e-2, "int64": 1e-4, "bool": 1e-4}


def of_svd(u: Any, s: Any, vh: Any) -> list[Any]:
    k = s.shape[-1]
    return [s, (u[..., :k] * s.unsqueeze(-2)) @ vh[..., :k, :], u.mH @ u, vh @ vh.mH]


def of_eigenvectors(values: Any, vectors: Any) -> list[Any]:
    """The matrix comes back, as it can only if each pair is right."""
    return [torch.linalg.solve(vectors, vectors * values.unsqueeze(-2), left=False), vectors.norm(dim=-2)]


FACTORIZATIONS = {
    "svd": lambda u, s, v: of_svd(u, s, v.mH),
    "linalg.svd": of_svd,
    "linalg.eig": of_eigenvectors,
    "linalg.eigh": lambda values, vectors: [values, *of_eigenvectors(values, vectors), vectors.mH @ vectors],
    "linalg.qr": lambda q, r: [q @ r, q.mH @ q, r.tril(-1)] if q.numel() else [r.abs()],
}
# The position of `dim`, after the input, in those that choose among equal elements.
TIED = {"sort": 0, "argsort": 0, "mode": 0, "kthvalue": 1, "topk": 1}


def of_ties(entry: Any, args: Any, kwargs: Any, returned: Any) -> list[Any]:
    """The values, what the indices point to, and how many differ. A gradient must go where they point."""
    x, indices = args[0], tree_leaves(returned)[-1]
    if x.dim() == 0:
        return list(tree_leaves(returned))
    dim = kwargs.get("dim", args[1 + TIED[entry.name]] if len(args) > 1 + TIED[entry.name] else -1)
    indices = indices if indices.dim() == x.dim() else indices.unsqueeze(dim)
    picked = x.gather(dim, indices)
    found = [*tree_leaves(returned)[:-1], picked, indices.sort(dim).values.diff(dim=dim).bool()]
    if entry.name != "argsort" and x.requires_grad:
        weights = weights_for(picked)
        (grad,) = torch.autograd.grad(returned[0], x, weights.view(returned[0].shape))
        found.append(grad - torch.zeros_like(x).scatter(dim, indices, weights))
    return found


def weights_for(t: Any) -> Any:
    """They are exact in bfloat16, and so the same in every dtype."""
    return torch.linspace(0.5, 1.5, t.numel()).bfloat16().view(t.shape).to(t.device, t.dtype)


def is_unrepeatable(entry: Any) -> bool:
    """Random or uninitialized results, of which only the sizes and dtypes can be compared."""
    seeded = "wrapper_set_seed" in getattr(getattr(entry.op, "__code__", None), "co_names", ())
    return seeded or "empty" in entry.name or entry.name.startswith("resize")


def moved(value: Any, device: str) -> Any:
    """The same view of a copy of the whole storage, since some samples reach outside their tensor."""
    if isinstance(value, str | torch.device) and str(value) == "cpu":
        return device
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.to(device)
    whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to(device, copy=True)
    view = whole.as_strided(value.shape, value.stride(), value.storage_offset())
    return view.detach().requires_grad_(value.requires_grad)


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.detach().double().requires_grad_(value.requires_grad)
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


def results(entry: Any, sample: Any, change: Any) -> list[Any]:
    """The outputs, and then the gradients of a weighted sum of them."""
    args, kwargs = tree_map(change, ((sample.input, *sample.args), sample.kwargs))
    if entry.name == "tensor_split":  # Its indices must stay on the CPU.
        args = (args[0], *sample.args)
    returned = entry.op(*args, **kwargs)
    if entry.name in TIED and not kwargs.get("stable"):
        return of_ties(entry, args, kwargs, returned)
    shown = tree_leaves(returned)
    if entry.name in FACTORIZATIONS:
        shown = FACTORIZATIONS[entry.name](*(t.detach().cpu() for t in returned))
    leaves = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.requires_grad]
    outputs = tree_leaves(sample.output_process_fn_grad(returned))
    tracked = [t for t in outputs if isinstance(t, torch.Tensor) and t.requires_grad]
    if not tracked or not leaves:
        return list(shown)
    return [*shown, *torch.autograd.grad(tracked, leaves, [weights_for(t) for t in tracked], allow_unused=True)]


def is_as_exact(ours: Any, theirs: Any, exact: Any, tolerance: float) -> bool:
    if not isinstance(ours, torch.Tensor) or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if torch.allclose(ours.to(exact.dtype), exact, tolerance, tolerance, equal_nan=True):
        return True
    return bool(ours.is_floating_point() and (ours - exact).abs().max() <= (theirs - exact).abs().max())


def check(entry: Any, dtype_name: str, n_samples: int | None) -> bool:
    """Whether any sample ran. It raises what the device gets wrong."""
    dtype, tolerance = getattr(torch, dtype_name), TOLERANCES[dtype_name]
    is_inexact = dtype.is_floating_point or dtype.is_complex
    differentiable = is_inexact and entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    samples = entry.sample_inputs("cpu", dtype, requires_grad=differentiable)
    ran = False
    for sample in itertools.islice(samples, n_samples):
        try:
            want = results(entry, sample, partial(moved, device="cpu"))
        except Exception:
            continue  # The CPU has no answer to compare with.
        ran = True
        got = tree_map_only(torch.Tensor, torch.Tensor.cpu, results(entry, sample, partial(moved, device=DEVICE)))
        if is_unrepeatable(entry):
            got, want = tree_map(lambda t: t.new_zeros(t.shape) if isinstance(t, torch.Tensor) else t, (got, want))
        for i, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            try:
                torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
            except AssertionError:
                if not is_as_exact(ours, theirs, results(entry, sample, widened)[i], tolerance):
                    raise
    return ran


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="at most this many of each entry")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    parser.add_argument("--only", nargs="*", help="names of entries")
    parser.add_argument("--required", type=Path, help="schemas that must not go to PyTorch's CPU kernels")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    entries = [entry for entry in op_db if getattr(torch, options.dtype) in entry.supported_dtypes("cpu")]
    passed = failed = wholly_served = 0
    for entry in entries:
        if options.only and entry.name not in options.only:
            continue
        before = keyway.torch.report().pytorch_cpu
        try:
            ran = check(entry, options.dtype, options.samples)
            passed += ran
            wholly_served += ran and keyway.torch.report().pytorch_cpu == before
        except Exception as error:
            failed += 1
            print(f"FAIL {entry.full_name}: {' '.join(str(error).split())[:220]}", flush=True)
    report = keyway.torch.report()
    share = report.served / (report.served + sum(report.pytorch_cpu.values()))
    print(f"{passed} of {passed + failed} entries pass ({passed / (passed + failed):.1%})")
    print(f"Keyway served {share:.1%} of the calls, and every call of {wholly_served} passing entries")
    print("On PyTorch's CPU kernels:", " ".join(name.removeprefix("aten::") for name in report.pytorch_cpu))
    if options.required:
        required = {line.partition("(")[0] for line in options.required.read_text().splitlines()}
        print("Required, yet on PyTorch's CPU kernels:", sorted(required & report.pytorch_cpu.keys()) or "none")


if __name__ == "__main__":
    main()
