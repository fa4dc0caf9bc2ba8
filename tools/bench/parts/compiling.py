"""torch.compile on the CPU, with Keyway as its backend and with Inductor."""

import os
import sys
import tempfile
import time
from functools import partial
from statistics import geometric_mean

import networks
import torch
from harness import REST_SECONDS, Bench, best_in_turns, check_close, fastest_milliseconds, isolated
from report import Table

NETWORKS = "mobilenet_v2", "resnet18", "convnext_tiny", "segformer_b0", "t5_small_encoder"
BACKENDS = "keyway", "inductor"
RUNS = 8


def compare(bench: Bench, name: str) -> tuple[list[float], list[float]]:
    """For each backend, the seconds to the first result and the milliseconds of a later one."""
    sys.path.insert(0, str(bench.tool("python")))
    import keyway.torch  # noqa: F401

    torch.set_num_threads(bench.threads[-1])
    module, inputs = networks.build(name)
    want, seconds, sides = module(**inputs).numpy(), [], {}
    with tempfile.TemporaryDirectory() as cache, torch.inference_mode():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        torch.compile(torch.sin, backend="eager")(torch.ones(1))  # Neither side pays for importing Dynamo.
        for backend in BACKENDS:
            start = time.perf_counter()
            run = partial(torch.compile(module, backend=backend), **inputs)
            run()
            seconds.append(time.perf_counter() - start)
            check_close(f"{name} with {backend}", run().numpy(), want)
            sides[backend] = partial(fastest_milliseconds, run, RUNS)
        return seconds, list(best_in_turns(bench, sides, REST_SECONDS).values())


def measure(bench: Bench) -> Table:
    table = Table(
        [
            "Model",
            "Keyway (ms)",
            "Inductor (ms)",
            "Times faster",
            "Keyway ready (s)",
            "Inductor ready (s)",
            "Times sooner",
        ]
    )
    faster, sooner = [], []
    for name in filter(bench.wants, NETWORKS):
        seconds, milliseconds = isolated(compare, bench, name)
        faster.append(milliseconds[1] / milliseconds[0])
        sooner.append(seconds[1] / seconds[0])
        table.add(name, *milliseconds, faster[-1], *seconds, sooner[-1])
    table.add("Geometric mean", "", "", geometric_mean(faster), "", "", geometric_mean(sooner))
    table.plot_column("Times Inductor's speed", "Times faster")
    return table
