"""The cost of a call: beside libtorch, from two threads, and with many more operators registered."""

import dataclasses
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from harness import Bench, check, figures, in_turns
from report import Table, figure

# The name that both sides print, and what it stands for.
ROWS = [
    ("noop", "A kernel that returns its argument"),
    ("noop_3_layers", "The same, under three layers that redispatch"),
    ("empty", "`empty`, 4 by 4"),
    ("view", "`view`"),
    ("add_1", "`add` of one element"),
    ("add_meta", "`add` on Meta"),
    ("add_1_autograd", "`add` that autograd records"),
    ("mlp_step", "Forward and gradients of a 32-64-10 perceptron"),
]
FEW, MANY = 1_000, 10_000

Times = dict[str, float]


def best_times(bench: Bench) -> dict[str, Times]:
    """Nanoseconds by side and row. A turn is short, so there are three times as many as usual."""
    keyway: list[str | Path] = [bench.tool("keyway"), "bench", "calls"]
    commands = {
        "alone": keyway,
        "two callers": [*keyway, "--callers=2"],
        "few": [*keyway, f"--operators={FEW}"],
        "many": [*keyway, f"--operators={MANY}"],
    }
    if bench.libtorch_calls:
        commands["libtorch"] = [bench.libtorch_calls]
    sides = {side: partial(figures, command, threads=1) for side, command in commands.items()}
    best = {}
    for side, turns in in_turns(dataclasses.replace(bench, turns=3 * bench.turns), sides).items():
        missing = [name for name, _ in ROWS if name not in turns[0]]
        check(not missing, f"{commands[side][0]} printed no time for {', '.join(missing)}")
        best[side] = {name: min(turn[name] for turn in turns) for name in turns[0]}
    return best


def ratios(above: Times, below: Times) -> Times:
    return {name: above[name] / below[name] for name, _ in ROWS}


def measure(bench: Bench) -> Table:
    best = best_times(bench)
    ours, theirs = best["alone"], best.get("libtorch")
    gains, costs = ratios(ours, best["two callers"]), ratios(best["many"], ours)
    beside_peer = ["libtorch (ns)", "Times faster"] if theirs else []
    table = Table(["Call", "Keyway (ns)", *beside_peer, "Throughput of 2 threads", f"Cost with {MANY:,} more"])
    for name, call in ROWS:
        peer_cells: list[str | float] = []
        if theirs:
            lead = theirs[name] / ours[name]
            peer_cells = [theirs[name], lead]
        table.add(call, ours[name], *peer_cells, gains[name], costs[name])

    least_gain, mean_cost = min(gains.values()), geometric_mean(costs.values())
    table.note = (
        f"Two threads make at least {figure(least_gain)} times the calls of one. "
        f"With {MANY:,} more operators a call costs {figure(mean_cost)} times as much, by the geometric mean. "
        f"Registering one takes {figure(best['few']['register'])} ns "
        f"among {FEW:,}, and {figure(best['many']['register'])} ns among {MANY:,}."
    )
    if beside_peer:
        table.plot_column("Times libtorch's speed", "Times faster")
    return table
