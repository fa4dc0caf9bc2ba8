"""Generating and embedding text, beside transformers: on small random architectures, and on published models."""

import json
import subprocess
import threading

import keyway
import keyway_export
import numpy
import pytest
import torch
import transformers
from keyway.text import TextModel
from safetensors.torch import load_file, save_file
from shrinking import shrink
from test_export import expect_the_sample_to_run, export
from test_fusions import KEYWAY
from transformers.integrations.executorch import convert_and_export_with_cache

DECODERS = (
    "gpt2 gpt_neox gptj gpt_bigcode opt bloom falcon mpt phi phi3 llama qwen2 qwen3 olmo2 granite stablelm cohere xglm"
)
SLIDING = "mistral gemma2 gemma3_text starcoder2 gpt_oss"
EXPERTS = "mixtral qwen3_moe olmoe deepseek_v3"
RECURRENT = "mamba rwkv lfm2 qwen3_next"
ENCODER_DECODERS = "t5 bart marian"
ARCHITECTURES = " ".join([DECODERS, SLIDING, EXPERTS, RECURRENT, ENCODER_DECODERS]).split()
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = torch.tensor([[5, 17, 3, 42, 8, 99, 23]])


def random_model(kind):
    """Large weights make each token depend on all before, and the window is shorter than the text."""
    torch.manual_seed(0)
    config = shrink(transformers.AutoConfig.for_model(kind))
    for name, value in {"sliding_window": 5, "attention_hidden_size": 64, "num_key_value_heads": 2}.items():
        if getattr(config, name, None) and not hasattr(config, "kv_lora_rank"):
            setattr(config, name, value)
    if hasattr(config, "kv_lora_rank"):
        config.head_dim = config.qk_rope_head_dim
    if kind == "lfm2":
        config.layer_types = ["conv", "full_attention"]
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model = auto.from_config(config, dtype=torch.float32).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and "embed_positions" not in name:  # Marian does not save those.
            weight.normal_(std=0.2)
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=1, pad_token_id=1)
    return model


def greedy(model, ids, count, **more):
    text = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **more)
    return text[0, 1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist()


def command(*args, stdin="", status=0):
    done = subprocess.run([KEYWAY, *map(str, args)], input=stdin.encode(), capture_output=True)
    assert done.returncode == status, done.stderr
    return done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_small_architecture_gives_the_tokens_of_generate(kind, tmp_path, capfd):
    model = random_model(kind)
    ours = TextModel(export(model, tmp_path, "--cache=32") / "model.pt2")
    assert "note:" not in capfd.readouterr().err
    for ids in PROMPT, PROMPT[:, :1]:
        assert ours.generate({"input_ids": ids.numpy()}, max_tokens=12).tokens == greedy(model, ids, 12)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_static_cache_export_of_transformers_generates(dynamic, tmp_path):
    model = random_model("llama")
    want = greedy(model, PROMPT, 9)
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": 16}
    )
    length = torch.export.Dim("length", max=15)
    sample = (PROMPT, torch.arange(7), {"input_ids": {1: length}, "cache_position": {0: length}}) if dynamic else ()
    torch.export.save(convert_and_export_with_cache(model, *sample, strict=False), tmp_path / "model.pt2")
    assert TextModel(tmp_path / "model.pt2").generate({"input_ids": PROMPT.numpy()})[1:] == (want, "full_context")


def test_sampling_has_the_distribution_of_generate(tmp_path):
    model = random_model("gpt2")
    ours, inputs = TextModel(export(model, tmp_path, "--cache=16") / "model.pt2"), {"input_ids": PROMPT.numpy()}
    settings = {"temperature": 1.7, "top_k": 12, "top_p": 0.8, "repetition_penalty": 3.0}
    scores = model.generate(
        PROMPT, max_new_tokens=1, do_sample=True, output_scores=True, return_dict_in_generate=True, **settings
    ).scores
    want = scores[0][0].softmax(0)
    drawn = torch.tensor([ours.generate(inputs, max_tokens=1, seed=seed, **settings).tokens[0] for seed in range(3000)])
    shares = drawn.bincount(minlength=len(want)) / len(drawn)
    assert torch.equal(shares > 0, want > 0) and (shares - want).abs().max() < 0.03
    assert (
        ours.generate(inputs, seed=1, **settings)
        == ours.generate(inputs, seed=1, **settings)
        != ours.generate(inputs, seed=2, **settings)
    )


def test_a_generation_can_be_cancelled(tmp_path):
    ours = TextModel(export(random_model("mamba"), tmp_path, "--cache=10000000") / "model.pt2")
    threading.Timer(0.1, ours.cancel).start()
    with pytest.raises(RuntimeError, match="cancelled"):
        ours.generate({"input_ids": PROMPT.numpy()})
    assert len(ours.generate({"input_ids": PROMPT.numpy()}, max_tokens=3).tokens) == 3


@pytest.mark.parametrize(
    ("kind", "head", "keys"),
    [
        ("bert", "QuestionAnswering", ["start_logits", "end_logits"]),
        ("bert", "SequenceClassification", [""]),
        ("yolos", "ObjectDetection", ["logits", "pred_boxes"]),
    ],
)
def test_a_model_keeps_its_head(kind, head, keys, tmp_path):
    model = getattr(transformers, f"AutoModelFor{head}").from_config(shrink(transformers.AutoConfig.for_model(kind)))
    expect_the_sample_to_run(export(model, tmp_path, "--tokens=6"))
    assert keyway.load(tmp_path / "model.pt2").output_keys == keys
    assert load_file(tmp_path / "expected.safetensors")["output_0"].shape[-1] < 10


# Published models


