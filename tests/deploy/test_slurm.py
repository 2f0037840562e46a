"""A real Slurm of two nodes, both on one host in a network namespace of the test's own."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import hosts
from tests.faults import record, wait_for
from tests.helpers import mixed, write

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
WHY_NOT = hosts.why_not() or (None if shutil.which("slurmctld", path=PATH) else "needs Slurm and munge")
pytestmark = pytest.mark.skipif(WHY_NOT is not None, reason=WHY_NOT or "")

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
    """Runs a command on the login node."""
    with tempfile.TemporaryDirectory() as folder, hosts.Network(Path(folder)) as network:
        os.chmod(folder, 0o755)
        Path(folder, "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
        Path(folder, "munge.key").write_bytes(os.urandom(128))
        environment = network.environment() | {"PATH": PATH, "SLURM_CONF": f"{folder}/slurm.conf"}
        munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        commands = [
            ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge],
            ["slurmctld", "-D"],
        ]
        commands += [["slurmd", "-D", "-N", name] for name in ("node1", "node2")]
        daemons = []
        for command in commands:
            daemons.append(subprocess.Popen(network.on("home", *command), env=environment))
            wait_for(Path(folder, "munge.socket").exists)

        def call(*command):
            return subprocess.run(
                network.on("home", *command), env=environment, capture_output=True, text=True, cwd=folder
            )

        wait_for(lambda: call("sinfo", "--noheader", "--format=%D %T").stdout == "2 idle\n", seconds=60)
        yield call
    for daemon in daemons:
        daemon.wait()


def test_launch_asks_for_nodes_and_gives_them_back(slurm):
    code = "from distributed import Client; c = Client(); print(c.scheduler.address[:3], len(c.nthreads()))"
    done = slurm("daskgbm", "launch", "--on", "slurm", "--nodes", 2, "--", sys.executable, "-c", code)
    assert done.stdout == "tls 2\n", done.stderr
    wait_for(lambda: not slurm("squeue", "--noheader").stdout, seconds=60)


def test_the_batch_script(slurm, tmp_path):
    script, data = Path(__file__).parents[2] / "deploy/slurm/train.sbatch", write(mixed(), tmp_path / "data")
    arguments = [data, "--label", "y", "--out", tmp_path / "run", "--rounds", 3]
    done = slurm("sbatch", "--wait", "--nodes=2", f"--output={tmp_path}/log", script, *arguments)
    assert done.returncode == 0, (tmp_path / "log").read_text()
    assert (record(tmp_path / "run")["status"], record(tmp_path / "run")["workers"]) == ("finished", 2)
