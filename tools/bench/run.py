#!/usr/bin/env python3
"""Measures Keyway beside its peers, in turns, checks the results, and prints Markdown tables.

With no arguments it runs every part but `gpu` and writes the tables into docs/performance.md, which lists what must be
installed, and results.md. The exit status is 1 if a part fails or a result is wrong.
"""

import argparse
import importlib
import sys
import time
from pathlib import Path

from harness import ROOT, Bench, Failure, isolated
from report import Table, publish

PARTS = sorted(path.stem for path in Path(__file__).with_name("parts").glob("[a-z]*.py"))


def measure(part: str, bench: Bench) -> Table:
    table: Table = importlib.import_module(f"parts.{part}").measure(bench)
    return table


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_arguments() -> tuple[list[str], Bench, bool]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="Keyway's build folder (default: build)")
    parser.add_argument("--models", type=Path, help="where exported models are kept (default: models in the build)")
    parser.add_argument("--device", default="cpu", help="for the parts `models` and `gpu`; PyTorch follows to cuda")
    parser.add_argument("--threads", nargs="+", type=count, default=[1, 2], metavar="N", help="(default: 1 2)")
    parser.add_argument("--turns", type=count, default=3, metavar="N", help="for each side (default: 3)")
    parser.add_argument("--only", nargs="+", default=[], metavar="TEXT", help="only the models or kernels so named")
    parser.add_argument("--random-weights", action="store_true", help="for the part `models`: download nothing")
    parser.add_argument("--libtorch-calls", type=Path, metavar="PROGRAM", help="the peer of the part `calls`")
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="the peer of the parts on text")
    parser.add_argument("--write", action="store_true", help="write the tables even though parts are named")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part called {min(unknown)}; choose from {', '.join(PARTS)}")
    build = args.build.resolve()
    models = (args.models or build / "models").resolve()
    peer = args.libtorch_calls and args.libtorch_calls.resolve()
    if peer and not peer.is_file():
        parser.error(f"{peer} is missing")
    bench = Bench(
        build, models, args.device, args.threads, args.turns, args.only, args.random_weights, peer, args.llama_cpp
    )
    if not bench.tool("keyway").is_file():
        parser.error(f"{bench.tool('keyway')} is missing; build Keyway, or give its folder with --build")
    writes = args.write or not args.parts
    if writes and (args.only or args.random_weights or args.device != "cpu"):
        parser.error("--only, --device and --random-weights need a PART and no --write: the page has whole CPU tables")
    return args.parts or [part for part in PARTS if part != "gpu"], bench, writes


def main() -> int:
    parts, bench, writes = parse_arguments()
    status = 0
    for part in parts:
        start = time.monotonic()
        try:
            table = isolated(measure, part, bench)  # No part inherits another's threads, memory or settings.
            print(f"## {part} ({time.monotonic() - start:.0f} s)\n\n{table.markdown()}\n", flush=True)
            if writes:
                publish(part, table)
        except (Failure, ImportError) as error:
            print(f"{part}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
