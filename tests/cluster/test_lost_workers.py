"""Real workers, killed and frozen with real signals."""

import os
import shutil
import socket
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import psutil
import pytest
import xgboost
from distributed import Client, LocalCluster

import daskgbm
from daskgbm import DaskGBMError, Dataset, InputError
from daskgbm.cluster.leases import get_registry
from daskgbm.cluster.local import local_cluster
from daskgbm.events import Listener
from daskgbm.ingest.resources import measure_hardware
from daskgbm.quantizing.run import run_quantize
from daskgbm.streaming.worker_spill import list_spilled_splits
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run import run_training
from tests.faults import SLOW, FaultInjector, read_record, slow_cluster, train_with_faults, wait_for, worker_processes
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

pytestmark = pytest.mark.slow

ROUNDS = 50
STALL_SECONDS = 5


@pytest.fixture(scope="module")
def _three_workers():
    with slow_cluster(3) as client:
        yield client


@pytest.fixture
def three(_three_workers):
    """A client of three slowed workers, once those that earlier tests killed have been replaced."""
    wait_for(lambda: len(_three_workers.nthreads()) == 3)
    return _three_workers


@pytest.fixture
def data(tmp_path):
    mixed_table().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "t.csv.reads").touch()
    return Dataset(tmp_path / "t.csv", label="y")


def list_readers(folder):
    """Return, for each split of the ``data``, the ids of the processes that have read it from the file, in order."""
    readers = defaultdict(list)
    for line in (folder / "t.csv.reads").read_text().splitlines():
        split, pid = map(int, line.split())
        readers[split].append(pid)
    return list(readers.values())


def assert_only_the_victims_splits_were_read_again(folder, victim):
    readers = list_readers(folder)
    assert {pids[0] == victim.pid for pids in readers} == {True, False}
    assert all(len(pids) == 1 + (pids[0] == victim.pid) for pids in readers)


def count_leased_caches(client):
    return sum(client.run(lambda dask_worker: len(get_registry(dask_worker))).values())


def assert_undisturbed(result, rounds=ROUNDS):
    """Assert that the model and the history are those of plain XGBoost on all rows."""
    frame = mixed_table()
    history = {}
    matrix = xgboost.DMatrix(xgboost_features(frame), frame.y, enable_categorical=True)
    expected = train_plain({}, frame, rounds, evals=[(matrix, "train")], evals_result=history, verbose_eval=False)
    assert (result.plan.rows, result.booster.num_boosted_rounds()) == (len(frame), rounds)
    np.testing.assert_allclose(result.history["train"]["rmse"], history["train"]["rmse"], rtol=1e-5)
    assert_same_predictions(result.booster, expected, xgboost_features(frame))


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("moment", ["Surveying", "Reading", 30])
def test_a_killed_worker_costs_no_rows(three, data, tmp_path, moment, rank):
    victim = worker_processes(three)[rank]
    faults = {moment: victim.kill}
    run = tmp_path / "run"
    options = {"evals": [(data, "train")], "tier": "disk", "scratch": tmp_path / "scratch"}
    assert_undisturbed(train_with_faults(three, CPU, data, ROUNDS, faults, run, **options))
    assert [read_record(run)[key] for key in ("status", "attempts", "rounds", "tier")] == [
        "finished",
        2,
        ROUNDS,
        "disk",
    ]
    (recovery,) = read_record(run)["recoveries"]
    assert f"Worker {rank} was lost" in recovery["reason"]
    assert (recovery["rounds"] > 0) == (moment == 30)
    assert not list((tmp_path / "scratch").iterdir())
    assert not count_leased_caches(three)
    if moment != "Surveying":
        assert_only_the_victims_splits_were_read_again(tmp_path, victim)


def test_quantizing_reads_only_a_killed_workers_splits_again(three, data, tmp_path):
    class Killer(Listener):
        """Kills the victim as the writing begins."""

        def begin(self, stage, total):
            if stage == "Writing" and victim.is_running():
                victim.kill()

    victim = worker_processes(three)[1]
    run_quantize(TrainRequest.build(CPU, data, 1, TrainOptions(out=tmp_path / "codes")), nullcontext(three), Killer())
    assert_only_the_victims_splits_were_read_again(tmp_path, victim)
    assert not count_leased_caches(three)


