"""Runs PyTorch's OpInfo samples in float32, forward and backward, on a Keyway device and on the CPU, and compares."""

import argparse
import itertools
import warnings
from pathlib import Path
from typing import Any

import keyway.torch
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = keyway.torch.device_name
# PyTorch rounds bfloat16 after every step, and Keyway once.
TOLERANCES = {"float32": 1e-4, "float64": 1e-7, "complex64": 1e-4, "bfloat16": 5e-2, "int64": 1e-4, "bool": 1e-4}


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


def results(entry: Any, sample: Any, device: str) -> list[Any]:
    """The outputs, and then the gradients of a weighted sum of them."""
    args, kwargs = tree_map(lambda value: moved(value, device), ((sample.input, *sample.args), sample.kwargs))
    if entry.name == "tensor_split":  # Its indices must stay on the CPU.
        args = (args[0], *sample.args)
    returned = entry.op(*args, **kwargs)
    leaves = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.requires_grad]
    outputs = tree_leaves(sample.output_process_fn_grad(returned))
    tracked = [t for t in outputs if isinstance(t, torch.Tensor) and t.requires_grad]
    if not tracked or not leaves:
        return list(tree_leaves(returned))
    weights = [torch.linspace(0.5, 1.5, t.numel()).view(t.shape).to(t.device, t.dtype) for t in tracked]
    return [*tree_leaves(returned), *torch.autograd.grad(tracked, leaves, weights, allow_unused=True)]


def check(entry: Any, dtype_name: str, n_samples: int | None) -> bool:
    """Whether any sample ran. It raises what the device gets wrong."""
    dtype, tolerance = getattr(torch, dtype_name), TOLERANCES[dtype_name]
    is_inexact = dtype.is_floating_point or dtype.is_complex
    differentiable = is_inexact and entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    samples = entry.sample_inputs("cpu", dtype, requires_grad=differentiable)
    ran = False
    for sample in itertools.islice(samples, n_samples):
        try:
            want = results(entry, sample, "cpu")
        except Exception:
            continue  # The CPU has no answer to compare with.
        ran = True
        got = tree_map(lambda t: t.cpu() if isinstance(t, torch.Tensor) else t, results(entry, sample, DEVICE))
        if is_unrepeatable(entry):
            got, want = tree_map(lambda t: t.new_zeros(t.shape) if isinstance(t, torch.Tensor) else t, (got, want))
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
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
