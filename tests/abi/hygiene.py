"""What holds of any release, whatever the baseline: what is exported, and that each header stands alone."""

import re

from binary import is_public
from prefix import ROOT, abi_version, complaints_of, declared_symbols, exports, headers, library, run

LANGUAGES = [
    ["gcc", "-xc", "-std=c11"],
    ["clang", "-xc", "-std=c11"],
    ["g++", "-xc++", "-std=c++17"],
    ["clang++", "-xc++", "-std=c++17"],
]


def differences(what, got, want):
    return [f"{what} has {name}" for name in sorted(got - want)] + [
        f"{what} lacks {name}" for name in sorted(want - got)
    ]


def library_exports(prefix):
    symbols = exports(library(prefix))
    public = {name for name, version in symbols.items() if is_public(version)}
    private_headers = (ROOT / "plugin-api/internal/keyway/private").glob("*.h")
    exported_inlines = set(
        re.findall(r"^#define (kw_\w+) inline_", (ROOT / "plugin-api/kit/inlines.c").read_text(), re.M)
    )
    sonames = set(re.findall(r"SONAME +(\S+)", run("objdump", "-p", library(prefix))))
    return [
        *differences("the soname", sonames, {f"libkeyway.so.{abi_version(prefix)[0]}"}),
        *differences("the public symbol version", public, declared_symbols(headers(prefix)) | exported_inlines),
        *differences("the private symbol version", set(symbols) - public, declared_symbols(private_headers)),
        *(f"{name} has no symbol version" for name, version in symbols.items() if not version),
    ]


def plugin_exports(prefix):
    for plugin in sorted((prefix / "lib/keyway").glob("*.so")):
        yield from differences(plugin.name, set(exports(plugin)), {"kw_plugin_descriptor"})


def headers_alone(prefix, work, language):
    work.mkdir(exist_ok=True)
    for header in headers(prefix):
        (work / header.stem).write_text(f"#include <keyway/{header.name}>\ntypedef int never_empty;\n")
    strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", "-fsyntax-only"]
    return complaints_of(*language, *strict, f"-I{prefix}/include", *sorted(work.iterdir()))
