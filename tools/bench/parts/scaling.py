"""What ten times the graph costs, in instructions that Valgrind counts, for graphs that grow in several ways."""

import functools
import json
import struct
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import Bench, number_in, run_process
from report import Table

SMALL, LARGE = 500, 5_000
Json = dict[str, Any]
PAIR = {"dtype": 7, "layout": 7, "sizes": [{"as_int": 2}], "strides": [{"as_int": 1}], "storage_offset": {"as_int": 0}}


def tensor(name: str) -> Json:
    return {"as_tensor": {"name": name}}


@dataclass
class Program:
    """A graph of tensors of two floats, which takes its state and then x."""

    state: dict[str, str] = field(default_factory=dict)
    nodes: list[Json] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    mutations: dict[str, str] = field(default_factory=dict)

    def add_state(self, kind: str) -> str:
        name = f"w{len(self.state)}"
        self.state[name] = kind
        return name

    def call(self, op: str, *args: str | Json) -> str:
        name = f"v{len(self.nodes)}"
        inputs = [{"name": "", "arg": tensor(arg) if isinstance(arg, str) else arg} for arg in args]
        self.nodes.append({"target": f"torch.ops.aten.{op}", "inputs": inputs, "outputs": [tensor(name)]})
        return name

    def as_json(self) -> Json:
        takes = [{kind: {"arg": {"name": name}, f"{kind}_name": name}} for name, kind in self.state.items()]
        gives: list[Json] = [{"buffer_mutation": {"buffer_name": name}} for name in self.mutations]
        graph = {
            "inputs": [tensor(name) for name in [*self.state, "x"]],
            "outputs": [tensor(name) for name in [*self.mutations.values(), *self.outputs]],
            "nodes": self.nodes,
            "tensor_values": {"x": PAIR},
        }
        signature = {
            "input_specs": [*takes, {"user_input": {"arg": tensor("x")}}],
            "output_specs": gives + [{"user_output": {}} for _ in self.outputs],
        }
        return {"schema_version": {"major": 8}, "graph_module": {"graph": graph, "signature": signature}}

    def save(self, path: Path) -> None:
        weights = {name: {"path_name": name, "tensor_meta": PAIR} for name in self.state}
        members: dict[str, str | bytes] = {
            "archive_format": "pt2",
            "archive_version": "0",
            "byteorder": "little",
            "models/model.json": json.dumps(self.as_json()),
            "data/weights/model_weights_config.json": json.dumps({"config": weights}),
            "data/constants/model_constants_config.json": json.dumps({"config": {}}),
        }
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | {f"data/weights/{name}": bytes(8) for name in weights}).items():
                archive.writestr(name, content)


def chain(op: str, *more: str) -> Callable[[Program, int], None]:
    def build(p: Program, n: int) -> None:
        value = p.call("mul.Tensor", "x", p.add_state("parameter"))
        for _ in range(n):
            value = p.call(op, value, *more)
        p.outputs.append(value)

    return build


def many_weights(p: Program, n: int) -> None:
    p.outputs += [p.call("mul.Tensor", "x", p.add_state("parameter")) for _ in range(n)]
    p.outputs.append(p.call("cat.default", {"as_tensors": [{"name": name} for name in p.outputs]}))


def many_buffers(p: Program, n: int) -> None:
    p.outputs.append(p.call("mul.Tensor", "x", p.add_state("parameter")))
    for _ in range(n):
        name = p.add_state("buffer")
        p.mutations[name] = p.call("add.Tensor", name, "x")


def skip_connections(p: Program, n: int) -> None:
    values = [p.call("mul.Tensor", "x", p.add_state("parameter"))]
    for _ in range(n // 2):
        values.append(p.call("softmax.int", values[-1], {"as_int": 0}))
    p.outputs.append(functools.reduce(lambda total, value: p.call("add.Tensor", total, value), reversed(values)))


GRAPHS = {
    "A chain of calls": chain("tanh.default"),
    "A chain of views": chain("t.default"),
    "A chain of writes": chain("add_.Tensor", "x"),
    "Skip connections": skip_connections,
    "Weights and outputs": many_weights,
    "Buffers that change": many_buffers,
}
JOBS = {
    "Load, compile and run": ["run", "--input", "{}/x.safetensors", "--output", "{}/y.safetensors"],
    "Trace and print": ["trace", "--functional"],
    "Backward, save and Graphviz": ["trace", "--backward", "--dot", "--output", "{}/traced.pt2"],
}


def instructions(bench: Bench, folder: Path, graph: str, job: str, n: int) -> float:
    program = Program()
    GRAPHS[graph](program, n)
    program.save(folder / "model.pt2")
    counter = ["valgrind", "-q", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={folder}/counts"]
    arguments = [word.format(folder) for word in JOBS[job]]
    run_process([*counter, f"--log-file={folder}/log", bench.tool("keyway"), *arguments, folder / "model.pt2"], 1)
    return number_in((folder / "counts").read_text(), "summary: #")


def growth(bench: Bench, folder: Path, graph: str, job: str) -> float:
    """The cost of starting is taken off both sides, as it would hide the growth."""
    start, small, large = (instructions(bench, folder, graph, job, n) for n in (1, SMALL, LARGE))
    return (large - start) / (small - start)


def measure(bench: Bench) -> Table:
    table = Table([f"From {SMALL:,} to {LARGE:,}", *JOBS])
    with tempfile.TemporaryDirectory() as folder:
        header = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
        Path(folder, "x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(8))
        for graph in filter(bench.wants, GRAPHS):
            ratios = [growth(bench, Path(folder), graph, job) for job in JOBS]
            table.add(graph, *ratios)
    return table
