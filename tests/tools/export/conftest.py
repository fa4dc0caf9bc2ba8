"""Puts the build's package, the exporter and the benchmarks' texts on the path."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path[:0] = [str(ROOT / folder) for folder in ("build/tools/python", "tools", "tools/bench")]
