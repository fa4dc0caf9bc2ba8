"""What needs a process of its own. Each script asserts for itself."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"


def run(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr[:6000]


def test_two_vendors_and_exit_with_live_tensors(tmp_path):
    (tmp_path / "keyway.conf").write_text("[acme]\nfallback = error\n")
    settings = {"KEYWAY_PLUGIN_PATH": os.environ["DUO_DIR"], "KEYWAY_CONFIG": str(tmp_path / "keyway.conf")}
    run(SCRIPTS / "two_vendors.py", tmp_path / "case.jsonl", **settings)


def test_eager_training_reaches_a_device_that_only_runs_graphs(tmp_path):
    (tmp_path / "keyway.conf").write_text("[lazy]\ndevice = npu\n[npu]\ncache = off\n")
    run(SCRIPTS / "lazy.py", KEYWAY_PLUGIN_PATH=os.environ["NPU_DIR"], KEYWAY_CONFIG=str(tmp_path / "keyway.conf"))


def test_a_vendors_wheel_needs_no_import():
    run("-c", "import torch; assert (torch.ones(2, device='acme') + 1).tolist() == [2, 2]")


@pytest.mark.parametrize("ranks", [2, 4], ids="ranks{}".format)
def test_every_kind_of_parallelism_reaches_the_weights_of_one_process(ranks, tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    run(*launch, SCRIPTS / "parallel.py", tmp_path, GLOO_SOCKET_IFNAME="lo")
