"""What an archive holds about text: the tokenizer, the parts of the chat template, and how to pool an embedding."""

import json
import sys
from pathlib import Path
from typing import Any

import transformers

from . import CannotExport

SYSTEM, FIRST, REPLY, SECOND = (f"keyway{name}here" for name in ("system", "first", "reply", "second"))
POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}


def source_file(name: str, path: str) -> Path | None:
    found = transformers.utils.cached_file(
        name, path, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
    )
    return Path(found) if found else None


def source_json(name: str, path: str) -> Any:
    found = source_file(name, path)
    return json.loads(found.read_text(encoding="utf-8-sig")) if found else None


def load_tokenizer(name: str) -> Any:
    """None if the model has none. Asked for one all the same, transformers would make an empty one."""
    if not any(
        source_file(name, path) for path in ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")
    ):
        return None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
    except Exception as error:
        print(f"note: the tokenizer is left out, as it has no tokenizer.json: {error}", file=sys.stderr)
        return None
    return tokenizer


def tokenizer_text(tokenizer: Any) -> str:
    """Merges in their older form, "left right", are quicker to read."""
    file = json.loads(tokenizer.backend_tokenizer.to_str())
    merges = file["model"].get("merges", [])
    if merges and not any(" " in left + right or left.startswith("#version") for left, right in merges):
        file["model"]["merges"] = [" ".join(pair) for pair in merges]
    return json.dumps(file, ensure_ascii=False, separators=(",", ":"))


def render(tokenizer: Any, *turns: str, system: bool = False) -> str:
    roles = ["system"] * system + ["user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))


def chat_parts(tokenizer: Any) -> dict[str, Any]:
    """The template's own text around each message."""
    before_first, before_reply = render(tokenizer, FIRST).split(FIRST)
    parts: dict[str, Any] = {"before_first": before_first, "before_reply": before_reply}
    parts["after_reply"] = render(tokenizer, FIRST, REPLY, SECOND).split(REPLY)[1].split(SECOND)[0]
    parts["trims"] = render(tokenizer, f" {FIRST} ") == render(tokenizer, FIRST)
    try:
        parts["before_system"], parts["after_system"] = (
            render(tokenizer, SYSTEM, FIRST, system=True).split(FIRST)[0].split(SYSTEM)
        )
    except Exception:  # A template that has no place for one raises what it likes.
        print("note: the chat template takes no system message", file=sys.stderr)
    return parts


def pooling_settings(name: str) -> dict[str, Any]:
    """What sentence-transformers does after the model, if it is one of theirs."""
    settings: dict[str, Any] = {}
    for module in source_json(name, "modules.json") or []:
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            config = source_json(name, f"{module['path']}/config.json")
            chosen = [
                key.removeprefix("pooling_mode_")
                for key, on in config.items()
                if key.startswith("pooling_mode_") and on
            ]
            settings["pooling"] = config.get("pooling_mode") or "+".join(POOLINGS.get(mode, mode) for mode in chosen)
        elif kind == "Normalize":
            settings["normalizes"] = True
        elif kind != "Transformer":
            raise CannotExport(f"the model has a {kind} module of sentence-transformers, which Keyway does not export")
    if settings and (longest := (source_json(name, "sentence_bert_config.json") or {}).get("max_seq_length")):
        settings["longest"] = longest
    return settings


def extra_files(name: str, model: Any, settings: dict[str, Any]) -> dict[str, str]:
    files = {}
    if "context" in settings:
        files["generation_config.json"] = model.generation_config.to_json_string()
    if ("context" in settings or model.main_input_name == "input_ids") and (tokenizer := load_tokenizer(name)):
        files["tokenizer.json"] = tokenizer_text(tokenizer)
        longest = {"longest": tokenizer.model_max_length} if tokenizer.model_max_length < 2**31 else {}
        settings = {"padding": tokenizer.pad_token_id or 0} | longest | settings
        if "context" in settings and tokenizer.chat_template:
            try:
                settings["chat"] = chat_parts(tokenizer)
            except Exception as error:
                print(
                    f"note: the chat template is left out, as it does more than put text around messages: {error}",
                    file=sys.stderr,
                )
    return files | {"keyway.json": json.dumps(settings)}
