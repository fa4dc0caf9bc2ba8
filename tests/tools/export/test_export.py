"""keyway-export and the decoding example, on tiny models. Needs PyTorch, transformers and a build in build/."""

import subprocess
from pathlib import Path

import keyway_export
import pytest
import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[3]
TOOLS = ROOT / "build" / "tools"

CACHE = 16
# Large weights make the next token depend on the whole text, so that a wrong cache shows.
TINY = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.5}
NO_END = {"bos_token_id": None, "eos_token_id": None}
CONFIGS = {
    "gpt2": transformers.GPT2Config(**TINY, **NO_END),
    "llama": transformers.LlamaConfig(**TINY, **NO_END, num_key_value_heads=2, intermediate_size=32),
}


def random_model(kind):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]).eval()


def export(model, folder, *options):
    model.save_pretrained(folder / "source")
    keyway_export.main([str(folder / "source"), str(folder), f"--keyway={TOOLS / 'keyway'}", *options])
    return folder


def run(*command):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True)


def in_keyway(folder, count, prompt):
    done = run(TOOLS / "examples/generate", folder / "model.pt2", count, *prompt)
    assert done.returncode == 0, done.stderr
    return [int(line.split()[0]) for line in done.stdout.splitlines()]


def in_transformers(model, count, prompt):
    ids = torch.tensor([prompt])
    text = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return text[0, len(prompt) :].tolist()


def expect_the_sample_to_run(folder):
    files = ["--input", folder / "inputs.safetensors", "--output", folder / "got.safetensors"]
    assert run(TOOLS / "keyway", "run", folder / "model.pt2", *files).stderr == ""
    got, want = (load_file(folder / f"{name}.safetensors") for name in ("got", "expected"))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module", params=CONFIGS)
def decoder(request, tmp_path_factory):
    model = random_model(request.param)
    return model, export(model, tmp_path_factory.mktemp(request.param), f"--cache={CACHE}")


@pytest.mark.parametrize("prompt", [[7], [3, 1], [3, 1, 4, 1, 5, 9], list(range(CACHE - 1))], ids=len)
def test_decoding_fills_the_cache_with_the_tokens_of_generate(decoder, prompt):
    model, folder = decoder
    count = CACHE - len(prompt)
    assert in_keyway(folder, count, prompt) == in_transformers(model, count, prompt)


def test_a_decoders_sample_gives_the_expected_logits(decoder):
    expect_the_sample_to_run(decoder[1])


@pytest.mark.parametrize(
    ("words", "message"),
    [([CACHE, 1, 2], "2 tokens and 16 more do not fit a cache of 16"), ([1, "the"], '"the" is not'), ([1, 50], "50")],
)
def test_bad_requests_are_refused(decoder, words, message):
    done = run(TOOLS / "examples/generate", decoder[1] / "model.pt2", *words)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_decoding_stops_at_an_end_token(tmp_path):
    model = random_model("gpt2")
    endless = in_transformers(model, 8, [3, 1])
    model.generation_config.eos_token_id = endless[3]
    want = endless[: endless.index(endless[3]) + 1]
    assert in_keyway(export(model, tmp_path, f"--cache={CACHE}"), 8, [3, 1]) == want


def test_a_text_long_enough_to_be_compiled_has_the_tokens_of_generate(tmp_path):
    model = random_model("gpt2")
    assert in_keyway(export(model, tmp_path, "--cache=256"), 250, [3, 1]) == in_transformers(model, 250, [3, 1])


def test_a_whole_model_runs_but_does_not_decode(tmp_path):
    folder = export(random_model("gpt2"), tmp_path, "--tokens=5")
    expect_the_sample_to_run(folder)
    assert "with --cache" in run(TOOLS / "examples/generate", folder / "model.pt2", 1, 1).stderr


def test_a_cache_longer_than_the_model_allows_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="limit of 1024"):
        export(random_model("gpt2"), tmp_path, "--cache=1025")