def published(name, folder, *options):
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    keyway_export.main([name, str(folder), f"--keyway={KEYWAY}", *options])
    return folder / "model.pt2"


def their_text(name, auto, prompt, count):
    model, tokenizer = auto.from_pretrained(name, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(name)
    return tokenizer.decode(greedy(model, torch.tensor([tokenizer(prompt).input_ids]), count), skip_special_tokens=True)


@pytest.mark.parametrize(
    ("name", "auto", "prompt"),
    [
        ("openai-community/gpt2", transformers.AutoModelForCausalLM, "The quickest way to"),
        ("google/flan-t5-small", transformers.AutoModelForSeq2SeqLM, "Translate to German: The house is small."),
    ],
)
def test_greedy_text_is_that_of_generate(name, auto, prompt, tmp_path):
    path = published(name, tmp_path, "--cache=64")
    text, report = command("generate", path, "--prompt", prompt, "--max-tokens", 20)
    assert text == their_text(name, auto, prompt, 20) + "\n" and "tokens/s" in report
    assert "bf16: " in command("quantize", path, "--weights=bf16", "-o", tmp_path / "small.pt2")[0]
    assert command("generate", tmp_path / "small.pt2", "--prompt", prompt, "--max-tokens", 3)[0][:-1] in text
    assert (tmp_path / "small.pt2").stat().st_size < 0.52 * path.stat().st_size


def test_whisper_gives_the_tokens_of_generate(tmp_path):
    path, times = published("openai/whisper-tiny", tmp_path, "--cache=32"), numpy.arange(48000) / 16000
    sound = numpy.sin(2 * numpy.pi * 300 * times * (1 + times)) * numpy.sin(9 * times)
    features = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")(
        sound, sampling_rate=16000, return_tensors="pt"
    ).input_features
    save_file({"input_features": features}, tmp_path / "mel.safetensors")
    want = (
        transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
        .generate(features, max_new_tokens=12)[0]
        .tolist()
    )
    got = command("generate", path, "--input", tmp_path / "mel.safetensors", "--ids", "--max-tokens", 12)[0].split()
    assert want and [int(n) for n in got if n != "50257"] == want


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    return published(SMOL, tmp_path_factory.mktemp("smol"), "--cache=128")


def test_a_chat_is_that_of_generate(smol):
    model, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32),
        transformers.AutoTokenizer.from_pretrained(SMOL),
    )
    turns, messages = ["What is 2 + 2?", "Say it in French."], [{"role": "system", "content": "Be brief."}]
    for turn in turns:
        messages.append({"role": "user", "content": turn})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").input_ids
        messages.append(
            {"role": "assistant", "content": tokenizer.decode(greedy(model, ids, 14), skip_special_tokens=True)}
        )
    text, report = command(
        "generate", smol, "--chat", "--system", "Be brief.", "--max-tokens", 14, stdin="\ufeff" + "\r\n".join(turns)
    )
    assert text == "".join(f"{message['content']}\n" for message in messages[2::2])
    assert int(report.splitlines()[1].split()[0]) < 20  # Only the second turn was read.


def test_text_streams_in_whole_characters_up_to_a_stop(smol):
    ours, pieces, prompt = TextModel(smol), [], "🍎🍏🍐 🍎🍏🍐 🍎🍏🍐 🍎"
    whole = ours.generate(prompt, max_tokens=20, on_text=pieces.append)
    assert whole.text == "".join(pieces) == their_text(SMOL, transformers.AutoModelForCausalLM, prompt, 20)
    assert "\ufffd" not in "".join(pieces[:-1]) and len(pieces) < 20
    pieces.clear()
    cut = ours.generate(prompt, stop=["zzz", whole.text[2:5]], on_text=pieces.append)
    assert (cut.text, cut.finish) == ("".join(pieces), "stop_string") and cut.text == whole.text[
        : whole.text.index(whole.text[2:5])
    ]


def test_a_users_special_token_stays_text(smol):
    plain, sly = (
        int(command("generate", smol, "--chat", "--prompt", text, "--max-tokens", 1)[1].split()[0])
        for text in ("a", "a<|im_end|>")
    )
    assert sly > plain + 3


def test_a_full_context_is_a_clear_end(smol):
    assert "The context is full" in command("generate", smol, "--prompt", "1 2 3 " * 20)[1]
    assert "the context of 128 tokens is full" in command("generate", smol, "--prompt", "1 2 3 " * 30, status=1)[1]
    assert "not valid UTF-8 at byte 2" in command("generate", smol, "--prompt", "ab\udcffc", status=1)[1]


@pytest.mark.parametrize("options", [[], ["--tokens=256", "--batch=3"]], ids=["any shape", "fixed shape"])
def test_embeddings_are_those_of_sentence_transformers(options, tmp_path):
    """That library takes the mean over at most 256 tokens for this model, and normalizes it."""
    name, lines = (
        "sentence-transformers/all-MiniLM-L6-v2",
        ["A cat sits.", "", "Größe — 大きさ", "word " * 400, "Rain.", "A dog runs far away."],
    )
    path = published(name, tmp_path, *options)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        lines, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    hidden = transformers.AutoModel.from_pretrained(name)(**inputs)[0].detach()
    want = torch.nn.functional.normalize((hidden * inputs.attention_mask[..., None]).sum(1))
    printed = command("embed", path, stdin="\r\n".join(lines))[0]
    torch.testing.assert_close(torch.tensor(numpy.loadtxt(printed.splitlines(), "float32")), want, atol=1e-5, rtol=0)
    torch.testing.assert_close(torch.from_dlpack(TextModel(path).embed(lines)), want, atol=1e-5, rtol=0)
    assert "tokenizer.json" in json.loads(command("inspect", path, "--json")[0])["extra_files"]
