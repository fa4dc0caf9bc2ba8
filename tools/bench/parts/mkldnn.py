"""Single layers on one thread: by the CPU's own kernels, as dispatched by default, and on mkldnn tensors."""

from functools import partial

from harness import Bench, figures, in_turns, lowest
from report import Table


def measure(bench: Bench) -> Table:
    settings = {"own": "mkldnn.override=false", "default": "mkldnn.override=true"}
    sides = {side: partial(figures, [bench.tool("bench/mkldnn"), setting], 1) for side, setting in settings.items()}
    own, default = map(lowest, in_turns(bench, sides).values())
    table = Table(["Layer", "Without oneDNN (µs)", "By default (µs)", "On mkldnn tensors (µs)"])
    for layer in own:
        if not layer.endswith(" mkldnn"):
            table.add(layer, own[layer], default[layer], default[f"{layer} mkldnn"])
    return table