def test_the_spills_are_freed_if_the_run_ends_between_two_attempts(three, data):
    class Interrupter(FaultInjector):
        """Interrupts the driver once the survivors have been released for a retry."""

        def begin(self, stage, total):
            if stage == "Recovering":
                assert sum(map(len, map(list_spill_files, survivors))) == 2
                raise KeyboardInterrupt

    def list_spill_files(process):
        links = [os.path.realpath(path) for path in Path(f"/proc/{process.pid}/fd").iterdir()]
        return [link for link in links if "daskgbm-scratch" in link and link.endswith("(deleted)")]

    victim, *survivors = worker_processes(three)
    request = TrainRequest.build(CPU, data, ROUNDS, TrainOptions())
    with pytest.raises(KeyboardInterrupt):
        run_training(request, nullcontext(three), listener=Interrupter({1: victim.kill}))
    assert not any(map(list_spill_files, survivors))


def test_the_spills_give_way_if_the_next_plan_needs_their_room(three, data, tmp_path, monkeypatch):
    def measure_a_disk_that_the_spills_fill(pool, *arguments):
        hardware = measure_hardware(pool, *arguments)
        if any(pool.run_on_all(list_spilled_splits, None)):
            return replace(hardware, workers=[replace(worker, disk_free=0) for worker in hardware.workers])
        return hardware

    monkeypatch.setattr("daskgbm.training.driver.setup.measure_hardware", measure_a_disk_that_the_spills_fill)
    faults = {1: worker_processes(three)[1].kill}
    assert_undisturbed(train_with_faults(three, CPU, data, ROUNDS, faults, evals=[(data, "train")], tier="disk"))
    assert set(map(len, list_readers(tmp_path))) == {2}


def test_the_sampled_tier_survives_losing_a_worker_between_two_draws(three, data, notices):
    params = CPU | {"max_depth": 3}
    options = {"tier": "sampled", "resample_fraction": 0.3, "checkpoint_every": 7}
    result = train_with_faults(three, params, data, 40, {8: worker_processes(three)[1].kill}, **options)
    assert "Worker 1 was lost" in notices.getvalue()
    undisturbed = daskgbm.train(three, params, data, 40, **options)
    assert_same_predictions(result.booster, undisturbed.booster, xgboost_features(mixed_table()))


def test_the_partitions_of_a_dask_frame_are_freed_after_a_run_that_lost_a_worker(three, notices):
    data = Dataset(dd.from_pandas(mixed_table(), 6), label="y")
    faults = {10: worker_processes(three)[1].kill}
    assert_undisturbed(train_with_faults(three, CPU, data, ROUNDS, faults, evals=[(data, "train")]))
    assert "Worker 1 was lost" in notices.getvalue()
    assert not count_leased_caches(three)


def test_a_run_without_a_run_folder_survives_two_kills(three, data, notices):
    first, second, _ = worker_processes(three)
    faults = {10: second.kill, 35: first.kill}
    assert_undisturbed(train_with_faults(three, CPU, data, ROUNDS, faults, evals=[(data, "train")]))
    assert notices.getvalue().count("was lost") == 2


@pytest.mark.parametrize(("moment", "rank"), [("Surveying", 1), ("Reading", 0), (30, 1)])
def test_a_frozen_worker_is_replaced(three, data, notices, moment, rank):
    victim = worker_processes(three)[rank]
    options = {"evals": [(data, "train")], "stall_timeout": STALL_SECONDS}
    assert_undisturbed(train_with_faults(three, CPU, data, ROUNDS, {moment: victim.suspend}, **options))
    assert f"Worker {rank} was lost: it has not answered for {STALL_SECONDS} s" in notices.getvalue()
    wait_for(lambda: not victim.is_running() or victim.status() == psutil.STATUS_ZOMBIE)


