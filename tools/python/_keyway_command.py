"""The `keyway` that pip puts on PATH. It lies outside the package, as importing that would start a runtime."""

import os
import runpy
import signal
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).with_name("keyway")
    runpy.run_path(str(package / "_wheels.py"))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    command = str(package / "prefix" / "bin" / "keyway")
    os.execv(command, [command, *sys.argv[1:]])
