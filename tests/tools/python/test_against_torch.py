"""KEYWAY_TORCH_PYTHON names a Python that has torch, if this one has not."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def observed(python, library):
    return json.loads(subprocess.check_output([python, Path(__file__).with_name("portable.py"), library]))


def test_subclasses_and_modes_see_what_they_see_in_torch():
    python = os.environ.get("KEYWAY_TORCH_PYTHON") or (importlib.util.find_spec("torch") and sys.executable)
    if not python:
        pytest.skip("torch is absent")
    ours, theirs = observed(sys.executable, "keyway"), observed(python, "torch")
    assert len({call.partition("/")[0] for case in theirs.values() for call in case["calls"][0]}) >= 100
    for name, case in theirs.items():
        if "prod(" in name:  # PyTorch's derivatives of these save the result, which detaches it. Ours do not need it.
            case["calls"] = [[call for call in calls if "detach" not in call] for calls in case["calls"]]
        case["numbers"] = pytest.approx(case["numbers"], rel=1e-4, abs=1e-5, nan_ok=True)
    different = [f"{name}: {ours[name]} != {case}" for name, case in theirs.items() if ours[name] != case]
    assert not different, "\n".join(different)
