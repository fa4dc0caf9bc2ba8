#!/usr/bin/env python3
"""Prints each file as a C string that is named after it: backend.c becomes `backend_c`."""

import re
import sys
from pathlib import Path


def definition(path: Path) -> str:
    name = re.sub(r"\W", "_", path.name)
    characters = "".join(f"\\x{byte:02x}" for byte in path.read_bytes())
    return f'const char {name}[] = "{characters}";'


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(definition(Path(argument)))
