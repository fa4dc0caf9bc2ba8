"""Every public name that abidiff does not see, a line for each. A later release must have all the lines, or
name the missing ones in the changelog."""

import json
import os
import re
import sys
import xml.etree.ElementTree as ET

from binary import members
from prefix import ROOT, headers, including, run


def c_names(prefix, described):
    macros = run("gcc", "-E", "-dM", f"-I{prefix}/include", "-", input=including(headers(prefix)))
    yield from (f"header {path.name}" for path in headers(prefix))
    yield from (f"macro {name}" for name in re.findall(r"#define (KW_\w+)", macros))
    for struct in ET.parse(described / "types.abi").iter("class-decl"):
        for name, offset in members(struct):
            if struct.get("name").startswith("kw_") and name != "reserved":
                yield f"field {struct.get('name')}.{name} at byte {offset // 8}"
    wrappers = (prefix / "include/keyway/ops.h").read_text()
    yield from (f"wrapper {prototype}" for prototype in re.findall(r"^static inline (.*) \{", wrappers, re.MULTILINE))
    yield from (f"operator {schema}" for schema in re.findall(r"^/\* (\w+::.*) \*/", wrappers, re.MULTILINE))


def command_names(prefix):
    keyway = prefix / "bin/keyway"
    commands = re.search(r"^Commands:\n(.*?)\n\n", run(keyway, "--help"), re.MULTILINE | re.DOTALL)[1]
    for command in re.findall(r"^  ([\w-]+)", commands, re.MULTILINE):
        flags = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", run(keyway, command, "--help"), re.MULTILINE)
        yield from (f"flag {command} {flag}" for flag in flags)
    yield from (f"key {key['name']}" for key in json.loads(run(keyway, "keys", "--json"))["keys"])
    for operator in json.loads(run(keyway, "ops", "--json", "aten::*"))["operators"]:
        yield f"operator {operator['schema']}"


def setting_names():
    """Nothing lists them as the library runs, so they are read from the calls that ask for them."""
    sources = [path for folder in ("loader", "plugin-api", "plugins") for path in (ROOT / folder).rglob("*.c")]
    text = "".join(path.read_text() for path in sources)
    for section, name in re.findall(r'setting\w*\(s, (?:"(\w+)"|[\w>.-]+),\s+"(\w+)"', text):
        yield f"setting {section or '*'}.{name}"
    yield from (f"setting keys.{name}" for name in re.findall(r'"(enable|disable)"', text))
    yield from (f"variable {name}" for name in re.findall(r'"((?:KEYWAY|TORCH)_\w+)"', text))


def python_names(build):
    environment = os.environ | {"PYTHONPATH": str(build / "tools/python")}
    listed = run(sys.executable, ROOT / "tests/abi/python_names.py", env=environment)
    return [f"python {name}" for name in listed.splitlines()]


def describe(build, prefix, folder):
    """Writes names.txt, after binary.describe_types."""
    names = {*c_names(prefix, folder), *command_names(prefix), *setting_names(), *python_names(build)}
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in sorted(names)))


def removals(baseline, current):
    old, new = (set((folder / "names.txt").read_text().splitlines()) for folder in (baseline, current))
    old = {name for name in old if not name.endswith(("(args)", "(kwargs)"))}  # No caller writes these.
    steps = (ROOT / "docs/changelog.md").read_text()
    return [f"gone or changed: {name}" for name in sorted(old - new) if f"`{name.partition(' ')[2]}`" not in steps]
