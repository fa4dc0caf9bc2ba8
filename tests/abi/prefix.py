"""An installed Keyway, or the baseline's copy of its headers."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **options):
    """The command's output. CalledProcessError has both of its streams."""
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def complaints_of(*command, **options):
    """Nothing if the command succeeds, and else what it printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    return [f"{' '.join(map(str, command))} gave {done.returncode}:\n{done.stdout}"] if done.returncode else []


def install(build, root):
    run("meson", "install", "-C", build, "--quiet", "--no-rebuild", "--destdir", root)
    return next(root.glob("**/bin/keyway")).parents[1]


def headers(prefix):
    return sorted((prefix / "include/keyway").glob("*.h"))


def including(paths):
    return "".join(f"#include <keyway/{path.name}>\n" for path in paths)


def abi_version(prefix):
    return tuple(map(int, re.findall(r"KW_ABI_\w+ (\d+)", (prefix / "include/keyway/version.h").read_text())))


def library(prefix):
    return prefix / f"lib/libkeyway.so.{abi_version(prefix)[0]}"


def exports(path):
    """Each symbol that a shared object defines, and its version."""
    lines = [line.split() for line in run("nm", "-D", "--defined-only", path).splitlines()]
    return dict(name.partition("@@")[::2] for _, kind, name in lines if kind != "A")


def declared_symbols(paths):
    text = "".join(path.read_text() for path in paths)
    return set(re.findall(r"^KW_API [^(;]*\b(kw_\w+)[(\[]", text, re.MULTILINE))
