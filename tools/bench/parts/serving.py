"""Requests of many lengths, one after another, to one MiniLM in a Python process."""

import sys
import time
from functools import partial

import numpy
import runtimes
import torch
import zoo
from harness import REST_SECONDS, Bench, check_close, in_turns
from report import Table

N_TEXTS, SHORTEST, LONGEST = 300, 5, 64


def requests() -> list[runtimes.Arrays]:
    draws = numpy.random.default_rng(0)
    texts = [draws.integers(1000, 20000, (1, n)) for n in draws.integers(SHORTEST, LONGEST + 1, N_TEXTS)]
    return [{"input_ids": text, "attention_mask": numpy.ones_like(text)} for text in texts]


def requests_a_second(run: runtimes.Run, texts: list[runtimes.Arrays]) -> float:
    start = time.perf_counter()
    for text in texts:
        run(text)
    return len(texts) / (time.perf_counter() - start)


def measure(bench: Bench) -> Table:
    sys.path.insert(0, str(bench.tool("python")))
    folder, threads = zoo.export(bench, zoo.MINILM.hub_name, bench.models / "minilm", ["--dynamic"]), bench.threads[-1]
    torch.set_num_threads(threads)
    runs = {
        "Keyway": runtimes.in_keyway(folder / "model.pt2"),
        "OpenVINO": runtimes.in_openvino(folder, threads),
        "ONNX Runtime": runtimes.in_onnx_runtime(zoo.as_onnx(folder), threads),
        "PyTorch": runtimes.in_pytorch(zoo.eager(bench, "minilm_1x16"), "cpu"),
    }
    texts = requests()
    rates = in_turns(bench, {side: partial(requests_a_second, run, texts) for side, run in runs.items()}, REST_SECONDS)
    table = Table(["Runtime", "Requests a second", "In the first turn", "Keyway's lead"])
    for side, run in runs.items():
        for text in texts[::10]:
            check_close(side, run(text), runs["PyTorch"](text))
        lead = max(rates["Keyway"]) / max(rates[side]) if side != "Keyway" else ""
        table.add(side, max(rates[side]), rates[side][0], lead)
    return table
