"""Seeded texts that are hard on a tokenizer: many scripts, combining marks, emoji and odd spaces."""

import random
import unicodedata
from pydoc_data.topics import topics

SCRIPTS = [
    (0x21, 0x7E), (0xA1, 0x24F), (0x250, 0x36F), (0x370, 0x52F), (0x531, 0x5F4), (0x600, 0x6FF),
    (0x900, 0xDFF), (0xE01, 0xFDA), (0x1000, 0x137C), (0x1780, 0x18AA), (0x1E00, 0x1FFE), (0x2010, 0x2BFF),
    (0x2E00, 0x33FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3), (0xF900, 0xFFEE), (0x1D400, 0x1D7FF), (0x1F000, 0x1FAFF),
    (0x20000, 0x2A6DF),
]  # fmt: skip
SPACES = [" "] * 20 + [
    "",
    "  ",
    "\t",
    "\n",
    "\r\n",
    " \n ",
    *"\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff",
]
ODDITIES = [
    *(
        "don't",
        "I'LL",
        "we've",
        " ' ",
        "3.14159",
        "1,000,000",
        "İstanbul",
        "ΟΔΟΣ",
        "Straße",
        "e\u0301\u0323",
        "ﬁ",
        "½",
        "▁",
        "##",
        "\0",
    ),
    *("👩‍👩‍👧‍👦", "🇳🇴🇸🇪", "👍🏽", "❤️", "1️⃣", "\ufffd", "\ue000", "a" * 120, "https://example.com/a?b=c", "क्षि", "각"),
    *("<s>", "</s>", "<unk>", "<mask>", "[SEP]", "[UNK]", "<|endoftext|>", "<|im_start|>", "<extra_id_1>", "<0x41>"),
]


def seeded_texts(count: int) -> list[str]:
    draw, english = random.Random(0), " ".join(topics.values()).split()
    scripts = [
        [c for c in map(chr, range(first, last + 1)) if unicodedata.category(c) != "Cn"] for first, last in SCRIPTS
    ]

    def word(script: list[str]) -> str:
        kind = draw.random()
        if kind < 0.5:
            return str(draw.choice(english if kind < 0.4 else ODDITIES))
        return "".join(draw.choices(script if kind < 0.9 else draw.choice(scripts), k=draw.randint(1, 8)))

    def text(script: list[str]) -> str:
        return str(draw.choice(SPACES)) * draw.randint(0, 1) + "".join(
            word(script) + draw.choice(SPACES) for _ in range(draw.randint(0, 30))
        )

    return [text(draw.choice(scripts)) for _ in range(count)]
