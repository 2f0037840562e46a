"""A failed run says why it failed, and a damaged run.json does not stop the next run."""

import json

import pytest
import xgboost

import daskgbm
from daskgbm import DaskGBMError, Dataset, InputError
from daskgbm.cluster.pool import RetryableError
from daskgbm.cluster.retry import RetryPolicy
from daskgbm.run_folder.record import describe_error
from tests.faults import read_record
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

FRAME = mixed_table(300)


@pytest.fixture
def train(client, tmp_path):
    """Return a function that trains on two files, with ``tmp_path / "run"`` as the run folder."""
    data = Dataset(write_parquet(FRAME, tmp_path / "data", 2), label="y")
    return lambda rounds, **options: daskgbm.train(client, CPU, data, rounds, out=tmp_path / "run", **options)


def test_the_error_its_worker_and_its_traceback_are_recorded_until_the_run_succeeds(client, train, tmp_path):
    failure_switch = tmp_path / "fail"

    def fragile_loss(margins, matrix):
        if failure_switch.exists() and xgboost.collective.get_rank() == 1:
            raise RuntimeError("no <script> gradient")
        return margins - matrix.get_label(), 0 * margins + 1

    failure_switch.touch()
    with pytest.raises(DaskGBMError) as caught:
        train(2, obj=fragile_loss)
    run = read_record(tmp_path / "run")
    report = (tmp_path / "run/report.html").read_text()
    assert (run["status"], run["error"]["message"]) == ("failed", str(caught.value))
    assert run["error"]["worker"] == run["plan"]["workers"][1]["name"]
    assert "in fragile_loss" in run["error"]["traceback"]
    assert all(text in report for text in ("no &lt;script&gt; gradient", "in fragile_loss", "on worker 1"))
    assert "<script>" not in report

    failure_switch.unlink()
    train(2, obj=fragile_loss)
    assert read_record(tmp_path / "run")["error"] is None


@pytest.mark.slow
def test_a_failure_before_the_plan_is_recorded_and_blocks_no_later_run(train, tmp_path, monkeypatch):
    def fail_to_train(**options):
        with monkeypatch.context() as patch:
            patch.setattr("daskgbm.encoding.bins.Bins.sketch", lambda *arguments, **options: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                train(2, **options)

    fail_to_train()
    error = read_record(tmp_path / "run")["error"]
    assert (error["type"], error["worker"]) == ("ZeroDivisionError", None)
    assert "division by zero" in (tmp_path / "run/report.html").read_text()

    train(2)
    finished = read_record(tmp_path / "run")
    assert finished["status"] == "finished"
    fail_to_train(overwrite=True)
    assert read_record(tmp_path / "run") == finished


def test_the_error_after_the_last_retry_names_the_lost_worker_and_no_secret():
    retryable_error = RetryableError("Cannot reach https://host/a?sig=abcdef with hunter2.")
    retryable_error.worker = "w-3"

    def give_up():
        try:
            raise retryable_error
        except RetryableError:
            RetryPolicy(attempts_without_progress=10).record_failure(retryable_error, 0)

    with pytest.raises(DaskGBMError, match="Giving up") as caught:
        give_up()
    error_entry = describe_error(caught.value, [{}, {"secret": "hunter2"}])
    assert error_entry["worker"] == "w-3"
    assert "Cannot reach https://host/a with ***" in error_entry["message"]
    assert not any(secret in json.dumps(error_entry) for secret in ("hunter2", "abcdef"))


def test_a_damaged_record_is_written_again_from_the_checkpoint(train, tmp_path):
    train(2)
    intact = read_record(tmp_path / "run")
    damaged_records = [
        {"status": "finished"},
        {key: value for key, value in intact.items() if key != "recoveries"} | {"attempts": 9},
        intact | {"rounds": "2"},
        intact | {"seconds": {"starting": None}},
        intact | {"attempts": 9, "recoveries": [{}]},
        [],
    ]
    for content in [*map(json.dumps, damaged_records), '{"status": "fini']:
        (tmp_path / "run/run.json").write_text(content)
        with pytest.warns(UserWarning, match="run.json is damaged"):
            result = train(2)
        assert read_record(tmp_path / "run") | {"seconds": None} == intact | {"seconds": None}
    assert_same_predictions(result.booster, train_plain({}, FRAME, 2), xgboost_features(FRAME))


def test_a_callback_that_stops_before_the_first_round_is_named(train):
    class StopAtOnce(xgboost.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            return xgboost.collective.get_rank() == 1

    with pytest.raises(InputError, match=r"'StopAtOnce'.* before the first round"):
        train(2, callbacks=[StopAtOnce()])


@pytest.mark.parametrize("method", ["before_training", "after_training"])
def test_a_callback_that_does_not_return_the_model_is_named(train, method):
    forgetful = type("Forgetful", (xgboost.callback.TrainingCallback,), {method: lambda self, model: None})
    with pytest.raises(InputError, match=rf"Forgetful\.{method} must return the model, but returned None"):
        train(1, callbacks=[forgetful()])
