"""What needs a process of its own. Each script asserts for itself."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"


def run(*arguments, launcher=(sys.executable,), **environment):
    command = [*launcher, *map(str, arguments)]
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


def test_a_vendors_own_collectives_serve_ranks4(tmp_path):
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4", sys.executable]
    vendor = {"KEYWAY_PLUGIN_PATH": f"{os.environ['DUO_DIR']}/relay", "KEYWAY_TORCH_DEVICES": "relay"}
    run(SCRIPTS / "parallel.py", tmp_path, launcher=launch, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", **vendor)


# Both namespaces are the test's own, and are joined to nothing but each other.
TWO_NETWORKS = """
mkfifo joined
unshare --net sh -ec 'echo $$ >joined; read _ <joined; ip address add 192.0.2.2/24 dev far; ip link set far up
    RANK=1 GLOO_SOCKET_IFNAME=far exec "$@"' rank "$@" &
ip link add name near type veth peer name far netns "$(cat joined)"
ip address add 192.0.2.1/24 dev near; ip link set near up; ip link set lo up; echo >joined
RANK=0 GLOO_SOCKET_IFNAME=near "$@"
wait $! || test $? = 137
"""


def test_a_job_across_two_networks_hears_of_a_killed_rank(tmp_path, monkeypatch):
    if subprocess.run("unshare --net ip link add name near type veth peer name far", shell=True).returncode != 0:
        pytest.skip("it needs iproute2, and the right to make network namespaces")
    monkeypatch.chdir(tmp_path)
    launch = ["unshare", "--net", "sh", "-ec", TWO_NETWORKS, "job", sys.executable]
    run(SCRIPTS / "killed.py", launcher=launch, MASTER_ADDR="192.0.2.1", MASTER_PORT="29500", WORLD_SIZE="2")
