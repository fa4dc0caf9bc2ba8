"""Archives of several programs, extra files, outputs by key, and `keyway inspect`."""

import json
from collections import namedtuple

import keyway
import numpy
import pytest
import torch
from test_generate import command
from torch.export.pt2_archive._package import package_pt2

Pair = namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_archives.Pair")
torch.library.custom_op("acme::mystery", mutates_args=(), schema="(Tensor x) -> Tensor")(torch.clone).register_fake(
    torch.empty_like
)


class Tally(torch.nn.Module):
    def __init__(self, step, weight):
        super().__init__()
        self.step, self.weight = step, weight
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.step(self, x)


def add(m, x):
    m.total.add_(x * m.weight)
    return x


STEPS = {"add": add, "read": lambda m, x: {"sum": m.total + x * m.weight, "ends": [Pair(x.min(), x.max())]}}


def packaged(path, steps):
    weight = torch.nn.Parameter(torch.arange(4.0))
    with torch.no_grad():
        programs = {name: torch.export.export(Tally(step, weight), (torch.ones(4),)) for name, step in steps.items()}
    package_pt2(path, exported_programs=programs, extra_files={"labels.txt": "cat\ndog"})
    return path


def test_programs_share_weights_and_state(tmp_path):
    programs, ones = keyway.load_programs(packaged(tmp_path / "two.pt2", STEPS).read_bytes()), numpy.ones(4, "float32")
    for count in 1, 2, 3:
        programs["add"](ones)
        assert programs["read"](ones)[0].tolist() == [(count + 1) * i for i in range(4)]
    assert programs["add"].parameters["weight"].data_ptr() == programs["read"].parameters["weight"].data_ptr()
    assert programs["read"].output_keys == ["sum", "ends.0.low", "ends.0.high"]
    assert keyway.load(tmp_path / "two.pt2", program="read")(ones)[0].tolist() == [0, 1, 2, 3]
    assert keyway.load_extra_file(tmp_path / "two.pt2", "labels.txt") == "cat\ndog"


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_the_command_runs_a_program_by_name_on_an_npz(save, tmp_path):
    path, x = packaged(tmp_path / "two.pt2", STEPS), numpy.full(4, 2, "float32")
    for named, unnamed in ({"x": x}, ()), ({}, (x,)):
        save(tmp_path / "x.npz", *unnamed, **named)
        assert "0 2 4 6" in command("run", path, "--program", "read", "--input", tmp_path / "x.npz")[0]
    assert "choose one:\n  add\n  read" in command("run", path, status=1)[1]
    assert 'no program called "write"' in command("run", path, "--program", "write", status=1)[1]


def test_inspect_reads_what_cannot_be_loaded(tmp_path):
    path = packaged(tmp_path / "three.pt2", STEPS | {"model": lambda m, x: torch.ops.acme.mystery(x)})
    report = json.loads(command("inspect", path, "--json")[0])
    programs = {row["name"]: row for row in report["programs"]}
    assert programs["model"]["missing_operators"] == ["acme::mystery"] and report["extra_files"] == ["labels.txt"]
    assert programs["read"]["outputs"][1] == {"name": "output_1", "key": "ends.0.low", "type": "float32[]"}
    assert {"name": "weight", "kind": "parameter", "type": "float32[4]", "bytes": 16} in programs["add"]["weights"]
    assert "Missing operators: acme::mystery" in command("inspect", path)[0]
