"""Removing the scratch folders that killed processes leave."""

import subprocess
import sys

from daskgbm.cluster.scratch import Scratch

#: Creates a scratch folder, prints its path, and waits.
HOLDER = """
import pathlib, sys
from daskgbm.cluster.scratch import Scratch
print(Scratch(pathlib.Path(sys.argv[1])).path, flush=True)
input()
"""


def test_a_killed_process_has_its_folder_reclaimed_and_a_live_one_does_not(tmp_path):
    (tmp_path / "mine").mkdir()
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        held_folder = holder.stdout.readline().strip()
        Scratch(tmp_path).remove()
        assert {str(path) for path in tmp_path.iterdir()} == {held_folder, str(tmp_path / "mine")}
        holder.kill()
    Scratch(tmp_path).remove()
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
