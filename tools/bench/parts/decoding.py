"""Greedy decoding with a key-value cache, by tools/examples/generate.c and by Hugging Face's `generate`."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
import zoo
from harness import REST_SECONDS, Bench, check, in_turns, run_process
from report import Table, verdict

MODEL = "openai-community/gpt2"
PROMPT = "The quickest way to bring up a new device is"
NEW_TOKENS = 48

Turn = tuple[list[int], float]  # The new tokens, and how many came in a second after the first.


class Clock:
    """A streamer that notes when it is given the prompt, and then each new token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def in_transformers(model: Any, prompt: list[int], threads: int) -> Turn:
    torch.set_num_threads(threads)
    clock, ids = Clock(), torch.tensor([prompt])
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": model.config.eos_token_id}
    with torch.inference_mode():
        text = model.generate(ids, attention_mask=torch.ones_like(ids), streamer=clock, **options)
    tokens = text[0, len(prompt) :].tolist()
    return tokens, (len(tokens) - 1) / (clock.times[-1] - clock.times[1])


def in_keyway(bench: Bench, model: Path, prompt: list[int], threads: int) -> Turn:
    process = run_process([bench.tool("examples/generate"), model, str(NEW_TOKENS), *map(str, prompt)], threads)
    tokens, seconds = zip(*process.rows(), strict=True)
    return [int(token) for token in tokens], (len(tokens) - 1) / sum(seconds[1:])


def measure(bench: Bench) -> Table:
    exported = zoo.export(bench, MODEL, bench.models / "gpt2_decoder", ["--cache=256"]) / "model.pt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = transformers.AutoTokenizer.from_pretrained(MODEL)(PROMPT).input_ids
    table = Table(["Threads", "Keyway (tokens/s)", "`generate` (tokens/s)", "Times faster", "Target"])
    for threads in bench.threads:
        sides = {"Keyway": partial(in_keyway, bench, exported, prompt, threads)}
        sides["generate"] = partial(in_transformers, model, prompt, threads)
        turns = in_turns(bench, sides, REST_SECONDS)
        want, _ = turns["generate"][0]
        for got, _ in turns["Keyway"]:
            check(got == want, f"the tokens are {got}, and not {want}")
        ours, theirs = (max(rate for _, rate in side) for side in turns.values())
        table.add(threads, ours, theirs, ours / theirs, verdict(ours / theirs >= 1.3, "1.3"))
    return table
