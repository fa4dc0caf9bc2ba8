"""What nested tensors and FlexAttention gain by using the structure of their input. nested.c takes the turns."""

from harness import Bench, figures
from report import Table

ROWS = {
    "An encoder block: jagged, against padded": ("padded", "jagged"),
    "FlexAttention: a causal window of 512, against no mask": ("unmasked", "window"),
}


def measure(bench: Bench) -> Table:
    threads = bench.threads[-1]
    measured = figures([bench.tool("bench/nested")], threads)
    table = Table(["Work", "With the structure (ms)", "Without (ms)", "Times faster"])
    for work, (plain, structured) in ROWS.items():
        table.add(work, measured[structured], measured[plain], measured[plain] / measured[structured])
    table.note = f"Threads: {threads}. With FlexAttention, the process peaks at {measured['flex_peak_mib']:.0f} MiB."
    return table
