"""Other decoders beside llama.cpp: gpt2, and larger ones with random weights."""

from pathlib import Path
from typing import Any

import torch
import transformers
import zoo
from harness import Bench
from llama import CACHE, Llama
from report import Table

from parts.decoding import MODEL, PEER_FORMATS, Pair, add_rows, header, quantized

SHARED = {
    "vocab_size": 49152,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
RANDOM: dict[str, dict[str, Any]] = {
    "qwen3": {
        "head_dim": 64,
        "hidden_size": 1024,
        "intermediate_size": 5120,
        "num_hidden_layers": 25,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
    },
    "starcoder2": {
        "hidden_size": 1536,
        "intermediate_size": 6144,
        "num_hidden_layers": 18,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
    },
    "granitemoe": {
        "hidden_size": 1024,
        "intermediate_size": 512,
        "num_hidden_layers": 12,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "num_local_experts": 32,
        "num_experts_per_tok": 8,
    },
}


def checkpoint_of(name: str, folder: Path) -> Path:
    """llama.cpp's converter needs a tokenizer, and cannot read gpt2's file as it was published."""
    if (folder / "model.safetensors").exists():
        return folder
    source = MODEL if name in RANDOM else f"openai-community/{name}"
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    if name in RANDOM:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **SHARED, **RANDOM[name])
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    else:
        transformers.AutoModelForCausalLM.from_pretrained(source).save_pretrained(folder)
    return folder


def share_read(config: Any) -> float:
    """Of a mixture's weights, a token reads only its own experts'."""
    if not hasattr(config, "num_local_experts"):
        return 1
    with torch.device("meta"):
        sizes = [(p.numel(), p.dim() == 3) for p in transformers.AutoModelForCausalLM.from_config(config).parameters()]
    chosen = config.num_experts_per_tok / config.num_local_experts
    return float(sum(n * (chosen if is_expert else 1) for n, is_expert in sizes) / sum(n for n, _ in sizes))


def measure(bench: Bench) -> Table:
    table = Table(header())
    for name in filter(bench.wants, ["gpt2", *RANDOM]):
        folder = bench.models / f"{name}_decoder"
        checkpoint = checkpoint_of(name, folder / "source")
        config = transformers.AutoConfig.from_pretrained(checkpoint)
        config.share_read = share_read(config)
        zoo.export(bench, str(checkpoint), folder, [f"--cache={min(CACHE, config.max_position_embeddings)}"])
        for weights in "int8", "int4":
            files = [quantized(bench, folder, weights), Llama.of(bench).file(checkpoint, folder, PEER_FORMATS[weights])]
            add_rows(bench, table, f"{name}, ", Pair(weights, files), config)
    return table
