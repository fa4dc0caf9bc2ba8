"""Exports a model that generates, as one step of decoding whose state is in buffers."""

import copy
import inspect
import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from . import CannotExport
from .operators import all_nodes
from .whole import Export, dynamic_shapes, sample_inputs

SHORTEST_CACHE = 8  # The sample that is traced must leave some of it free.
SAMPLE_TOKENS = 3
RECURRENT_STATES = ("conv_states", "recurrent_states")
CACHE_ARGUMENTS = ("past_key_values", "cache_params")


def bound_to_buffers(layer: Any, buffers: dict[str, Tensor], position: int) -> Any:
    """A copy of one layer of a cache, which keeps its state in buffers. Those of keys and values have a fixed length,
    and their first `position` places are filled. A sliding window is left to the mask."""

    def update(keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        count = keys.shape[2]
        buffers["keys"].narrow(2, position, count).copy_(keys)
        buffers["values"].narrow(2, position, count).copy_(values)
        layer.keys, layer.values = (buffers[name].narrow(2, 0, position + count) for name in ("keys", "values"))
        layer.get_seq_length = lambda: position + count
        return layer.keys, layer.values

    layer = copy.copy(layer)
    vars(layer).update(buffers)
    if hasattr(layer, "keys"):
        layer.update, layer.get_seq_length = update, lambda: position
        layer.get_mask_sizes = lambda count: (position + count, 0)
    return layer


class Step(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Takes the tokens that follow the first `position` of a text, and what an encoder has made of a source, if
    there is one. Returns the logits of the next token."""

    takes_many = True

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.accepted = inspect.signature(model.forward).parameters
        ends = model.generation_config.eos_token_id
        self.register_buffer("end_tokens", torch.tensor([] if ends is None else ends, dtype=torch.int64))

    def logits(self, ids: Tensor, memory: tuple[Tensor, ...], **more: Any) -> Tensor:
        given = (
            {"decoder_input_ids": ids, "encoder_outputs": BaseModelOutput(memory[0])} if memory else {"input_ids": ids}
        )
        last = {"logits_to_keep": 1} if "logits_to_keep" in self.accepted else {}
        return self.model(**given, **last, **more).logits[:, -1]


class Cached(Step):
    """Through the model's own cache. A recurrent layer gets a token at a time, as a first prompt takes another path."""

    def __init__(self, model: Any, length: int, memory: tuple[Tensor, ...]) -> None:
        super().__init__(model)
        self.argument = next(name for name in CACHE_ARGUMENTS if name in self.accepted)
        start = torch.zeros(1, 1, dtype=torch.int64)
        given = (
            {"decoder_input_ids": start, "encoder_outputs": BaseModelOutput(memory[0])}
            if memory
            else {"input_ids": start}
        )
        cache = model(**given, use_cache=True)[self.argument]
        self.cache = getattr(cache, "self_attention_cache", cache)
        self.names = [dict(self.add_buffers(i, layer, length)) for i, layer in enumerate(self.cache.layers)]

    def add_buffers(self, number: int, layer: Any, length: int) -> Iterator[tuple[str, str]]:
        for name in ("keys", "values", *RECURRENT_STATES):
            if (sample := getattr(layer, name, None)) is None:
                continue
            self.takes_many &= name not in RECURRENT_STATES
            sizes = sample.shape if name in RECURRENT_STATES else (1, sample.shape[1], length, sample.shape[3])
            self.register_buffer(f"{name}_{number}", sample.new_zeros(sizes))
            yield name, f"{name}_{number}"

    def forward(self, input_ids: Tensor, position: int, *memory: Tensor) -> Tensor:
        cache = copy.copy(self.cache)
        buffers = [{name: getattr(self, own) for name, own in names.items()} for names in self.names]
        cache.layers = [
            bound_to_buffers(layer, own, position) for layer, own in zip(cache.layers, buffers, strict=True)
        ]
        if memory:
            crossed = [DynamicLayer() for _ in memory[1::2]]
            for layer, keys, values in zip(crossed, memory[1::2], memory[2::2], strict=True):
                layer.keys, layer.values, layer.is_initialized = keys, values, True
            cache = EncoderDecoderCache(cache, Cache(layers=crossed))
        return self.logits(input_ids, memory, **{self.argument: cache}, use_cache=True)


class Recomputed(Step):
    """For a model whose cache is of no known kind: each step reads the whole text again."""

    def __init__(self, model: Any, length: int, memory: tuple[Tensor, ...]) -> None:
        super().__init__(model)
        self.register_buffer("text", torch.zeros(1, length, dtype=torch.int64))

    def forward(self, input_ids: Tensor, position: int, *memory: Tensor) -> Tensor:
        self.text.narrow(1, position, input_ids.shape[1]).copy_(input_ids)
        return self.logits(self.text.narrow(1, 0, position + input_ids.shape[1]), memory, use_cache=False)


class Listed(Step):
    """For a model whose state is a list of tensors, which it changes in place."""

    takes_many = False

    def __init__(self, model: Any, length: int, memory: tuple[Tensor, ...]) -> None:
        super().__init__(model)
        samples = model(torch.zeros(1, 1, dtype=torch.int64), use_cache=True)["state"]
        for i, sample in enumerate(samples):
            self.register_buffer(f"state_{i}", torch.zeros_like(sample))
        self.n_states = len(samples)

    def forward(self, input_ids: Tensor, position: int) -> Tensor:
        return self.logits(
            input_ids, (), state=[getattr(self, f"state_{i}") for i in range(self.n_states)], use_cache=True
        )


class Encoder(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Returns the encoder's result, and the keys and values that each layer of the decoder makes of it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, **source: Tensor) -> tuple[Tensor, ...]:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        start = torch.zeros(1, 1, dtype=torch.int64)
        hidden = self.model(
            **source, decoder_input_ids=start, past_key_values=cache, use_cache=True
        ).encoder_last_hidden_state
        return hidden, *(
            t.contiguous() for layer in cache.cross_attention_cache.layers for t in (layer.keys, layer.values)
        )


def without_unused(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """Each half of an encoder and decoder would hold the other's weights too."""
    for node in all_nodes(program):
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            node.graph.erase_node(node)
    program.graph.eliminate_dead_code()
    unused = {node.name: node for node in program.graph.nodes if node.op == "placeholder" and not node.users}
    for spec in list(program.graph_signature.input_specs):
        if spec.arg.name in unused and spec.kind == torch.export.graph_signature.InputKind.PARAMETER:
            program.graph.erase_node(unused[spec.arg.name])
            program.graph_signature.input_specs.remove(spec)
            del program.state_dict[spec.target]
    program.graph_module.recompile()
    return program


def start_tokens(settings: Any) -> list[Any]:
    """A list among them is a choice that the model makes."""
    forced = dict(getattr(settings, "forced_decoder_ids", None) or [])
    tokens = [settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id]
    while len(tokens) in forced:
        tokens.append(sorted(settings.lang_to_id.values()) if forced[len(tokens)] is None else forced[len(tokens)])
    later = (getattr(settings, name, None) for name in ("forced_bos_token_id", "no_timestamps_token_id"))
    return tokens + [token for token in later if token is not None and token not in tokens]


def traced(step: Step, ids: Tensor, memory: tuple[Tensor, ...], has_any_source: bool) -> torch.export.ExportedProgram:
    """The program is held to the model itself, on a text in several steps."""
    free, many = torch.export.Dim.DYNAMIC, step.takes_many
    given = ids[:, : SAMPLE_TOKENS if many else 1].clone(), 2, *memory  # 0 and 1 would be fixed.
    lengths = tuple({t.dim() - 2: torch.export.Dim.AUTO} if has_any_source else None for t in memory)
    program = torch.export.export(
        step, given, dynamic_shapes=({1: free} if many else None, free, *([lengths] if memory else []))
    )
    state = [buffer for name, buffer in step.named_buffers(recurse=False) if name != "end_tokens"]
    # Tracing takes a text to be longer than one token. The run below shows whether that matters.
    names = {"torch": torch, "math": math, "L": {"input_ids": ids[:, :1], "position": 0}}
    program._guards_code[:] = [guard for guard in program._guards_code if "memory" in guard or eval(guard, names)]
    run, ends = (
        program.module(check_guards=False),
        [1, 1 + SAMPLE_TOKENS, ids.shape[1]] if many else range(1, ids.shape[1] + 1),
    )
    for first, end in itertools.pairwise([0, *ends]):
        got = run(ids[:, first:end], first, *memory)
    want = step.logits(ids, memory, use_cache=False)
    for buffer in state:
        buffer.zero_()
    if not (got - want).abs().max() <= 1e-3 * want.abs().max():
        raise CannotExport("its steps do not give the logits of the whole text")
    return program


def export_decoder(model: Any, length: int) -> Export:
    if not model.can_generate():
        raise CannotExport(
            f"--cache needs a causal language model, or an encoder and decoder, and this is a {type(model).__name__}"
        )
    config = model.config.get_text_config(decoder=True)
    longest = (
        getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None) or length
    )
    if not SHORTEST_CACHE <= length <= (longest if longest > 0 else length):
        raise CannotExport(f"--cache {length} must be between {SHORTEST_CACHE} and the model's limit of {longest}")
    programs: dict[str, torch.export.ExportedProgram] = {}
    memory: tuple[Tensor, ...] = ()
    source: dict[str, Tensor] = {}
    settings: dict[str, Any] = {"context": length}
    if model.config.is_encoder_decoder:
        source = dict([next(iter(sample_inputs(model, 1, 7).items()))])
        memory, settings["start"] = Encoder(model)(**source), start_tokens(model.generation_config)
        programs["encoder"] = without_unused(
            torch.export.export(Encoder(model), (), source, dynamic_shapes=dynamic_shapes(source))
        )
    ids = torch.randint(config.vocab_size, (1, 2 * SAMPLE_TOKENS))
    kind = Listed if "state" in inspect.signature(model.forward).parameters else Cached
    has_any_source = any(t.dim() == 2 for t in source.values())
    try:
        step = kind(model, length, memory)
        program = traced(step, ids, memory, has_any_source)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        print(
            f"note: the model's cache cannot be exported ({cause}), so each step reads the whole text, slowly",
            file=sys.stderr,
        )
        step = Recomputed(model, length, memory)
        program = traced(step, ids, memory, has_any_source)
    programs["model"] = without_unused(program) if memory else program
    ids = ids[:, : SAMPLE_TOKENS if step.takes_many else 1].clone()
    inputs = dict(zip(program.graph_signature.user_inputs, (ids, torch.tensor(0), *memory), strict=True))
    return Export(programs, inputs, [step.logits(ids, memory, use_cache=False)], settings)
