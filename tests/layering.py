#!/usr/bin/env python3
"""Checks that dependencies run one way, from what the compiler read for each object and what that object calls."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INSTALLED = "plugin-api/include/"
INTERNAL = "plugin-api/(include|internal|kit/graph)/"
PLUMBING = "plugin-api/internal/(io/|hash_map)"
MOST_CORE_LINES = 4600

# The first row that matches a source says what else it may include, beside files of the folder that matched.
INCLUDES = {
    "plugin-api/": "plugin-api/",
    "core/": "plugin-api/(include|internal/keyway|keys.def)",
    "loader/": "plugin-api/|core/",
    # These show what a vendor can do.
    "plugins/(backends/cuda|backends/opencl|shared/gpu)/": f"{INSTALLED}|{PLUMBING}|plugins/shared/",
    r"plugins/((backends|layers|layouts|subclasses)/)?\w+/": f"{INTERNAL}|plugins/shared/",
    "tools/(examples|templates)/": INSTALLED,
    r"tools/\w+/": INTERNAL,
}

# The folders of the product. The tests' own follow them.
FOLDERS = {
    "plugin-api": "aten include installed internal kit",
    "plugin-api/kit": "device graph",
    "plugins": "aten backends compare compiler flex formats layers layouts mpi shared subclasses text training",
    "plugins/backends": "cpu cuda fftw lazy meta opencl",
    "plugins/backends/cpu": "fused gemm lapack map order primitives special threads",
    "plugins/compiler": "model passes plan quantize",
    "plugins/layouts": "mkldnn nested quantized sparse",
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
    """The core, the kit and the loader are one library, so the linker lets each call the others."""

    def symbols(folder, which):
        paths = [build / name for name, source, _ in built if source.startswith(folder)]
        return set(output_of("nm", "--extern-only", which, "--format=just-symbols", *paths).split())

    return [
        f"{lower} calls {name} of {upper}"
        for lower, upper in [("core/", "plugin-api/kit/"), ("core/", "loader/")]
        for name in sorted(symbols(lower, "--undefined-only") & symbols(upper, "--defined-only"))
    ]


def subfolders(folder):
    return {path.name for path in (ROOT / folder).iterdir() if path.is_dir() and path.name != "__pycache__"}


def wrong_folders():
    complaints = [
        f"{folder} has the folders {sorted(subfolders(folder))}"
        for folder, names in FOLDERS.items()
        if subfolders(folder) != set(names.split())
    ]
    for home in "plugins", "plugins/layers", "plugins/layouts":
        complaints += [
            f"tests/{home}/{name} tests no folder" for name in subfolders(f"tests/{home}") - subfolders(home)
        ]
    n_lines = sum(len(path.read_text().splitlines()) for path in (ROOT / "core").glob("*.[ch]"))
    return complaints + [f"the core has {n_lines} lines"] * (n_lines > MOST_CORE_LINES)


def plugins_named_by_cpu():
    others = (subfolders("plugins/backends") | subfolders("plugins/layouts") | {"compiler"}) - {"cpu"}
    return [
        f"{path.relative_to(ROOT)} names the plugin {name}"
        for path in (ROOT / "plugins/backends/cpu").rglob("*.[ch]")
        for name in others
        if f'"{name}"' in path.read_text().lower()
    ]


def main():
    build = Path(sys.argv[1]).resolve()
    built = list(objects(build))
    complaints = wrong_calls(build, built) + wrong_folders() + plugins_named_by_cpu()
    for name, source, included in built:
        complaints += wrong_target(name, source) + wrong_includes(source, included)
    sys.exit("\n".join(dict.fromkeys(complaints)) or 0)


if __name__ == "__main__":
    main()
