"""Signals to the whole job, and to the driver alone."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
import xgboost

from tests.faults import record, slow_cluster, slow_environment, wait_for, wait_for_rounds
from tests.helpers import COMMAND, mixed, run, survivors, write


@contextmanager
def started(command, tmp_path):
    options = {"env": slow_environment(tmp_path), "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def arguments(tmp_path, *more):
    data = write(mixed(), tmp_path / "data")
    return ["train", data, "--label", "y", "--device", "cpu", "--checkpoint-every", 5, *more]


def test_after_a_kill_of_the_whole_job_the_rerun_grows_the_same_trees(tmp_path):
    # Rows of uneven length, so that the shards of the survey are not those that the row counts would give.
    frame = mixed().assign(note=["x" * (6 * i // 3000) for i in range(3000)])
    frame.to_csv(tmp_path / "t.csv", index=False)
    command = ["train", tmp_path / "t.csv", "--label", "y", "--exclude", "note", "--workers", 2, "--rounds", 500]
    command += ["--valid", write(mixed(seed=1), tmp_path / "valid"), "--early-stopping-rounds", 40, "-p", "eta=0.2"]
    command += ["-p", "subsample=0.5", "-p", "colsample_bytree=0.5", "--checkpoint-every", 7, "--device", "cpu"]
    straight, killed = tmp_path / "straight", tmp_path / "killed"
    assert run(*command, "--out", straight).returncode == 0
    best = record(straight)["best_iteration"]
    for rounds in (7, best + 2):
        with started([*COMMAND, *command, "--out", killed], tmp_path):
            wait_for_rounds(killed, rounds)
        assert record(killed)["status"] == "running"
    done = run(*command, "--out", killed, env=slow_environment(tmp_path))
    assert "Resuming after" in done.stderr
    for key in ("status", "history", "best_iteration", "best_score", "rounds"):
        assert record(killed)[key] == record(straight)[key]
    assert (killed / "model.ubj").read_bytes() == (straight / "model.ubj").read_bytes()
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("number", "send"),
    [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGTERM, os.killpg)],
    ids=["ctrl-c", "sigterm", "sigterm to the group"],
)
def test_a_signal_keeps_the_rounds_and_leaves_nothing(tmp_path, number, send):
    out = tmp_path / "run"
    command = arguments(tmp_path, "--out", out, "--workers", 2, "--tier", "disk")
    with started([*COMMAND, *command, "--rounds", 10_000], tmp_path) as process:
        wait_for_rounds(out, 5)
        assert "is being written by process" in run(*command, "--overwrite").stderr
        send(process.pid, number)
        said = process.communicate()[1]
        assert not [*survivors(tmp_path / "tmp"), *(tmp_path / "tmp").iterdir()]
    assert (process.returncode, record(out)["status"]) == (130, "interrupted")
    assert said == f"{out} keeps {record(out)['rounds']} rounds. Run the same command again to go on.\n"
    assert sorted(path.name for path in out.iterdir()) == ["checkpoints", "report.html", "run.json", "run.yaml"]


def test_repeating_an_interrupted_update_in_place_keeps_the_old_model_and_the_new_rounds(client, tmp_path):
    out, on_cluster = tmp_path / "run", ["--scheduler", client.scheduler.address]
    command = arguments(tmp_path, "--out", out)
    assert run(*command, "--rounds", 3, *on_cluster).returncode == 0
    old_model = (out / "model.ubj").read_bytes()
    command += ["--init-model", out, "--overwrite"]
    with started([*COMMAND, *command, "--rounds", 10_000], tmp_path) as process:
        wait_for(lambda: (out / "checkpoints/round-00000005.zip").exists())
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
    assert (out / "model.ubj").read_bytes() == old_model
    rounds = record(out)["rounds"]
    assert f"Resuming after {rounds} rounds" in run(*command, "--rounds", rounds + 2, *on_cluster).stderr
    assert xgboost.Booster(model_file=out / "model.ubj").num_boosted_rounds() == 3 + rounds + 2


def test_ctrl_c_while_the_workers_start_is_quiet(tmp_path):
    with started([*COMMAND, *arguments(tmp_path, "--out", tmp_path / "run", "--workers", 2)], tmp_path) as process:
        wait_for(lambda: len(psutil.Process(process.pid).children()) > 1)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", 130)


def test_sigterm_saves_a_script_and_then_ends_it(tmp_path):
    script = "import daskgbm as d, sys; d.train(None, {}, d.Dataset(sys.argv[1], 'y'), 10_000, out=sys.argv[2], "
    out, script = tmp_path / "run", script + "checkpoint_every=5)"
    with started([sys.executable, "-c", script, write(mixed(), tmp_path / "data"), out], tmp_path) as process:
        wait_for_rounds(out, 5)
        process.terminate()
        assert (process.wait(), record(out)["status"]) == (-signal.SIGTERM, "interrupted")


def test_the_ranks_of_a_killed_driver_stop_by_themselves(tmp_path):
    out, scratch = tmp_path / "run", tmp_path / "scratch"
    with slow_cluster(2) as client:
        command = arguments(tmp_path, "--out", out, "--scheduler", client.scheduler.address, "--scratch", scratch)
        with started([*COMMAND, *command, "--rounds", 100_000, "--tier", "disk"], tmp_path):
            wait_for_rounds(out, 5)
            assert list(scratch.glob("*/cache*"))
        wait_for(lambda: not list(scratch.iterdir()))
        rounds = record(out)["rounds"] + 10
        assert run(*command, "--rounds", rounds).returncode == 0
    assert xgboost.Booster(model_file=out / "model.ubj").num_boosted_rounds() == rounds
