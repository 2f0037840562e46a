import subprocess
import sys

from daskgbm.cluster.scratch import Scratch

HOLDER = """
import pathlib, sys
from daskgbm.cluster.scratch import Scratch
print(Scratch(pathlib.Path(sys.argv[1])).path, flush=True)
input()
"""


def test_a_killed_process_has_its_folder_reclaimed_and_a_live_one_does_not(tmp_path):
    (tmp_path / "mine").mkdir()
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdin=-1, stdout=-1, text=True) as holder:
        held = holder.stdout.readline().strip()
        Scratch(tmp_path).remove()
        assert {str(path) for path in tmp_path.iterdir()} == {held, str(tmp_path / "mine")}
        holder.kill()
    Scratch(tmp_path).remove()
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
