"""Progress shows on a terminal, and a log stays short."""

import os
import pty
import re
import subprocess
from contextlib import suppress

from tests.helpers import COMMAND, mixed, run, write


def arguments(client, folder):
    flags = ["--label", "y", "--valid-fraction", "0.2", "--device", "cpu", "--scheduler", client.scheduler.address]
    return ["train", str(write(mixed(), folder / "data", 4)), "--out", str(folder / "run"), *flags]


def test_a_terminal_gets_the_metric_and_the_time_left(client, tmp_path):
    ours, theirs = pty.openpty()
    command, shown = [*COMMAND, *arguments(client, tmp_path), "--rounds", "100000"], b""
    wanted = re.compile(rb"Boosting.*/100000  valid-rmse:\d.* left")
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    ) as job:
        os.close(theirs)
        with suppress(OSError):  # The command has ended.
            while not wanted.search(shown):
                shown += os.read(ours, 4096)
            job.terminate()
            while os.read(ours, 4096):
                pass
    os.close(ours)
    assert wanted.search(shown), shown


def test_a_log_gets_a_few_lines(client, tmp_path):
    done = run(*arguments(client, tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    assert len(done.stdout.splitlines()) < 15
