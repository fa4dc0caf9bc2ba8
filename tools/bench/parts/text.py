"""Tokenizers beside the `tokenizers` library on one thread, and the time to a first token beside llama.cpp."""

import importlib
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import tokenizers
import zoo
from harness import Bench, best_in_turns, check, fastest_milliseconds
from llama import CACHE, Llama
from report import Table
from texts import seeded_texts

from parts.decoding import MODEL, checkpoint, quantized

TOKENIZERS = [
    "openai-community/gpt2",
    MODEL,
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
PROMPT = "Why is the sky blue?"


def add_row(bench: Bench, table: Table, name: str, ours: Any, theirs: Any) -> None:
    sides = {"ours": partial(fastest_milliseconds, ours, 1), "theirs": partial(fastest_milliseconds, theirs, 1)}
    our_time, their_time = best_in_turns(bench, sides).values()
    table.add(name, our_time, their_time, their_time / our_time)


def add_tokenizer(bench: Bench, table: Table, name: str, texts: list[str]) -> None:
    path = huggingface_hub.hf_hub_download(name, "tokenizer.json")
    ours, theirs = importlib.import_module("keyway.text").Tokenizer(path), tokenizers.Tokenizer.from_file(path)
    encoders: list[Any] = [
        lambda: [ours.encode(text, read_special_tokens=True) for text in texts],
        lambda: [encoding.ids for encoding in theirs.encode_batch_fast(texts)],
    ]
    ids = encoders[1]()
    decoders: list[Any] = [lambda: [ours.decode(row) for row in ids], lambda: theirs.decode_batch(ids)]
    check(encoders[0]() == ids and decoders[0]() == decoders[1](), f"{name} differs from the library")
    add_row(bench, table, f"Encode, {Path(name).name}", *encoders)
    add_row(bench, table, f"Decode, {Path(name).name}", *decoders)


def add_first_token(bench: Bench, table: Table) -> None:
    peer = Llama.of(bench)
    folder = zoo.export(bench, MODEL, bench.models / "smollm2_decoder", [f"--cache={CACHE}"])
    ours = bench.tool("keyway"), "generate", quantized(bench, folder, "int8"), "--max-tokens=1", "--prompt", PROMPT
    theirs = peer.source / "build/bin/llama-simple", "-m", peer.file(checkpoint(), folder, "Q8_0"), "-n", "1", PROMPT
    for name, options in ("A process's first token", ()), ("The same, with `--mmap`", ("--mmap",)):
        add_row(bench, table, name, partial(peer.run, *ours, *options), partial(peer.run, *theirs))


def measure(bench: Bench) -> Table:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    sys.path.insert(0, str(bench.tool("python")))
    table, texts = Table(["Work", "Keyway (ms)", "The peer (ms)", "Times faster"]), seeded_texts(10000)
    for name in filter(bench.wants, TOKENIZERS):
        add_tokenizer(bench, table, name, texts)
    if bench.wants("first token"):
        add_first_token(bench, table)
    return table
