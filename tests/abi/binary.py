"""The binary interface, as abidiff sees it.

The library is built without debug information, and no exported function mentions a service table, an inline function
or a constant. So the types are taken from a probe: a small library with a variable for each name in the headers.
"""

import re
import xml.etree.ElementTree as ET

from prefix import abi_version, complaints_of, exports, headers, including, library, run

ABIDW = ["abidw", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed", "--no-architecture"]


def probe_source(prefix):
    """With the wrappers cut out: they only call kw_dispatch, and names.py holds their prototypes."""
    includes = including(headers(prefix))
    expanded = run("gcc", "-E", f"-I{prefix}/include", "-", input=includes)
    pieces = re.findall(r'^# \d+ "([^"]*)".*\n((?:[^#\n].*\n|\n)*)', expanded, re.MULTILINE)
    text = "".join(piece for path, piece in pieces if "/include/keyway/" in path and not path.endswith("/ops.h"))
    names = set(re.findall(r"(?<!struct )\bkw_\w+", text))
    constants = set(re.findall(r"\bKW_\w+", text))
    lines = [f"__typeof__({name}) *abi_{name};" for name in sorted(names)]
    lines += [f"char (*abi_{name})[2 + {name}];" for name in sorted(constants)]  # The lowest is -1.
    return includes + "\n".join(lines) + "\n"


def describe_types(prefix, folder):
    probe = folder / "probe.so"
    compiler = ["gcc", "-g", "-shared", "-fPIC", f"-I{prefix}/include", f"-ffile-prefix-map={prefix}=."]
    run(*compiler, "-o", probe, "-xc", "-", input=probe_source(prefix))
    types = ET.fromstring(run(*ABIDW, probe))
    probe.unlink()
    for struct in types.findall(".//class-decl[@name='kw_call'][data-member]"):
        cut_off(struct, next(offset for name, offset in members(struct) if name.startswith("internal_")))
    ET.ElementTree(types).write(folder / "types.abi")


def describe_symbols(prefix, folder):
    symbols = ET.fromstring(run(*ABIDW, library(prefix)))
    for table in symbols:
        table[:] = [symbol for symbol in table if symbol.tag == "elf-symbol" and is_public(symbol.get("version", ""))]
    ET.ElementTree(symbols).write(folder / "symbols.abi")


def is_public(version):
    return not version.startswith("KEYWAY_PRIVATE")


def members(struct):
    return [
        (m.find("var-decl").get("name"), int(m.get("layout-offset-in-bits"))) for m in struct.findall("data-member")
    ]


def cut_off(struct, bits):
    for member in struct.findall("data-member"):
        if int(member.get("layout-offset-in-bits")) >= bits:
            struct.remove(member)
    struct.set("size-in-bits", str(bits))


def growing_structs(tree):
    return [struct for struct in tree.iter("class-decl") if members(struct)[:1] == [("struct_size", 0)]]


def changed_symbols(baseline, current):
    return complaints_of("abidiff", "--no-added-syms", baseline / "symbols.abi", current / "symbols.abi")


def changed_types(baseline, current):
    """A struct that may grow is compared as far as the baseline's struct_size covers it. So a new field in its
    padding, which an old binary leaves unset, counts as a change."""
    old_structs = growing_structs(ET.parse(baseline / "types.abi"))
    old_sizes = {struct.get("name"): int(struct.get("size-in-bits")) for struct in old_structs}
    types = ET.parse(current / "types.abi")
    for struct in growing_structs(types):
        size = int(struct.get("size-in-bits"))
        cut_off(struct, min(size, old_sizes.get(struct.get("name"), size)))
    types.write(current / "covered.abi")
    return complaints_of("abidiff", "--no-added-syms", baseline / "types.abi", current / "covered.abi")


def misplaced_additions(baseline, prefix):
    """Once the minor version has gone up, a new function may not join the symbol version of an earlier one."""
    if abi_version(prefix) == abi_version(baseline):
        return []
    old = {
        symbol.get("name"): symbol.get("version") for symbol in ET.parse(baseline / "symbols.abi").iter("elf-symbol")
    }
    added = {name: version for name, version in exports(library(prefix)).items() if name not in old}
    return [
        f"{name} is new, but has the version {version}" for name, version in added.items() if version in old.values()
    ]
