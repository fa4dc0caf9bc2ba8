#!/usr/bin/env python3
"""Checks that dependencies run one way, from what the compiler read for each object and what that object calls."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INSTALLED = r"plugin-api/include/(?!keyway/private/)"
API = "plugin-api/(include|io)/"
# Code that several plugins compile, and that is no plugin itself.
SHARED = r"plugins/(backends/(arithmetic|gpu)/|layers/(lazy/|\w+\.h))"

# The first row that matches a source says what else it may include, beside files of the folder that matched.
INCLUDES = {
    "plugin-api/": "plugin-api/",
    "core/": "plugin-api/",
    "loader/": "plugin-api/|core/",
    "plugins/backends/(cuda|opencl|gpu)/": f"{INSTALLED}|plugin-api/io/|{SHARED}",  # These show what a vendor can do.
    r"plugins/((backends|layers|subclasses)/)?\w+/": f"{API}|{SHARED}",
    "tools/(examples|templates)/": INSTALLED,
    r"tools/\w+/": API,
}


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def objects(build):
    """Yields each object of the product, with its source and then the tree's headers that it read."""
    for entry in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        head, *files = entry.splitlines()
        paths = [Path(os.path.normpath(build / file.strip())) for file in files]
        in_tree = [
            str(path.relative_to(ROOT))
            for path in paths
            if path.is_relative_to(ROOT) and not path.is_relative_to(build)
        ]
        is_generated = not in_tree or not in_tree[0].endswith(".c")
        if not head.startswith("tests/") and not is_generated:
            yield head.partition(":")[0], in_tree[0], in_tree[1:]


def wrong_includes(source, included):
    own, others = next((found[0], others) for row, others in INCLUDES.items() if (found := re.match(row, source)))
    return [f"{source} includes {path}" for path in included if not re.match(f"{own}|{others}", path)]


def wrong_target(name, source):
    top = name.partition("/")[0]
    homes = ("core/", "loader/", "plugin-api/kit/") if top.startswith("libkeyway") else (top + "/",)
    return [] if source.startswith(homes) else [f"{source} is compiled as {name}"]


def wrong_calls(build, built):
    """The core and the loader are one library, so the linker lets either call the other."""

    def symbols(folder, which):
        paths = [build / name for name, source, _ in built if source.startswith(folder)]
        return set(output_of("nm", "--extern-only", which, "--format=just-symbols", *paths).split())

    upward = symbols("core/", "--undefined-only") & symbols("loader/", "--defined-only")
    return [f"the core calls the loader's {name}" for name in sorted(upward)]


def main():
    build = Path(sys.argv[1]).resolve()
    built = list(objects(build))
    complaints = wrong_calls(build, built)
    for name, source, included in built:
        complaints += wrong_target(name, source) + wrong_includes(source, included)
    sys.exit("\n".join(dict.fromkeys(complaints)) or 0)


if __name__ == "__main__":
    main()
