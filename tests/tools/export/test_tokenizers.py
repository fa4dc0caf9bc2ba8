"""Keyway's tokenizer beside the `tokenizers` library: on published files, and on small ones with every kind of step."""

import json

import huggingface_hub
import pytest
import tokenizers
from keyway.text import Tokenizer
from texts import seeded_texts
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

TEXTS = seeded_texts(10_000)
PUBLISHED = (
    "openai-community/gpt2 HuggingFaceTB/SmolLM2-135M-Instruct google-bert/bert-base-uncased google-t5/t5-small "
    "FacebookAI/xlm-roberta-base"
)
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LLAMA_3_WORD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
LLAMA_3_WORD += r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def published(name):
    try:
        return huggingface_hub.hf_hub_download(name, "tokenizer.json")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


def expect_the_same(path, texts):
    theirs, ours = tokenizers.Tokenizer.from_file(str(path)), Tokenizer(path)
    for text, encoding in zip(texts, theirs.encode_batch(texts), strict=True):
        ids = encoding.ids
        assert ours.encode(text, read_special_tokens=True) == ids, ascii(text)
        assert ours.decode(ids) == theirs.decode(ids)
        assert ours.decode(ids[::2], skip_special_tokens=False) == theirs.decode(ids[::2], False)


@pytest.mark.parametrize("name", PUBLISHED.split())
def test_a_published_tokenizer(name):
    expect_the_same(published(name), TEXTS)


@pytest.mark.parametrize("name", PUBLISHED.split())
def test_a_users_text_is_never_a_special_token(name):
    ours, file = Tokenizer(published(name)), json.loads(open(published(name), encoding="utf-8").read())  # noqa: SIM115
    special = {
        row["id"]: row["content"]
        for row in file["added_tokens"]
        if row["special"] and "unk" not in row["content"].lower()
    }
    assert not special.keys() & {
        n for text in special.values() for n in ours.encode(f"a {text} {text}", add_special_tokens=False)
    }


def splitting(behavior, invert=False):
    return {"pre_tokenizer": pre_tokenizers.Split(Regex(r"\s|\p{P}"), behavior, invert)}


FALLBACK = decoders.Sequence(
    [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
KINDS = {
    "llama 2": {
        "normalizer": normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        "decoder": FALLBACK,
        "post_processor": processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)]),
        "file": {"byte_fallback": True, "fuse_unk": True},
    },
    "mistral": {
        "pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
        "decoder": FALLBACK,
        "file": {"byte_fallback": True},
    },
    "llama 3": {
        "normalizer": normalizers.NFC(),
        "pre_tokenizer": pre_tokenizers.Sequence(
            [pre_tokenizers.Split(Regex(LLAMA_3_WORD), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
        ),
        "decoder": decoders.ByteLevel(),
        "file": {"ignore_merges": True},
    },
    "roberta": {
        "pre_tokenizer": pre_tokenizers.ByteLevel(True),
        "post_processor": processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
    },
    "suffix": {
        "pre_tokenizer": pre_tokenizers.Whitespace(),
        "decoder": decoders.BPEDecoder("</w>"),
        "trainer": {"end_of_word_suffix": "</w>"},
    },
    "prefix": {
        "pre_tokenizer": pre_tokenizers.BertPreTokenizer(),
        "decoder": decoders.WordPiece(),
        "trainer": {"continuing_subword_prefix": "##"},
    },
    "albert": {
        "normalizer": normalizers.Sequence(
            [
                normalizers.Nmt(),
                normalizers.NFKD(),
                normalizers.StripAccents(),
                normalizers.Lowercase(),
                normalizers.Strip(),
            ]
        ),
        "pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="never"),
        "decoder": decoders.Metaspace(prepend_scheme="never"),
        "is_unigram": True,
    },
    "unigram with bytes": {
        "normalizer": normalizers.NFKC(),
        "pre_tokenizer": pre_tokenizers.Metaspace(),
        "is_unigram": True,
        "file": {"byte_fallback": True},
    },
    "digits": {
        "pre_tokenizer": pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(), pre_tokenizers.Punctuation(), pre_tokenizers.CharDelimiterSplit(" ")]
        ),
        "file": {"fuse_unk": True},
    },
    **{behavior: splitting(behavior) for behavior in BEHAVIORS},
    **{f"{behavior}, inverted": splitting(behavior, True) for behavior in BEHAVIORS},
}


def trained(kind, path):
    is_unigram = kind.get("is_unigram")
    tokenizer = tokenizers.Tokenizer(models.Unigram() if is_unigram else models.BPE(unk_token="<unk>"))
    for part in {"normalizer", "pre_tokenizer", "post_processor", "decoder"} & kind.keys():
        setattr(tokenizer, part, kind[part])
    settings = {
        "vocab_size": 2500,
        "special_tokens": SPECIAL + BYTES,
        "show_progress": False,
        **kind.get("trainer", {}),
    }
    tokenizer.train_from_iterator(
        TEXTS[:60],
        trainers.UnigramTrainer(unk_token="<unk>", **settings) if is_unigram else trainers.BpeTrainer(**settings),
    )
    tokenizer.add_tokens(
        [
            AddedToken("the", single_word=True),
            AddedToken("<mask>", lstrip=True, rstrip=True),
            AddedToken("3.14", normalized=False),
        ]
    )
    file = json.loads(tokenizer.to_str())
    file["added_tokens"] = [row for row in file["added_tokens"] if row["content"] not in BYTES]
    file["model"] |= kind.get("file", {})
    path.write_text(json.dumps(file))
    return file


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_step(name, tmp_path):
    trained(KINDS[name], tmp_path / "tokenizer.json")
    expect_the_same(tmp_path / "tokenizer.json", TEXTS[:1000])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalizer": {"type": "Mystery"}}, 'lacks the normalizer "Mystery"'),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, 'lacks the pre-tokenizer "UnicodeScripts"'),
        ({"decoder": {"type": "CTC"}}, 'lacks the decoder "CTC"'),
        ({"model": {"type": "WordLevel"}}, 'lacks the model "WordLevel"'),
        ({"model": {"type": "BPE", "dropout": 0.1}}, "dropout"),
    ],
)
def test_what_keyway_lacks_is_refused_by_name(change, message, tmp_path):
    file = trained(KINDS["isolated"], tmp_path / "tokenizer.json")
    (tmp_path / "tokenizer.json").write_text(json.dumps(file | change))
    with pytest.raises(NotImplementedError, match=message):
        Tokenizer(tmp_path)
