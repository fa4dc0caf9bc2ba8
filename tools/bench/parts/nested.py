"""What nested tensors and FlexAttention gain by using the structure of their input. nested.c takes the turns."""

from harness import Bench, figures
from report import Table, figure

ROWS = {
    "An encoder block: jagged, against padded": ("padded", "jagged"),
    "FlexAttention: a causal window of 512, against no mask": ("unmasked", "window"),
}


def measure(bench: Bench) -> Table:
    measured = figures([bench.tool("bench/nested")], bench.threads[-1])
    table = Table([f"On {bench.threads[-1]} threads", "With the structure (ms)", "Without (ms)", "Times faster"])
    for work, (plain, structured) in ROWS.items():
        table.add(work, measured[structured], measured[plain], measured[plain] / measured[structured])
    table.note = f"With FlexAttention, the process peaks at {figure(measured['flex_peak_mib'])} MiB."
    return table
