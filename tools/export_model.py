#!/usr/bin/env python3
"""`keyway-export`. Its package lies beside it in the source, and in share/keyway once it is installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "share" / "keyway"))
from keyway_export import main

if __name__ == "__main__":
    main()
