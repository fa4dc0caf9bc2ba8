#!/usr/bin/env python3
"""seeds.py BUILD FOLDER: writes each fuzzer's first inputs, from the project's own files, to FOLDER/TARGET."""

import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from graph_seeds import graph_seeds

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "tools/examples/digits"
BUILD, FOLDER = Path(sys.argv[1]), Path(sys.argv[2])
UNREAD_FIELDS = {"metadata", "module_call_graph", "requires_grad", "device", "kind", "is_hop_single_tensor_return"}


def keyway_output(name, *arguments):
    subprocess.run([BUILD / "tools/keyway", *arguments, "--output", FOLDER / name], check=True)
    return min(FOLDER.glob(name.replace(".", "*."))).read_bytes()  # Several outputs get numbered names.


def members_as_json(archive):
    """The form that pt2.c zips again. The fields that Keyway never reads would only use up mutations."""

    def content(name, data):
        if name.endswith(".json"):
            return json.loads(data, object_hook=lambda o: {k: v for k, v in o.items() if k not in UNREAD_FIELDS})
        return len(data) if "data/" in name else data.decode()

    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        return json.dumps({name: content(name, members.read(name)) for name in members.namelist()}).encode()


def deflated(archive):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as members, zipfile.ZipFile(result, "w") as again:
        for name in members.namelist():
            again.writestr(zipfile.ZipInfo(name), members.read(name), zipfile.ZIP_DEFLATED)
    return result.getvalue()


def runnable(cases):
    """A case that is refused would lead the fuzzer nowhere."""
    command = [BUILD / "tools/keyway", "replay", "-", "--under", "compile"]
    for reply in subprocess.run(command, input=b"\n".join(cases), capture_output=True, check=True).stdout.splitlines():
        assert "error" not in json.loads(reply), reply
    return cases


def seeds():
    model = (DIGITS / "model.pt2").read_bytes()
    samples = (DIGITS / "samples.safetensors").read_bytes()
    run = ["run", DIGITS / "model.pt2", "--input", DIGITS / "samples.safetensors"]
    npy = keyway_output("output.npy", *run)
    traced = keyway_output("traced.pt2", "trace", DIGITS / "model.pt2", "--backward")
    narrow = keyway_output("narrow.pt2", "quantize", DIGITS / "model.pt2", "--weights", "int4")
    schemas = b"".join(path.read_bytes() for path in sorted(ROOT.glob("plugin-api/aten/*.schemas")))
    manual = b"".join(path.read_bytes() for path in sorted(ROOT.glob("docs/**/*.md")))
    own = Path(__file__).parent
    return {
        "schema": re.findall(rb"^(\w+::[^#\n]*)", schemas, re.M),
        "config": re.findall(rb"^```ini[^\n]*\n(.*?)^```", manual, re.M | re.S),
        "elf": [(BUILD / "plugins/negative.so").read_bytes()],
        "safetensors": [samples, samples[8 : 8 + int.from_bytes(samples[:8], "little")]],
        "npy": [npy, npy.replace(b"False", b"True ").replace(b"<f4", b">c8")],
        "pt2": [deflated(model), *map(members_as_json, (model, traced, narrow)), (own / "model.json").read_bytes()],
        "cases": (own / "cases.jsonl").read_bytes().splitlines(),
        "graphs": runnable(graph_seeds()),
        "tokenizer": [path.read_bytes() for path in sorted(own.glob("tokenizers/*.json"))],
    }


shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
for target, inputs in seeds().items():
    assert inputs, f"there are no seeds for {target}"
    (FOLDER / target).mkdir()
    for number, data in enumerate(inputs):
        (FOLDER / target / str(number)).write_bytes(data)
