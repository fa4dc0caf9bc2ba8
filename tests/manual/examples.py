"""Runs the blocks of a page, in order, as one shell script. docs/contributing.md has the marks that they may carry."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

from pages import ROOT, blocks_of

COMPILE = "cc -Wall -Werror {0} -o {0}.out $(pkg-config --cflags --libs keyway)\n{0}.out"

C_FRAME = """#include <keyway/keyway.h>
#include <stdio.h>
{definitions}
int main(void) {{
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
{statements}
    bool failed = !kw_ok(s);
    if (failed) puts(kw_error_message(s));
    kw_scope_close(s);
    return failed;
}}
"""


def facilities():
    """What this machine has of the things that a block may need."""

    def report(name):
        return json.loads(subprocess.check_output(["keyway", name, "--json"]))[name]

    found = {device["name"]: device["count"] > 0 for device in report("devices")}
    return {
        "cuda": found.get("cuda"),
        "opencl": found.get("opencl"),
        "mpi": shutil.which("mpirun") and any(plugin["name"] == "mpi" for plugin in report("plugins")),
        "torch": os.environ.get("KEYWAY_TORCH_PYTHON"),
    }


def whole_program(text):
    if "int main(" in text:
        return text
    definitions, statements = [], []
    for paragraph in re.split(r"\n\n(?=\S)", text):
        is_definition = paragraph.startswith(("#", "static ", "typedef "))
        (definitions if is_definition else statements).append(paragraph)
    return C_FRAME.format(definitions="\n".join(definitions), statements="\n".join(statements))


def split_console(text):
    """The commands, which follow `$ ` and continue after `> `, and the rest, which is what they print."""
    prompted = re.compile(r"^[$>] (.*\n)", re.MULTILINE)
    return "".join(prompted.findall(text)), prompted.sub("", text)


def matches(expected, printed):
    """`...` stands for any text. A number with a fraction stands for any number, as times and rounding vary."""
    number = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
    pattern = ""
    for i, part in enumerate(re.split(r"(\.\.\.\n?|-?\d+\.\d+)", expected.strip())):
        if i % 2 == 0:
            pattern += re.escape(part)
        else:
            pattern += ".*?" if part.startswith("...") else number
    return re.fullmatch(pattern, printed.strip(), re.DOTALL) is not None


def shell_code(block, source):
    """The commands that run a block. They may keep its text in the file `source`."""
    if "file" in block.marks:
        source.write_text(block.text)
        return f"cp {shlex.quote(str(source))} {shlex.quote(block.marks['file'])}"
    if block.language == "sh":
        return block.text
    if block.language == "console":
        commands, block.output = split_console(block.text)
        return f"set +e\n{commands}set -e"  # It may show a failure, and is judged by what it prints.
    python = os.environ["KEYWAY_TORCH_PYTHON"] if block.marks.get("needs") == "torch" else sys.executable
    runners = {"c": COMPILE, "python": shlex.quote(python) + " {}", "ini": "keyway keys --config {}"}
    source.write_text(whole_program(block.text) if block.language == "c" else block.text)
    return runners[block.language].format(shlex.quote(str(source)))


def script_step(block, stem):
    """It leaves what the block prints in STEM.log, and makes STEM.done once that has succeeded."""
    code = shell_code(block, stem.with_suffix("." + block.language))
    if block.marks.get("in") == "checkout":
        code = f"(\ncd {shlex.quote(str(ROOT))}\n{code}\n)"
    quoted = shlex.quote(str(stem))
    return f"{{\n{code}\n}} >{quoted}.log 2>&1\ntouch {quoted}.done\n"


def runnable_blocks(page, available):
    for block in blocks_of(page):
        if block.language not in ("c", "console", "ini", "python", "sh", "text"):
            raise ValueError(f"{block.place}: unknown language {block.language!r}; use `text` for what is not run")
        if block.language == "text" or block.marks.get("run") == "no":
            continue
        if "needs" in block.marks and not available[block.marks["needs"]]:
            print(f"skip  {block.place} needs {block.marks['needs']}")
        else:
            yield block


def run_page(page, available, examples, work):
    """Yields, for each block up to the first that fails, its complaints."""
    blocks = list(runnable_blocks(page, available))
    shutil.copytree(examples, work / "examples")
    stems = [work / f"block{i}" for i in range(len(blocks))]
    script = work / "page.sh"
    script.write_text("".join(map(script_step, blocks, stems)))
    folder = work / "examples" / (page.parent.name if page.is_relative_to(ROOT / "tools/examples") else "")
    subprocess.run(["timeout", "900", "bash", "-eu", "-o", "pipefail", script], cwd=folder, stdin=subprocess.DEVNULL)

    for block, stem in zip(blocks, stems, strict=True):
        log = stem.with_suffix(".log")
        printed = log.read_text() if log.exists() else ""
        if not stem.with_suffix(".done").exists():
            yield [f"{block.place} failed:\n{printed[-2000:]}"]
            return
        is_right = block.output is None or matches(block.output, printed)
        yield [] if is_right else [f"{block.place} printed something else:\n{printed[-2000:]}"]
