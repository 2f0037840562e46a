"""The manifest's own command line, on loopback. No Kubernetes is involved."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from daskgbm.launching.tls import generate_key
from tests.faults import record
from tests.helpers import free_port, mixed, write


def test_the_pods_command_trains(tmp_path):
    service, _, job = yaml.safe_load_all((Path(__file__).parents[2] / "deploy/kubernetes/job.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["subdomain"] == service["metadata"]["name"]

    write(mixed().rename(columns={"y": "label"}), tmp_path / "data/train")
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/key.pem").write_text(generate_key())
    line = "\n".join(container["command"])
    line = line.replace(f"{job['metadata']['name']}-0.{pod['subdomain']}:8786", f"127.0.0.1:{free_port()}")
    for mount in container["volumeMounts"]:
        for before in "=\n":
            line = line.replace(before + mount["mountPath"], f"{before}{tmp_path}{mount['mountPath']}")
    assert "--head=127.0.0.1:" in line

    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "",
    }
    commands = (line.replace("$(NODE_RANK)", str(rank)).split("\n") for rank in range(job["spec"]["completions"]))
    pods = [subprocess.Popen(command, env=environment) for command in commands]
    assert [pod.wait() for pod in pods] == [0, 0, 0]
    assert record(tmp_path / "data/runs/first")["workers"] == 3
