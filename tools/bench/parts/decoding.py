"""SmolLM2-135M-Instruct in each format, beside llama.cpp."""

import importlib
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import huggingface_hub
import torch
import transformers
import zoo
from harness import Bench, check, figures, in_turns, isolated, run_process
from llama import CACHE, CONTEXT, NEW_TOKENS, PROMPT, Llama
from plot import bar_chart
from report import Table, figure
from safetensors.torch import save_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER_FORMATS = {"float32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0", "int4, limited": "Q4_K_M"}
RATES = {"prompt": "Prompt", "early": "Decoding", "late": "After 1,024"}


@dataclass
class Pair:
    """Each list has Keyway's and then llama.cpp's."""

    name: str
    files: list[Path]
    divergences: list[float] = field(default_factory=list)


def checkpoint() -> Path:
    return Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def quantized(bench: Bench, folder: Path, name: str, *options: str) -> Path:
    if name == "float32":
        return folder / "model.pt2"
    path = folder / f"{name.replace(', ', '_')}.pt2"
    run_process(
        [bench.tool("keyway"), "quantize", folder / "model.pt2", f"--weights={name[:4]}", f"--output={path}", *options]
    )
    return path


def bytes_a_token(pair: Pair, config: Any, context: int) -> list[int]:
    """What a token reads with an empty cache, and with a full one: the file, less what is only looked up."""
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    cached = 2 * config.num_hidden_layers * heads * config.hidden_size // config.num_attention_heads * 4
    used = pair.files[0].stat().st_size * getattr(config, "share_read", 1)
    if pair.name == "float32":
        used -= cached * CACHE
    return [int(used), int(used + cached * context)]


def add_rows(bench: Bench, table: Table, label: str, pair: Pair, config: Any) -> dict[str, float]:
    """Returns Keyway's lead in each rate."""
    context = min(CONTEXT, config.max_position_embeddings - NEW_TOKENS - 1)
    ours: list[str | Path] = [
        bench.tool("bench/decode"),
        pair.files[0],
        *map(str, bytes_a_token(pair, config, context)),
    ]
    sides = {
        "Keyway": partial(isolated, figures, ours, bench.threads[-1]),
        "peer": partial(Llama.of(bench).speeds, pair.files[1], context),
    }
    best = [{name: max(turn[name] for turn in turns) for name in turns[0]} for turns in in_turns(bench, sides).values()]
    columns = [[side[name] for side in best] for name in (*RATES, "peak_mib")] + [
        [path.stat().st_size / 1e6 for path in pair.files]
    ]
    cells = [" / ".join(map(figure, column)) for column in [*columns, pair.divergences]]
    shares = f"{best[0]['early'] / best[0]['reads_0']:.0%}, {best[0]['late'] / best[0]['reads_1']:.0%}"
    table.add(
        f"{label}{pair.name} / {PEER_FORMATS[pair.name]}",
        *cells[:3],
        shares,
        *[cell or "-" for cell in cells[3:]][: len(table.header) - 5],
    )
    print(*table.rows[-1], sep=" | ", file=sys.stderr)
    return {title: best[0][name] / best[1][name] for name, title in RATES.items()}


def header() -> list[str]:
    return [
        "Keyway / llama.cpp",
        *(f"{title} (tokens/s)" for title in RATES.values()),
        "Of a plain read",
        "Peak (MiB)",
        "File (MB)",
    ]


def divergence(bench: Bench, path: Path, texts: torch.Tensor, want: torch.Tensor) -> float:
    """The worse of a token at a time and of several, as they take different kernels."""
    sys.path.insert(0, str(bench.build / "tools/python"))
    keyway = importlib.import_module("keyway")
    model, means = keyway.load(path), []
    for step in 1, 4:
        ends = range(PROMPT // 2 + step, PROMPT + 1, step)
        with keyway.inference_mode():
            logits = [
                [
                    model(text[None, first:end].numpy(), first).numpy()[0]
                    for first, end in zip([0, *ends], ends, strict=False)
                ]
                for text in texts
            ]
        got, logs = (
            torch.stack([torch.stack([torch.from_numpy(row) for row in rows]) for rows in logits]),
            want[:, step - 1 :: step],
        )
        means.append(float((logs.exp() * (logs - got.log_softmax(-1))).sum(-1).mean()))
    return max(means)


def write_texts(folder: Path) -> torch.Tensor:
    """Stretches of Python's language reference. Returns those for the test, which the calibration does not have."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, model_max_length=sys.maxsize)
    ids = torch.tensor(tokenizer("\n".join(topics.values())).input_ids).unfold(0, PROMPT, PROMPT)
    save_file({"input_ids": ids[::12][:16].clone()}, folder / "calibration.safetensors")
    (folder / "test.txt").write_text(tokenizer.decode(ids[5::48][:5].flatten()))
    return torch.tensor(tokenizer((folder / "test.txt").read_text()).input_ids).unfold(0, PROMPT, PROMPT)


def measure(bench: Bench) -> Table:
    peer = Llama.of(bench)
    folder = zoo.export(bench, MODEL, bench.models / "smollm2_decoder", [f"--cache={CACHE}"])
    model, texts = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), write_texts(folder)
    with torch.no_grad():
        want = model(texts).logits[:, PROMPT // 2 :].log_softmax(-1)
    table, leads = Table([*header(), "KL divergence"]), {}
    for name, kind in PEER_FORMATS.items():
        if not bench.wants(name):
            continue
        theirs = peer.file(checkpoint(), folder, kind)
        limit = peer.divergence(theirs, folder / "test.txt") if name.startswith("int") else 0
        options = (
            [f"--calibrate={folder / 'calibration.safetensors'}", f"--max-error={0.9 * limit}"]
            if "limited" in name
            else []
        )
        pair = Pair(name, [quantized(bench, folder, name, *options), theirs])
        if limit:
            pair.divergences = [divergence(bench, pair.files[0], texts, want), limit]
            check(pair.divergences[0] < 2 * limit, f"{name} has a divergence of {pair.divergences[0]}")
        leads[name] = add_rows(bench, table, "", pair, model.config)
    table.plot = bar_chart("Times llama.cpp's speed", leads)
    return table
