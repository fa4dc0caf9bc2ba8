"""Exports a Hugging Face model for Keyway, with sample inputs and PyTorch's outputs.

Writes model.pt2, inputs.safetensors and expected.safetensors to a folder. The model's file also holds its tokenizer,
chat template and settings. Operators that `keyway ops` does not list are decomposed. Needs torch, transformers and
safetensors.
"""

import argparse
import importlib.util
import shutil
import sys
import traceback
from pathlib import Path


class CannotExport(Exception):
    """Its text is for the user."""


def own_keyway() -> str:
    beside = Path(sys.argv[0]).with_name("keyway")
    return str(beside) if beside.is_file() else shutil.which("keyway") or "keyway"


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("folder", type=Path, help="where to write")
    parser.add_argument("--batch", type=count, help="samples in the inputs (default: 1)")
    parser.add_argument("--tokens", type=count, help="length of a text input (default: 128)")
    parser.add_argument("--dynamic", action="store_true", help="accept other batch sizes, and other lengths of text")
    parser.add_argument("--cache", type=int, metavar="TOKENS", help="export a decoder, with a cache for so many tokens")
    parser.add_argument("--head", action="store_true", help="keep a head that was only for pretraining, too")
    parser.add_argument("--random-weights", action="store_true", help="read only the model's configuration")
    parser.add_argument(
        "--keyway", default=own_keyway(), help="the keyway command (default: the one beside this, or on PATH)"
    )
    parser.add_argument("--traceback", action="store_true", help="show where an export fails")
    args = parser.parse_args(argv)
    if args.cache is not None and (args.batch or 1) != 1:
        parser.error("--cache decodes one text at a time, so --batch must be 1")
    if args.model.startswith((".", "/", "~")) and not Path(args.model).is_dir():
        parser.error(f"there is no folder {args.model}")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    if missing := [name for name in ("torch", "transformers", "safetensors") if not importlib.util.find_spec(name)]:
        sys.exit(f"exporting needs more packages: {sys.executable} -m pip install {' '.join(missing)}")
    from .package import export_to_folder  # Importing PyTorch would make --help slow.

    try:
        export_to_folder(args)
    except CannotExport as error:
        sys.exit(str(error))
    except Exception as error:  # PyTorch and transformers raise every kind.
        if args.traceback:
            traceback.print_exc()
        cause = next((line for line in str(error).splitlines() if line.strip()), "")
        sys.exit(f"cannot export {args.model}: {type(error).__name__}: {cause[:500]}\n--traceback shows where.")
