"""Launching under a real Slurm with two nodes. Both run on one host, in a network namespace that the test creates."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import hosts
from tests.faults import read_record, wait_for
from tests.helpers import mixed_table, write_parquet

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
SKIP_REASON = hosts.find_skip_reason() or (None if shutil.which("slurmctld", path=PATH) else "needs Slurm and munge")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(SKIP_REASON is not None, reason=SKIP_REASON or "")]

CONFIG = """ClusterName=test
SlurmctldHost={host}(10.213.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=none
ReturnToService=2
NodeName=node[1-2] NodeHostname={host} NodeAddr=10.213.0.1 Port=[7001-7002] CPUs=1 RealMemory=4000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def slurm():
    """Start Slurm, and yield a function that runs a command on its login node."""
    with tempfile.TemporaryDirectory() as folder, hosts.Network(Path(folder)) as network:
        os.chmod(folder, 0o755)
        Path(folder, "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
        Path(folder, "munge.key").write_bytes(os.urandom(128))
        environment = network.build_environment() | {"PATH": PATH, "SLURM_CONF": f"{folder}/slurm.conf"}

        munge_files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        commands = [
            ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge_files],
            ["slurmctld", "-D"],
            ["slurmd", "-D", "-N", "node1"],
            ["slurmd", "-D", "-N", "node2"],
        ]
        daemons = []
        for command in commands:
            daemons.append(subprocess.Popen(network.command_on("home", *command), env=environment))
            wait_for(Path(folder, "munge.socket").exists)

        def run_on_login_node(*command):
            return subprocess.run(
                network.command_on("home", *command), env=environment, capture_output=True, text=True, cwd=folder
            )

        wait_for(lambda: run_on_login_node("sinfo", "--noheader", "--format=%D %T").stdout == "2 idle\n", seconds=60)
        yield run_on_login_node

    # Removing the network has killed the daemons.
    for daemon in daemons:
        daemon.wait()


def test_launch_allocates_nodes_and_releases_them(slurm):
    code = "from distributed import Client; c = Client(); print(c.scheduler.address[:3], len(c.nthreads()))"
    process = slurm("daskgbm", "launch", "--on", "slurm", "--nodes", 2, "--", sys.executable, "-c", code)
    assert process.stdout == "tls 2\n", process.stderr
    wait_for(lambda: not slurm("squeue", "--noheader").stdout, seconds=60)


def test_the_batch_script_trains_on_both_nodes(slurm, tmp_path):
    script = Path(__file__).parents[2] / "deploy/slurm/train.sbatch"
    data = write_parquet(mixed_table(), tmp_path / "data")
    arguments = [data, "--label", "y", "--out", tmp_path / "run", "--rounds", 3]
    process = slurm("sbatch", "--wait", "--nodes=2", f"--output={tmp_path}/log", script, *arguments)
    assert process.returncode == 0, (tmp_path / "log").read_text()
    assert read_record(tmp_path / "run")["status"] == "finished"
    assert read_record(tmp_path / "run")["workers"] == 2
