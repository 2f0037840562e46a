"""The arguments of a launch, and its dry run. These tests start no node."""

import shlex
import typing

import pytest

import daskgbm
from daskgbm import InputError
from daskgbm.cli.clusters import LauncherName
from daskgbm.launching.launch import LAUNCHERS
from tests.helpers import run_cli


def test_the_command_line_offers_every_launcher():
    assert list(typing.get_args(LauncherName)) == list(LAUNCHERS)


def test_a_dry_run_starts_nothing_and_quotes_everything():
    python = "/opt/my env/$(python)"
    command = ["echo", "a b"]
    options = ["--hosts", "u@one,two", "--python", python, "--dry-run"]
    process = run_cli("launch", *options, "--", *command, env={"PATH": "/nowhere"})

    head_line, _, summary_line, command_line = process.stdout.splitlines()
    *_, host, remote_command = shlex.split(head_line.partition(": ")[2])
    assert host == "u@one"
    assert shlex.split(remote_command)[:4] == [python, "-m", "daskgbm", "node"]
    assert "TLS with a fresh key" in summary_line
    assert shlex.split(command_line.partition(": ")[2]) == command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "how many nodes"),
        ({"nodes": 0}, "1 or more"),
        ({"nodes": 3, "hosts": ["a", "b"]}, "3 nodes need 3 different hosts"),
        ({"hosts": ["-oProxyCommand=true"]}, "not a host name"),
        ({"hosts": "a", "on": "slurm"}, "`hosts=` does not go with `on='slurm'`"),
        ({"nodes": 1, "on": "moon"}, "Cannot launch on 'moon'"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")  # Even if a check is broken, neither ssh nor srun can be run.
    with pytest.raises(InputError, match=message):
        daskgbm.launch(**arguments)


def test_the_command_line_names_flags_in_a_refusal():
    process = run_cli("launch", "--nodes", 1, "--srun-option=--mem=0", "--dry-run")
    assert process.returncode == 2
    assert "--srun-option does not go with --on local." in process.stderr
