"""The manual's pages, and their fenced blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)

# Marks for every block of a page. The first two hold the project's own checks and benchmarks.
PAGE_MARKS = {"contributing.md": {"run": "no"}, "performance.md": {"run": "no"}, "cuda.md": {"needs": "cuda"}}


@dataclass
class Block:
    place: str
    language: str
    marks: dict
    text: str
    output: str | None = None  # What the `output` block after it says that it prints.


def all_pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("tools/**/*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return FENCED.sub("", page.read_text())


def blocks_of(page):
    text = page.read_text()
    blocks = []
    for fence in FENCED.finditer(text):
        language, *words = fence[1].split() or [""]
        if language == "output":
            blocks[-1].output = fence[2]
            continue
        line = text.count("\n", 0, fence.start()) + 1
        marks = PAGE_MARKS.get(page.name, {}) | dict(word.split("=") for word in words)
        blocks.append(Block(f"{name_of(page)}:{line}", language, marks, fence[2]))
    return blocks
