"""From a model's name to the files in a folder."""

import argparse
import contextlib
import io
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.export.pt2_archive._package import package_pt2

from .decoders import export_decoder
from .operators import all_nodes, decompose, keyway_operators
from .text import extra_files, pooling_settings
from .whole import export_whole, load_model


@contextlib.contextmanager
def only_notes() -> Iterator[None]:
    """PyTorch prints the whole graph of an export that fails, and warns of much that does no harm."""
    printed, level = io.StringIO(), logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(printed), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        sys.stderr.writelines(line for line in printed.getvalue().splitlines(True) if line.startswith("note: "))


def save(programs: dict[str, torch.export.ExportedProgram], extras: dict[str, str], path: Path) -> None:
    for program in programs.values():
        for node in all_nodes(program):
            node.meta.pop("stack_trace", None)  # It names files of this machine.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # A failure must not cost an earlier export.
        package_pt2(Path(scratch, path.name), exported_programs=programs, extra_files=extras)
        Path(scratch, path.name).replace(path)


def export_to_folder(args: argparse.Namespace) -> None:
    known, decodes = keyway_operators(args.keyway), args.cache is not None
    model = load_model(args.model, args.random_weights, args.head, decodes)
    pooling = {} if decodes else pooling_settings(args.model)
    is_dynamic = args.dynamic or bool(pooling and not args.batch and not args.tokens)
    with torch.no_grad(), contextlib.nullcontext() if args.traceback else only_notes():
        made = (
            export_decoder(model, args.cache)
            if decodes
            else export_whole(model, args.batch or 1, args.tokens or 128, is_dynamic)
        )
        programs = {name: decompose(program, known) for name, program in made.programs.items()}
        extras = extra_files(args.model, model, made.settings | pooling)

    folder = args.folder
    folder.mkdir(parents=True, exist_ok=True)
    save(programs, extras, folder / "model.pt2")
    save_file({name: t.contiguous() for name, t in made.inputs.items()}, folder / "inputs.safetensors")
    save_file({f"output_{i}": t.contiguous() for i, t in enumerate(made.expected)}, folder / "expected.safetensors")
    print(f"keyway run {folder / 'model.pt2'} --input {folder / 'inputs.safetensors'}")
    if decodes and len(programs) == 1:
        print(f"keyway generate {folder / 'model.pt2'} --prompt TEXT")