def test_a_frozen_worker_that_nobody_replaces_is_left_behind(data, tmp_path, monkeypatch):
    """This is as when a host vanishes: its peers' sockets stay open, and the run goes on with fewer workers."""
    monkeypatch.setattr("daskgbm.cluster.pool.channel.WorkerChannel.restart", lambda channel: None)
    monkeypatch.setattr("daskgbm.cluster.retry.REPLACEMENT_SECONDS", 1)
    with slow_cluster(3) as client:
        victim, *others = worker_processes(client)
        try:
            options = {"evals": [(data, "train")], "stall_timeout": STALL_SECONDS}
            result = train_with_faults(client, CPU, data, ROUNDS, {30: victim.suspend}, tmp_path / "run", **options)
        finally:
            victim.resume()
        assert worker_processes(client)[1:] == others
    assert_undisturbed(result)
    assert read_record(tmp_path / "run")["workers"] == 2
    assert_only_the_victims_splits_were_read_again(tmp_path, victim)


def delay_round(pid, delayed_iteration, seconds):
    """On the worker with this process id, make a round sleep before it begins, once."""
    from daskgbm.training.worker.exact import ExactTrainer

    boost = ExactTrainer.boost
    delays = {delayed_iteration: seconds} if psutil.Process().pid == pid else {}

    def delayed_boost(self, iteration):
        time.sleep(delays.pop(iteration, 0))
        return boost(self, iteration)

    ExactTrainer.boost = delayed_boost


def test_a_slow_rank_is_not_taken_for_stalled(data, tmp_path):
    # The slow round outlasts the stall timeout and each of these.
    timeouts = {"driver_silence": STALL_SECONDS, "release": 2, "stop": 2, "first_cause": 2}
    slow_seconds = STALL_SECONDS + 3
    with dask.config.set({"daskgbm.timeouts": timeouts}), slow_cluster(2) as client:
        slow, other = worker_processes(client)
        client.run(delay_round, slow.pid, 1, slow_seconds)
        daskgbm.train(client, CPU, data, 3, out=tmp_path / "run", stall_timeout=STALL_SECONDS)
        assert read_record(tmp_path / "run")["attempts"] == 1

        # Nor is it taken for stalled when the run has to wait for it, because its peer has died meanwhile.
        client.run(delay_round, slow.pid, 1, slow_seconds)
        train_with_faults(client, CPU, data, 3, {0: other.kill}, stall_timeout=STALL_SECONDS)
        assert worker_processes(client)[0] == slow


