#!/usr/bin/env python3
"""Fail the build if a binary names an operator that has no schema, or a schema has a tag that no code reads.

Names are read from the binaries, where macros have joined their parts."""

import fnmatch
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from wrappers import SCRIPT_TAGS, Operator, read_operators

ROOT = Path(__file__).resolve().parents[2]
PREFIXES = ("::__i", "::_foreach_", "::sym_")  # What code looks for at the start of a name.


def names_in(binary: Path, namespaces: str) -> Iterator[str]:
    """From strings that are names in full, or lists as ATEN_OPS makes them."""
    for found in re.finditer(rf"(?<![ -~])({namespaces})::([\w.:*? ]+)\0".encode(), binary.read_bytes()):
        namespace, words = found[1].decode(), found[2].decode()
        if words.startswith(" "):
            yield from (word if "::" in word else f"{namespace}::{word}" for word in words.split())
        elif all("::" in word for word in words.split()[1:]):
            yield from f"{namespace}::{words}".split()


def unread_tags(operator: Operator, quoted: set[str]) -> Iterator[str]:
    arguments = {arg.name for arg in operator.signature()[0]}
    for tag in set(operator.tags) - SCRIPT_TAGS - quoted:
        key, _, values = tag.partition("=")
        if f"{key}=" not in quoted or not (key == "same_as" or set(values.split(",")) <= arguments | quoted):
            yield tag


def main() -> None:
    operators = read_operators(sorted(ROOT.glob("plugin-api/aten/*.schemas")))
    names = {name for operator in operators for name in (operator.name, operator.name.partition(".")[0])}
    namespaces = "|".join({name.partition("::")[0] for name in names})
    sources = [
        path for folder in ("core", "plugin-api", "plugins", "tools") for path in ROOT.glob(f"{folder}/**/*.[ch]")
    ]
    quoted = {word for path in sources for word in re.findall(r'"([\w=]+)"', path.read_text())}
    faults = [
        f"{Path(binary).name} names {name}, but no schema does"
        for binary in sys.argv[1:]
        for name in names_in(Path(binary), namespaces)
        if name not in names and not fnmatch.filter(names, name + "*" * name.endswith(PREFIXES))
    ]
    faults += [
        f"{op.name} has the tag {tag}, which no code reads" for op in operators for tag in unread_tags(op, quoted)
    ]
    sys.exit("\n".join(f"error: {fault}" for fault in faults) or None)


if __name__ == "__main__":
    main()
