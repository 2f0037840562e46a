"""The command line of the Kubernetes manifest, run on loopback. No Kubernetes is involved."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from daskgbm.launching.tls import generate_key
from tests.faults import read_record
from tests.helpers import free_port, mixed_table, write_parquet

pytestmark = pytest.mark.slow

MANIFEST = Path(__file__).parents[2] / "deploy/kubernetes/job.yaml"


def test_the_pods_command_trains(tmp_path):
    service, _, job = yaml.safe_load_all(MANIFEST.read_text())
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["subdomain"] == service["metadata"]["name"]

    write_parquet(mixed_table().rename(columns={"y": "label"}), tmp_path / "data/train")
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/key.pem").write_text(generate_key())

    # Move the head to loopback, and the mounts into the temporary folder. Each argument is on a line of its own.
    command = "\n".join(container["command"])
    command = command.replace(f"{job['metadata']['name']}-0.{pod['subdomain']}:8786", f"127.0.0.1:{free_port()}")
    for mount in container["volumeMounts"]:
        for separator in ("=", "\n"):
            command = command.replace(separator + mount["mountPath"], f"{separator}{tmp_path}{mount['mountPath']}")
    assert "--head=127.0.0.1:" in command

    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "",
    }
    processes = [
        subprocess.Popen(command.replace("$(NODE_RANK)", str(rank)).split("\n"), env=environment)
        for rank in range(job["spec"]["completions"])
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert read_record(tmp_path / "data/runs/first")["workers"] == 3
