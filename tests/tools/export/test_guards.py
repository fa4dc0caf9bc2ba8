"""Models that branch on their sizes give eager PyTorch's result or are refused, and run what their export does."""

import math
import os
import random
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "build/tools/python"))
import keyway  # noqa: E402

SIZES = [(a, b) for a in (1, 2, 3, 4, 5, 7, 8, 12) for b in (1, 2, 3, 6, 9)]
FORMS = ["({} + {})", "({} - {})", "({} * {})", "({} // {c})", "({} % {c})", "({} & {c})", "round({} / {c})"]
FORMS += ["math.ceil({} / {c})", "min({}, {})", "max({}, {})", "({} >> 1)", "{} ** 2"]


def expression(draws, depth):
    if depth == 0:
        return draws.choice(["x.shape[0]", "X.shape[0]", "x.shape[0]", str(draws.randint(0, 5))])
    parts = [expression(draws, draws.randrange(depth)) for _ in range(2)]
    return draws.choice(FORMS).format(*parts, c=draws.randint(2, 4))


class Branch(torch.nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def forward(self, x, X):
        joined = torch.cat([x, X])
        return joined + 1 if eval(self.condition, {"x": x, "X": X, "math": math}) else joined - 1


def inputs(sizes):
    return tuple(torch.arange(float(n)) for n in sizes)


def exported_result(program, sizes):
    try:
        return program(*inputs(sizes)).tolist()
    except (AssertionError, RuntimeError):
        return None


@pytest.mark.parametrize("seed", range(int(os.environ.get("N_SEEDS", 40))))
def test_a_branch_on_sizes_is_never_the_wrong_one(seed, tmp_path):
    draws = random.Random(seed)
    model = Branch(f"{expression(draws, 2)} {draws.choice(['==', '!=', '<', '>=', '>'])} {expression(draws, 1)}")
    sample = draws.sample(range(2, 10), 2)
    program = torch.export.export(model, inputs(sample), dynamic_shapes=[{0: torch.export.Dim.AUTO}] * 2)
    torch.export.save(program, tmp_path / "model.pt2")
    ours, theirs = keyway.load(tmp_path / "model.pt2"), program.module()
    for sizes in [tuple(sample), *SIZES]:
        eager, exported = model(*inputs(sizes)).tolist(), exported_result(theirs, sizes)
        try:
            got = ours(*inputs(sizes)).tolist()
        except RuntimeError as refusal:
            assert exported != eager, f"{model.condition} at {sizes}: {refusal}"
        else:
            # Tracing takes every size for 2 or more, and a branch that this settles leaves no trace in the file.
            assert got == eager or (1 in sizes and got == exported), f"{model.condition} at {sizes}"


class Endless(torch.nn.Module):
    def forward(self, x, n):
        return torch.while_loop(lambda i, x: i < n, lambda i, x: (i + 1, x.sin()), (torch.tensor(0), x))[1]


def test_ctrl_c_ends_a_long_run(tmp_path):
    torch.export.save(torch.export.export(Endless(), (torch.ones(3), torch.tensor(3))), tmp_path / "model.pt2")
    model = keyway.load(tmp_path / "model.pt2")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model(keyway.ones(3), keyway.tensor(10**12))
