"""Progress shows on a terminal, and a log stays short."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from tests.helpers import COMMAND, mixed_table, run_cli, write_parquet


def build_train_arguments(client, folder):
    flags = ["--label", "y", "--valid-fraction", "0.2", "--device", "cpu", "--scheduler", client.scheduler.address]
    return ["train", str(write_parquet(mixed_table(), folder / "data", 4)), "--out", str(folder / "run"), *flags]


@pytest.mark.slow
def test_a_terminal_gets_the_metric_and_the_time_left(client, tmp_path):
    command = [*COMMAND, *build_train_arguments(client, tmp_path), "--rounds", "100000"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    expected_bar = re.compile(rb"Boosting.*/100000  valid-rmse:\d.* left")

    output = b""
    reader, terminal = pty.openpty()
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as job:
        os.close(terminal)
        with suppress(OSError):  # Reading fails once the command has ended.
            while not expected_bar.search(output):
                output += os.read(reader, 4096)
            job.terminate()
            while os.read(reader, 4096):
                pass
    os.close(reader)
    assert expected_bar.search(output), output


@pytest.mark.slow
def test_a_log_gets_a_few_lines(client, tmp_path):
    process = run_cli(*build_train_arguments(client, tmp_path))
    assert (process.returncode, process.stderr) == (0, "")
    assert len(process.stdout.splitlines()) < 15
