"""Nodes on this machine: launched, or started one by one as a platform would."""

import os
import shlex
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest

import daskgbm
from daskgbm import InputError
from daskgbm.cluster import machine
from daskgbm.launching.tls import generate_key
from daskgbm.launching.topology import NodeTopology, find_topology
from tests.helpers import (
    COMMAND,
    CPU,
    assert_same_predictions,
    features,
    free_port,
    mixed,
    plain,
    run,
    survivors,
    write,
)


def test_launch_from_python(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path / "tmp"))
    temporary.mkdir()
    data = daskgbm.Dataset(write(mixed(), tmp_path / "data"), label="y")
    with daskgbm.launch(nodes=3, device="cpu") as client:
        result = daskgbm.train(None, CPU, data, 3)
        limits = [worker["memory_limit"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]
        listening = [c for child in survivors(temporary, 0) for c in child.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert [worker.name for worker in result.plan.workers if worker.rows] == ["node0", "node1", "node2"]
    assert sum(limits) < psutil.virtual_memory().total
    assert_same_predictions(result.booster, plain({}, mixed(), 3), features(mixed()))
    assert not [*survivors(temporary), *temporary.iterdir()]


def test_a_plain_client_connects_and_the_status_is_the_commands():
    code = "import sys; from distributed import Client; sys.exit(40 + len(Client().nthreads()))"
    assert (
        run("launch", "--nodes", 2, "--workers", 2, "--device", "cpu", "--", sys.executable, "-c", code).returncode
        == 44
    )


@pytest.mark.skipif(not find_spec("dask_cuda") or machine.gpu_count() > 0, reason="needs dask-cuda and no GPU")
def test_wiring_of_gpu_nodes_without_gpus():
    """Real `dask cuda worker` commands, under dask-cuda's own test switch. It says nothing of GPUs."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0,1,2", "DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC": "1"}
    code = "import os, distributed as d; print(sorted(d.Client().run(os.getenv, 'CUDA_VISIBLE_DEVICES').values()))"
    done = run("launch", "--nodes", 2, "--", sys.executable, "-c", code, env=environment)
    assert done.stdout == "['0', '1,2', '2,1']\n", done.stderr
    assert "Warning: Worker node1-1 has no usable GPU" in done.stderr
    done = run("node", "--device", "cuda", "--workers", 1, "--", "true", env=environment)
    assert (done.returncode, "Error: Worker node0 has no usable GPU" in done.stderr) == (1, True)


def test_a_node_with_another_key_is_kept_out_and_missed(tmp_path):
    head = f"127.0.0.1:{free_port()}"
    nodes = []
    for rank in (0, 1):
        (key := tmp_path / f"{rank}.pem").write_text(generate_key())
        command = [
            "node",
            f"--rank={rank}",
            "--nodes=2",
            "--head",
            head,
            "--tls-key",
            key,
            "--timeout=15",
            "--",
            "true",
        ]
        nodes.append(subprocess.Popen([*COMMAND, *command], stderr=subprocess.PIPE, text=True))
    said = [node.communicate()[1] for node in nodes]
    assert [node.returncode for node in nodes] == [1, 1]
    assert "Error: The nodes of rank 1 did not join within 15 s" in said[0]
    assert "same --tls-key" in said[1]


def test_a_node_outlasts_a_killed_head_and_joins_the_next():
    common = [*COMMAND, "node", "--nodes=2", f"--head=127.0.0.1:{free_port()}", "--device=cpu"]
    with subprocess.Popen([*common, "--rank=1"]) as follower:
        assert subprocess.call([*common, "--rank=0", "--", "sh", "-c", "sleep 2; kill -9 $PPID"]) == -9
        shut_down = [sys.executable, "-c", "from distributed import Client; Client().shutdown()"]
        assert (subprocess.call([*common, "--rank=0", "--timeout=60", "--", *shut_down]), follower.wait()) == (0, 0)


def test_the_commands_children_end_with_a_killed_launcher(tmp_path):
    stale = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": "/gone.pem", "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    options = {"env": os.environ | stale | {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    script = "sleep 600 & sleep 1; kill -9 $PPID; wait"
    assert run("launch", "--nodes", 1, "--device", "cpu", "--", "sh", "-c", script, **options).returncode == -9
    assert not [*survivors(tmp_path, 60), *tmp_path.iterdir()]


def test_a_dry_run_starts_nothing_and_quotes_everything():
    python, command = "/opt/my env/$(python)", ["echo", "a b"]
    done = run(
        "launch", "--hosts", "u@one,two", "--python", python, "--dry-run", "--", *command, env={"PATH": "/nowhere"}
    )
    first, _, each, then = done.stdout.splitlines()
    *_, host, remote = shlex.split(first.partition(": ")[2])
    assert (host, shlex.split(remote)[:4]) == ("u@one", [python, "-m", "daskgbm", "node"])
    assert "TLS with a fresh key" in each
    assert shlex.split(then.partition(": ")[2]) == command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "how many nodes"),
        ({"nodes": 0}, "1 or more"),
        ({"nodes": 3, "hosts": ["a", "b"]}, "3 nodes need 3 different hosts"),
        ({"hosts": ["-oProxyCommand=true"]}, "not a host name"),
        ({"hosts": "a", "on": "slurm"}, "--hosts does not go with --on slurm"),
        ({"nodes": 1, "on": "moon"}, "Cannot launch on 'moon'"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        daskgbm.launch(**arguments)


AZURE = {"WORLD_SIZE": "3", "MASTER_ADDR": "10.0.0.4", "MASTER_PORT": "6105"}
SLURM = {"SLURM_PROCID": "1", "SLURM_NTASKS": "3", "SLURM_JOB_ID": "70042", "SLURM_JOB_NODELIST": "gpu[07-08,12],big"}


@pytest.mark.parametrize(
    ("flags", "environ", "place"),
    [
        ((None, None, None), {}, NodeTopology(0, 1, "127.0.0.1", 0)),
        ((None, None, None), AZURE | {"NODE_RANK": "2", "RANK": "2"}, NodeTopology(2, 3, "10.0.0.4", 6105)),
        ((0, None, "head"), AZURE | {"RANK": "1"}, NodeTopology(0, 3, "head", 8786)),
        ((None, None, None), SLURM, NodeTopology(1, 3, "gpu07", 20042)),
        ((None, None, None), SLURM | {"PMI_RANK": "0", "PMI_SIZE": "2"}, NodeTopology(0, 2, "gpu07", 20042)),
        (
            (None, None, "[::1]:9"),
            {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"},
            NodeTopology(1, 2, "::1", 9),
        ),
    ],
)
def test_a_node_finds_its_place(flags, environ, place):
    assert find_topology(*flags, environ) == place


@pytest.mark.parametrize(
    ("flags", "message"), [((1, 2, None), "--head"), ((None, 2, "h"), "--rank"), ((2, 2, "h"), "from 0 to 1")]
)
def test_a_node_that_cannot_says_what_is_missing(flags, message):
    with pytest.raises(InputError, match=message):
        find_topology(*flags, {})
