"""Three hosts with real sshds, real TLS, and real failures."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import xgboost

from tests import hosts
from tests.faults import record, wait_for, wait_for_rounds
from tests.helpers import COMMAND, assert_same_predictions, features, mixed, plain, write

pytestmark = pytest.mark.skipif(hosts.why_not() is not None, reason=hosts.why_not() or "")
ROUNDS = 50


@pytest.fixture
def network(tmp_path):
    (tmp_path / "net").mkdir()
    with hosts.Network(tmp_path / "net") as network:
        yield network


@contextmanager
def launched(network, *arguments, names="a,b,c"):
    command = network.on("home", *COMMAND, "launch", "--hosts", names, "--device", "cpu", *arguments)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=network.environment(), start_new_session=True, **streams) as launcher:
        try:
            yield launcher
        finally:
            launcher.kill()


def training(tmp_path, *more, rounds=ROUNDS):
    # Paths that would do harm if they were pasted into a shell.
    data = write(mixed(), tmp_path / "it's $(data); here", 3)
    options = ["--label", "y", "--out", tmp_path / "run", "--rounds", rounds, "--checkpoint-every", 5]
    return ["--", *COMMAND, "train", data, *options, *more]


def assert_one_machine_model(tmp_path, **counts):
    found = record(tmp_path / "run")
    assert found | {"status": "finished", "rows": 3000, "rounds": ROUNDS} | counts == found
    booster = xgboost.Booster(model_file=tmp_path / "run/model.ubj")
    assert_same_predictions(booster, plain({}, mixed(), ROUNDS), features(mixed()))


def assert_all_gone(network, *names):
    wait_for(lambda: not network.leftovers(*names or ("home", *network.HOSTS)), seconds=60)


def test_training_over_ssh_gives_the_one_machine_model(network, tmp_path):
    scratch = tmp_path / "a b'; touch pwned"
    with launched(network, "--scratch", scratch, *training(tmp_path)) as launcher:
        said = launcher.communicate()[1]
    assert launcher.returncode == 0, said
    assert_one_machine_model(tmp_path, workers=3, attempts=1)
    assert {worker["scratch"] for worker in record(tmp_path / "run")["plan"]["workers"]} == {str(scratch)}
    assert_all_gone(network)
    assert not list(scratch.iterdir())


def test_only_a_client_with_the_key_gets_in(network):
    def connects(code, environment=None):
        command = network.on("home", sys.executable, "-c", f"from distributed import *\n{code}")
        return subprocess.run(command, env=network.environment() | (environment or {}), capture_output=True, text=True)

    with launched(network) as launcher:
        told = ""
        while "Dashboard" not in told:
            told += launcher.stdout.readline() or pytest.fail(launcher.stderr.read())
        variables = dict(re.findall(r"export (\w+)=(\S+)", told))
        address, key = variables["DASK_SCHEDULER_ADDRESS"], variables["DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"]
        assert address.startswith(f"tls://{network.address('a')}:")
        where = "print(*Client().run(lambda: __import__('os').environ['NCCL_SOCKET_IFNAME']).values())"
        assert connects(where, variables).stdout == "eth0 eth0 eth0\n"
        jupyter = "\n".join(line.strip() for line in told.partition("Jupyter:")[2].partition("\n\n")[0].splitlines())
        assert connects(f"{jupyter}\nprint(len(client.nthreads()))").stdout == "3\n"

        no_certificate = (
            f"s = Security(tls_ca_file={key!r}, tls_client_cert=(t := Security.temporary()).tls_client_cert, "
        )
        for stranger in (
            f"Client({address.replace('tls', 'tcp')!r}, timeout=3)",
            f"{no_certificate}tls_client_key=t.tls_client_key)\nClient({address!r}, security=s, timeout=3)",
        ):
            assert re.search("CommClosedError|OSError|TimeoutError", connects(stranger).stderr)

        with open(key) as stream:
            secret = stream.read().partition("PRIVATE KEY-----\n")[2][64:130].splitlines()[1]
        for name in ("home", *network.HOSTS):
            for process in network.processes(name):
                assert secret not in f"{process.cmdline()} {process.environ()} {told}"
                exposed = [
                    c for c in process.net_connections() if c.status == "LISTEN" and c.laddr.ip in ("0.0.0.0", "::")
                ]
                assert not exposed
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait() == 130
    assert_all_gone(network)


@pytest.mark.parametrize("fault", ["kill", "cut"])
def test_training_outlives_a_whole_node(network, tmp_path, fault):
    with launched(network, *training(tmp_path, "--stall-timeout", 10)) as launcher:
        wait_for_rounds(tmp_path / "run", 10)
        if fault == "kill":
            network.kill("b")
        else:
            network.link("c", "down")
        said = launcher.communicate()[1]
    assert launcher.returncode == 0, said
    assert_one_machine_model(tmp_path, workers=2, attempts=2)
    assert_all_gone(network, "home", "a", "c")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_launcher(network, tmp_path, number):
    with launched(network, *training(tmp_path, "--tier", "disk", rounds=100_000)) as launcher:
        wait_for_rounds(tmp_path / "run", 5)
        launcher.send_signal(number)
        assert launcher.wait() == (130 if number == signal.SIGINT else -number)
        assert_all_gone(network)
    assert record(tmp_path / "run")["status"] == "interrupted"


def test_a_scheduler_that_only_ssh_reaches_is_tunnelled_to(network):
    """A routing rule stands in for a firewall that lets nothing but SSH through from the launcher."""
    subprocess.run(
        network.on(
            "home", "ip", "rule", "add", "ipproto", "tcp", "dport", "1024-65534", "to", "10.213.0.0/24", "prohibit"
        ),
        check=True,
    )
    code = "from distributed import Client; c = Client(); print(c.scheduler.address[:15], len(c.nthreads()))"
    with launched(network, "--", sys.executable, "-c", code, names="a,b") as launcher:
        assert launcher.communicate()[0] == "tls://127.0.0.1 2\n"
    assert_all_gone(network)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("a,gone", [], r"host gone: it ended with status 255.\n +ssh: connect to host 10.213.0.99"),
        ("b", ["--python", "/usr/bin/env"], r"host b: it ended with status 125.\n .*env: invalid option"),
        ("b", ["--python", "/no/such/python"], r"host b: it ended with status 127.\n .*/no/such/python"),
    ],
    ids=["unreachable", "wrong program", "no daskgbm"],
)
def test_a_host_that_cannot_start_is_named_with_its_output(network, names, options, message):
    with launched(network, *options, "--", "true", names=names) as launcher:
        assert re.search(message, launcher.communicate()[1])
    assert launcher.returncode == 1
    assert_all_gone(network)


def test_a_host_that_hangs_is_named_at_the_deadline(network, tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\necho still mounting\nexec cat >/dev/null\n")
    python.chmod(0o755)
    with launched(network, "--python", python, "--timeout", 8, "--", "true", names="c") as launcher:
        assert re.search(r"within 8 s.*\n +host c:\n +still mounting", launcher.communicate()[1])
    assert_all_gone(network)