def test_a_worker_that_its_nanny_kills_for_memory_leads_to_a_leaner_plan(data, tmp_path):
    def use_too_much_memory():
        """This lasts until the worker is restarted."""
        from daskgbm.training.worker.exact import ExactTrainer

        def boost(self, iteration):
            self.one_gibibyte = np.ones(2**27)
            time.sleep(60)

        ExactTrainer.boost = boost

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "900MiB"}
    with (
        dask.config.set({"distributed.worker.memory.terminate": 0.95}),
        LocalCluster(n_workers=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(use_too_much_memory)
        result = daskgbm.train(client, CPU, data, 5, evals=[(data, "train")], out=tmp_path / "run")
    assert_undisturbed(result, 5)
    assert (result.plan.tier, result.plan.reason) == ("disk", "a worker ran out of memory.")


def test_a_fault_that_would_repeat_fails_at_once_with_its_cause(three, tmp_path):
    path = write_parquet(mixed_table(), tmp_path / "t", 3) / "part-2.parquet"
    data = Dataset(path.parent, label="y")
    with pytest.raises(InputError, match=r"Cannot read .*part-2\.parquet"):
        train_with_faults(three, CPU, data, 5, {"Surveying": path.unlink}, tmp_path / "run")
    assert [read_record(tmp_path / "run")[key] for key in ("status", "attempts")] == ["failed", 1]


def test_two_trainings_on_one_cluster_both_finish(three, data):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda _: daskgbm.train(three, CPU, data, 10, evals=[(data, "train")]), range(2)):
            assert_undisturbed(result, 10)


def test_an_interrupt_leaves_the_cluster_usable_and_the_rounds_kept(three, data, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    run = tmp_path / "run"
    workers = worker_processes(three)
    with pytest.raises(KeyboardInterrupt):
        train_with_faults(three, CPU, data, 1000, {5: interrupt}, run, evals=[(data, "train")])
    assert read_record(run)["status"] == "interrupted"
    rounds = read_record(run)["rounds"]
    assert 5 < rounds == len(read_record(run)["history"]["train"]["rmse"])
    assert_undisturbed(daskgbm.train(three, CPU, data, rounds + 2, evals=[(data, "train")], out=run), rounds + 2)
    assert worker_processes(three) == workers


def test_trainings_leave_no_threads_or_open_files(client, data):
    def count_threads_and_files():
        process = psutil.Process()
        return process.num_threads(), process.num_fds()

    def count_after(trainings):
        for _ in range(trainings):
            daskgbm.train(client, CPU, data, 2, tier="disk")
        return np.array([count_threads_and_files(), *client.run(count_threads_and_files).values()])

    warm = count_after(3)
    assert (count_after(15) - warm).max() < 8


def test_a_replacement_at_the_same_address_is_used(data):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        dask.config.set({"distributed.worker.preload": [SLOW]}),
        LocalCluster(n_workers=1, worker_port=port, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        faults = {30: worker_processes(client)[0].kill}
        assert_undisturbed(train_with_faults(client, CPU, data, ROUNDS, faults, evals=[(data, "train")]))


def test_a_file_rewritten_during_the_run_is_not_trained_on(three, tmp_path):
    folder = tmp_path / "t"
    options = {"compression": None, "use_dictionary": False}
    write_parquet(mixed_table(), folder, **options)

    def rewrite_and_kill():
        write_parquet(mixed_table().assign(y=lambda frame: frame.y + 100), folder, **options)
        worker_processes(three)[1].kill()

    with pytest.raises(InputError, match=r"changed during the run.*part-0\.parquet"):
        train_with_faults(three, CPU, Dataset(folder, label="y"), ROUNDS, {20: rewrite_and_kill})


def test_checkpoints_that_cannot_be_written_cost_no_rounds(three, data, tmp_path):
    def break_checkpoints_and_kill():
        shutil.rmtree(tmp_path / "run/checkpoints")
        (tmp_path / "run/checkpoints").touch()
        (tmp_path / "run/writer.json").unlink()
        worker_processes(three)[1].kill()

    faults = {30: break_checkpoints_and_kill}
    with pytest.warns(UserWarning, match="without this checkpoint"):
        assert_undisturbed(
            train_with_faults(three, CPU, data, ROUNDS, faults, tmp_path / "run", evals=[(data, "train")])
        )
    assert (tmp_path / "run/model.ubj").exists()


def test_a_paused_worker_is_named(three, data):
    def set_status(name, dask_worker):
        dask_worker.status = type(dask_worker.status)[name]

    three.run(set_status, "paused")
    try:
        with pytest.raises(DaskGBMError, match="Dask has paused worker 0"):
            daskgbm.train(three, CPU, data, stall_timeout=STALL_SECONDS)
    finally:
        three.run(set_status, "running")


def test_a_rank_that_hangs_for_good_inside_xgboost_is_abandoned(data):
    """The race itself cannot be brought about at will, so this stages what it leaves behind."""

    def pretend_that_the_event_loop_has_ended():
        from daskgbm.xgb.sockets import CollectiveSockets

        abort = CollectiveSockets.abort
        CollectiveSockets.abort = lambda self: abort(self) or bool(self._threads)

    with slow_cluster(2) as client:
        stuck, other = worker_processes(client)
        client.run(delay_round, stuck.pid, 25, 3600)
        client.run(pretend_that_the_event_loop_has_ended)
        assert_undisturbed(train_with_faults(client, CPU, data, ROUNDS, {24: other.kill}, evals=[(data, "train")]))
        assert worker_processes(client)[0] == stuck


def test_the_cluster_starts_although_a_worker_dies_meanwhile(tmp_path):
    marker = tmp_path / "die"
    marker.touch()
    die_once = f"""import os
if os.path.exists({str(marker)!r}):
    os.remove({str(marker)!r})
    os._exit(1)
"""
    with dask.config.set({"distributed.worker.preload": [die_once]}), local_cluster("cpu") as client:
        assert (len(client.nthreads()), marker.exists()) == (1, False)
