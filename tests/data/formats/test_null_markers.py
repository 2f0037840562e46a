"""Text such as NA, None or \\N is missing, a category or a refusal, and never silently the wrong one."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, assert_same_predictions, features, plain, read, run, source_of

EXACT = CPU | {"eta": 1, "lambda": 0}
COUNTRIES = pd.DataFrame({"country": ["NA", "DE", None, "None", " FR"] * 40, "y": [10.0, 0, -10, 5, 20] * 40})


@pytest.fixture
def countries(tmp_path):
    COUNTRIES.to_csv(tmp_path / "t.csv", index=False)
    COUNTRIES.to_parquet(tmp_path / "t.parquet")
    return tmp_path / "t.csv", tmp_path / "t.parquet"


def predictions(model, data):
    return daskgbm.predict(None, model, data).compute(scheduler="sync").prediction


@pytest.mark.parametrize("na_values", [(), "NA"])
def test_a_known_category_wins_over_a_null_marker(client, countries, na_values):
    text, parquet = countries
    model = daskgbm.train(client, EXACT, Dataset(parquet, label="y", na_values=na_values), 3)
    np.testing.assert_allclose(predictions(model, Dataset(text)), COUNTRIES.y, atol=1e-3)
    np.testing.assert_allclose(predictions(model, Dataset(text, where="country = 'NA'")), [10] * 40, atol=1e-3)
    assert daskgbm.evaluate(client, model, Dataset(text))["rmse"] < 1e-3
    continued = daskgbm.train(client, EXACT, Dataset(text, label="y"), 2, xgb_model=model)
    np.testing.assert_allclose(predictions(continued, Dataset(parquet)), COUNTRIES.y, atol=1e-3)


def test_a_marker_named_for_the_new_data_wins_over_a_stock_models_category(countries):
    model = plain({"eta": 1, "lambda": 0}, COUNTRIES, 3)
    np.testing.assert_array_equal(predictions(model, Dataset(countries[0])), model.inplace_predict(features(COUNTRIES)))
    named = predictions(model, Dataset(countries[0], na_values="NA"))
    np.testing.assert_allclose(named, COUNTRIES.y.replace(10, -10), atol=1e-3)


def test_a_known_class_wins_over_a_null_marker(client, tmp_path):
    frame = pd.DataFrame({"x": [0, 1, 1, 1] * 50, "harm": ["Low", "None", "None", "Low"] * 50})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = daskgbm.train(client, EXACT | {"objective": "binary:logistic"}, Dataset(frame, label="harm"), 3)
    assert daskgbm.evaluate(client, model, Dataset(tmp_path / "t.csv"))["error"] == 0.25


def test_without_the_default_markers_only_empty_and_named_cells_are_missing(countries):
    table = read(source_of(countries[0], keep_default_na=False, na_values="None"))
    assert table["country"].to_pylist()[:5] == ["NA", "DE", None, None, "FR"]


def test_the_run_and_the_model_remember_that_the_default_markers_are_off(client, countries, tmp_path):
    text, out = countries[0], tmp_path / "run"
    cluster = ["--scheduler", client.scheduler.address, "--device", "cpu"]
    options = ["--label", "y", "--no-keep-default-na", "--rounds", 3, "-p", "eta=1", "-p", "lambda=0"]
    done = run("train", text, *options, "--out", out, *cluster)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(predictions(out, Dataset(text)), COUNTRIES.y, atol=1e-3)
    assert yaml.safe_load((out / "run.yaml").read_text())["keep_default_na"] is False
    done = run("train", "--config", out / "run.yaml", "--out", out, *cluster)
    assert done.returncode == 0, done.stderr
    with pytest.raises(InputError, match="keep_default_na was false and is now not set"):
        daskgbm.train(client, EXACT, Dataset(text, label="y"), 4, out=out)
    (tmp_path / "new.csv").write_text("country,y\nnull,0\nNA,10\n")
    assert len(predictions(out, Dataset(tmp_path / "new.csv", where="country IS NOT NULL"))) == 2


MARKERS = [r"\N", r"\\N", "(null)", "[NULL]", "<nil>", "NaT", "#DIV/0!", "#NAME?", "Err:502", ".a", "No data", "__"]


@pytest.mark.parametrize(
    ("numbers", "marker"),
    [(numbers, marker) for numbers in ([0.5, 1.5, 3.0], [0, 1]) for marker in MARKERS]
    + [([0.5, 1.5, 3.0], marker) for marker in ("M", "k.A.", "xxx", "blank")],
)
def test_a_few_numbers_and_a_marker_are_refused_until_the_marker_is_named(tmp_path, numbers, marker):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{cell},1\n" for cell in [*numbers, marker] * 30))
    with pytest.raises(InputError, match=f"holds {re.escape(repr(marker))}.*--na-value"):
        read(source_of(tmp_path))
    assert read(source_of(tmp_path, na_values=marker))["x"].to_pylist() == [*numbers, None] * 30


@pytest.mark.parametrize("cells", [["1", "X", "2"], ["2", "4", "more"], ["1.6", "2.0", "Electric"], ["a", r"\N"]])
def test_categories_that_include_numbers_stay_categories(tmp_path, cells):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{cell},1\n" for cell in cells * 30))
    assert read(source_of(tmp_path))["x"].to_pylist() == cells * 30


def test_numbers_below_a_long_run_of_markers_are_refused(client, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "\\N,1\n" * 60_000 + "0.5,1\n1.5,2\n")
    with pytest.raises(InputError, match="--na-value"):
        daskgbm.train(client, CPU, Dataset(tmp_path, label="y"), 1)


def test_a_run_that_began_before_a_marker_was_recognised_resumes(client, tmp_path):
    """Version 0.1.0 trained the stored run for two rounds, and took the column ``x`` for categories."""
    stored = shutil.copytree(Path(__file__).parent / "marker-run", tmp_path / "stored")
    data = Dataset(stored / "t.csv", label="y", where="x != '3.0'")
    result = daskgbm.train(client, CPU, data, 4, out=stored / "run")
    frame = pd.read_csv(stored / "t.csv").query("x != '3.0'")
    assert_same_predictions(result.booster, plain({}, frame, 4), features(frame))


def test_a_csv_eval_set_keeps_the_training_sets_categories_and_resumes(client, countries, tmp_path):
    text, parquet = countries
    for rounds in (2, 3):
        evals = [(Dataset(text), "valid")]
        result = daskgbm.train(client, EXACT, Dataset(parquet, label="y"), rounds, evals=evals, out=tmp_path / "run")
        assert result.history["valid"]["rmse"][-1] < 1e-3


def test_one_word_among_a_few_numbers_gives_a_warning(client, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "0.5,1\n1.5,2\nfehlt,3\n" * 20)
    with pytest.warns(UserWarning, match="only numbers and 'fehlt'.*--na-value"):
        daskgbm.train(client, CPU, Dataset(tmp_path, label="y"), 1)
