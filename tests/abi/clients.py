"""Programs and plugins that are built against one copy of the headers, and run on the current library."""

import os
import re
import shutil

from prefix import ROOT, complaints_of, headers, library, run

# The folder in the baseline -> the sources that are frozen with the headers.
SOURCES = {
    "backend": sorted((ROOT / "tools/examples/sim").glob("*.[ch]")),
    "layer": [ROOT / "tools/templates/layer.c"],
    "host": [ROOT / "tests/abi/host.c"],
}
DIGITS = ROOT / "tools/examples/digits"


def freeze(prefix, folder):
    shutil.copytree(prefix / "include", folder / "include")
    for name, sources in SOURCES.items():
        (folder / name).mkdir()
        for source in sources:
            shutil.copy(source, folder / name)


def of_next_minor(frozen, folder):
    """The same, with the headers of a later minor version, in which every struct that a caller fills has grown."""
    shutil.copytree(frozen, folder)
    struct_body = r"size_t struct_size;[^}]*(?=\}(?! kw_\w+_service;))"
    for header in headers(folder):
        text = re.sub(struct_body, r"\g<0>void *of_next_minor;", header.read_text())
        header.write_text(re.sub(r"KW_ABI_MINOR \d+", "KW_ABI_MINOR 999", text))
    return folder


def build_and_run(frozen, prefix, work, *, backend, layer, host):
    """Each of the last three arguments is the compiler for that part."""
    work.mkdir()

    def build(compiler, name, output, *flags):
        sources = sorted((frozen / name).glob("*.c"))
        linked = [library(prefix), f"-Wl,-rpath,{prefix}/lib", "-lm", "-pthread"]
        run(compiler, "-O1", "-fwrapv", f"-I{frozen}/include", *flags, *sources, *linked, "-o", work / output)

    build(backend, "backend", "sim.so", "-shared", "-fPIC")
    build(layer, "layer", "acme.so", "-shared", "-fPIC")
    build(host, "host", "host")
    environment = os.environ | {"KEYWAY_PLUGIN_PATH": str(work)}
    return complaints_of(work / "host", DIGITS / "model.pt2", DIGITS / "samples.safetensors", env=environment)
