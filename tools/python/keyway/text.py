"""Tokenizers, generating text, and embedding it."""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _C
from ._models import Path, _as_tensors
from ._tensor import Tensor

__all__ = ["Generated", "TextModel", "Tokenizer"]

_FINISHES = ("end_token", "stop_string", "max_tokens", "full_context")


class Tokenizer:
    """A tokenizer.json, its folder, or a .pt2 file that holds one."""

    def __init__(self, path: Path) -> None:
        self._tokenizer = _C.load_tokenizer(os.fspath(path))

    def encode(
        self, text: str | bytes, *, add_special_tokens: bool = True, read_special_tokens: bool = False
    ) -> list[int]:
        """With `read_special_tokens`, one that the text spells out becomes that token, as in `tokenizers`."""
        if not isinstance(text, str | bytes):
            raise TypeError(f"encode takes a str or bytes, not a {type(text).__name__}")
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return list(_C.encode_text(self._tokenizer, data, add_special_tokens | read_special_tokens << 1))

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        return str(_C.decode_ids(self._tokenizer, list(ids), skip_special_tokens))


class Generated(NamedTuple):
    text: str
    tokens: list[int]
    finish: str  # "end_token", "stop_string", "max_tokens" or "full_context"


class TextModel:
    """A model from `keyway-export`, with its tokenizer and settings. Calls take turns."""

    def __init__(self, path: Path, device: Any = None, *, tokenizer: Path | None = None, threads: int = 0) -> None:
        self._model, self._session = _C.load_text_model(os.fspath(path), tokenizer and os.fspath(tokenizer), device)
        self._turn = threading.RLock()
        _C.set_session_threads(self._session, threads)

    def generate(
        self,
        prompt: str | Mapping[str, Any],
        *,
        chat: bool = False,
        system: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        on_text: Callable[[str], object] | None = None,
    ) -> Generated:
        """Continues a text; or with `chat`, answers a message after those before.

        A dict has "input_ids", or what an encoder takes. A setting that is None stays the model's own.
        `on_text` gets the new text as it comes."""
        text, inputs = (prompt, {}) if isinstance(prompt, str) else (None, prompt)
        whole = [None if n is None else operator.index(n) for n in (max_tokens, top_k, seed)]
        real = [None if x is None else float(x) for x in (temperature, top_p, repetition_penalty)]
        if max_tokens == 0:
            raise ValueError("max_tokens must be 1 or more, or None")
        settings = [whole[0], real[0], whole[1], real[1], real[2], whole[2], bool(chat), system]
        stops = [stop] if isinstance(stop, str) else list(stop)
        with self._turn:
            made = _C.generate(self._model, text, settings, stops, list(inputs), _as_tensors(inputs.values()), on_text)
        return Generated(made[0], list(made[1]), _FINISHES[made[2]])

    def embed(self, texts: Iterable[str]) -> Tensor:
        """A row for each text."""
        if isinstance(texts, str):
            raise TypeError("embed takes a list of texts")
        with self._turn:
            vectors: Tensor = _C.embed(self._model, list(texts))
        return vectors

    def reset(self) -> None:
        """Starts a new conversation."""
        with self._turn:
            _C.reset_text_model(self._model)

    def cancel(self) -> None:
        """From any thread: the call under way, or else the next, raises RuntimeError."""
        _C.cancel_session(self._session)
