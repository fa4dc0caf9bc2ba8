"""What the manual names must exist. Each check yields its complaints."""

import re
import subprocess

from pages import ROOT, all_pages, blocks_of, name_of, prose_of

SOURCE_FOLDERS = ("core", "loader", "plugin-api", "plugins", "tests", "tools", ".ci")
PUBLIC_NAME = re.compile(r"\b(?:kw|KW)_\w+")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{name_of(page)}: the link to {link} is broken"


def missing_paths(page):
    folders = "|".join(map(re.escape, SOURCE_FOLDERS))
    code = re.findall(r"`([^`]+)`", prose_of(page))
    code += [block.text for block in blocks_of(page) if block.marks.keys() & {"run", "needs"}]
    for path in re.findall(rf"(?<![\w/])(?:{folders})/[\w/.*-]*", " ".join(code)):
        if not any(ROOT.glob(path)):
            yield f"{name_of(page)}: there is no {path}"


def public_names(prefix):
    """Those of the installed headers, with macros expanded, and without comments, which may be as stale as a page."""
    source = "".join(f"#include <keyway/{header.name}>\n" for header in prefix.glob("include/keyway/*.h"))
    code = subprocess.check_output(["cc", "-E", "-dD", "-I", prefix / "include", "-"], input=source, text=True)
    return set(PUBLIC_NAME.findall(code))


def unknown_names(page, known):
    for name in sorted(set(PUBLIC_NAME.findall(page.read_text())) - known):
        yield f"{name_of(page)}: no public header has {name}"


def pages_cited_by_code():
    for folder in SOURCE_FOLDERS:
        for source in (ROOT / folder).rglob("*"):
            if source.suffix not in (".c", ".h", ".py"):
                continue
            for page in re.findall(r"docs/[\w-]+\.md", source.read_text()):
                if not (ROOT / page).exists():
                    yield f"{name_of(source)}: there is no {page}"


def examples_left_out():
    """A program is run by the page that shows it."""
    shown = " ".join(block.text for page in all_pages() for block in blocks_of(page) if "run" not in block.marks)
    for example in (ROOT / "tools/examples").iterdir():
        if example.name != "meson.build" and example.name not in shown:
            yield f"no block of the manual runs {name_of(example)}"


def faults_of_man_page(prefix):
    """It must typeset cleanly, and have each line of each command's help."""
    typeset = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / "share/man/man1/keyway.1"]
    page = subprocess.run(typeset, capture_output=True, text=True)
    yield from page.stderr.splitlines()
    words = " ".join(page.stdout.split())
    program = prefix / "bin/keyway"
    for command in re.findall(r"^  (\w\S*)", subprocess.check_output([program, "--help"], text=True), re.MULTILINE):
        for line in subprocess.check_output([program, command, "--help"], text=True).splitlines():
            if " ".join(re.sub(r"^Usage:|^Options:|`", "", line).split()) not in words:
                yield f"the man page lacks this of `keyway {command}`: {line}"
