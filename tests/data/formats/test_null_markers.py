"""Text such as NA, None or \\N is read as missing or as a category, or is refused. It is never silently misread."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, assert_same_predictions, open_source, read_source, run_cli, train_plain, xgboost_features

#: With these parameters, the trees reproduce the mean label of each category.
EXACT_FIT = CPU | {"eta": 1, "lambda": 0}
COUNTRIES = pd.DataFrame({"country": ["NA", "DE", None, "None", " FR"] * 40, "y": [10.0, 0, -10, 5, 20] * 40})


@pytest.fixture
def countries_csv(tmp_path):
    COUNTRIES.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.fixture
def countries_parquet(tmp_path):
    COUNTRIES.to_parquet(tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


def predict_locally(model, data):
    return daskgbm.predict(None, model, data).compute(scheduler="sync").prediction


@pytest.mark.parametrize("na_values", [(), "NA"])
@pytest.mark.slow
def test_a_known_category_wins_over_a_null_marker(client, countries_csv, countries_parquet, na_values):
    model = daskgbm.train(client, EXACT_FIT, Dataset(countries_parquet, label="y", na_values=na_values), 3)
    np.testing.assert_allclose(predict_locally(model, Dataset(countries_csv)), COUNTRIES.y, atol=1e-3)
    np.testing.assert_allclose(
        predict_locally(model, Dataset(countries_csv, where="country = 'NA'")), [10] * 40, atol=1e-3
    )
    assert daskgbm.evaluate(client, model, Dataset(countries_csv))["rmse"] < 1e-3
    continued = daskgbm.train(client, EXACT_FIT, Dataset(countries_csv, label="y"), 2, xgb_model=model)
    np.testing.assert_allclose(predict_locally(continued, Dataset(countries_parquet)), COUNTRIES.y, atol=1e-3)


def test_a_marker_named_for_the_new_data_wins_over_a_plain_xgboost_models_category(countries_csv):
    model = train_plain({"eta": 1, "lambda": 0}, COUNTRIES, 3)
    np.testing.assert_array_equal(
        predict_locally(model, Dataset(countries_csv)), model.inplace_predict(xgboost_features(COUNTRIES))
    )
    with_marker = predict_locally(model, Dataset(countries_csv, na_values="NA"))
    np.testing.assert_allclose(with_marker, COUNTRIES.y.replace(10, -10), atol=1e-3)


def test_a_known_class_wins_over_a_null_marker(client, tmp_path):
    frame = pd.DataFrame({"x": [0, 1, 1, 1] * 50, "harm": ["Low", "None", "None", "Low"] * 50})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = daskgbm.train(client, EXACT_FIT | {"objective": "binary:logistic"}, Dataset(frame, label="harm"), 3)
    assert daskgbm.evaluate(client, model, Dataset(tmp_path / "t.csv"))["error"] == 0.25


def test_without_the_default_markers_only_empty_and_named_cells_are_missing(countries_csv):
    table = read_source(open_source(countries_csv, keep_default_na=False, na_values="None"))
    assert table["country"].to_pylist()[:5] == ["NA", "DE", None, None, "FR"]


@pytest.mark.slow
def test_the_run_and_the_model_remember_that_the_default_markers_are_off(client, countries_csv, tmp_path):
    out = tmp_path / "run"
    cluster_flags = ["--scheduler", client.scheduler.address, "--device", "cpu"]
    options = ["--label", "y", "--no-keep-default-na", "--rounds", 3, "-p", "eta=1", "-p", "lambda=0"]
    process = run_cli("train", countries_csv, *options, "--out", out, *cluster_flags)
    assert process.returncode == 0, process.stderr
    np.testing.assert_allclose(predict_locally(out, Dataset(countries_csv)), COUNTRIES.y, atol=1e-3)
    assert yaml.safe_load((out / "run.yaml").read_text())["keep_default_na"] is False

    process = run_cli("train", "--config", out / "run.yaml", "--out", out, *cluster_flags)
    assert process.returncode == 0, process.stderr

    with pytest.raises(InputError, match="keep_default_na was false and is now not set"):
        daskgbm.train(client, EXACT_FIT, Dataset(countries_csv, label="y"), 4, out=out)

    (tmp_path / "new.csv").write_text("country,y\nnull,0\nNA,10\n")
    assert len(predict_locally(out, Dataset(tmp_path / "new.csv", where="country IS NOT NULL"))) == 2


MARKERS = [r"\N", r"\\N", "(null)", "[NULL]", "<nil>", "NaT", "#DIV/0!", "#NAME?", "Err:502", ".a", "No data", "__"]
#: Beside whole numbers, these words could be categories.
MARKERS_BESIDE_DECIMALS = ["M", "k.A.", "xxx", "blank"]


@pytest.mark.parametrize(
    ("numbers", "marker"),
    [(numbers, marker) for numbers in ([0.5, 1.5, 3.0], [0, 1]) for marker in MARKERS]
    + [([0.5, 1.5, 3.0], marker) for marker in MARKERS_BESIDE_DECIMALS],
)
def test_a_few_numbers_and_a_marker_are_refused_until_the_marker_is_named(tmp_path, numbers, marker):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{cell},1\n" for cell in [*numbers, marker] * 30))
    with pytest.raises(InputError, match=f"holds {re.escape(repr(marker))}.*`na_values="):
        read_source(open_source(tmp_path))
    assert read_source(open_source(tmp_path, na_values=marker))["x"].to_pylist() == [*numbers, None] * 30


@pytest.mark.parametrize("cells", [["1", "X", "2"], ["2", "4", "more"], ["1.6", "2.0", "Electric"], ["a", r"\N"]])
def test_categories_that_include_numbers_stay_categories(tmp_path, cells):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{cell},1\n" for cell in cells * 30))
    assert read_source(open_source(tmp_path))["x"].to_pylist() == cells * 30


def test_numbers_below_a_long_run_of_markers_are_refused(client, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "\\N,1\n" * 60_000 + "0.5,1\n1.5,2\n")
    with pytest.raises(InputError, match="`na_values="):
        daskgbm.train(client, CPU, Dataset(tmp_path, label="y"), 1)


def test_a_run_that_began_before_a_marker_was_recognized_resumes(client, tmp_path):
    """Version 0.1.0 trained the stored run for two rounds, and took the column ``x`` for categories."""
    stored = shutil.copytree(Path(__file__).parent / "marker-run", tmp_path / "stored")
    data = Dataset(stored / "t.csv", label="y", where="x != '3.0'")
    result = daskgbm.train(client, CPU, data, 4, out=stored / "run")
    frame = pd.read_csv(stored / "t.csv").query("x != '3.0'")
    assert_same_predictions(result.booster, train_plain({}, frame, 4), xgboost_features(frame))


def test_a_csv_eval_set_keeps_the_training_sets_categories_and_resumes(
    client, countries_csv, countries_parquet, tmp_path
):
    for rounds in (2, 3):
        evals = [(Dataset(countries_csv), "valid")]
        result = daskgbm.train(
            client, EXACT_FIT, Dataset(countries_parquet, label="y"), rounds, evals=evals, out=tmp_path / "run"
        )
        assert result.history["valid"]["rmse"][-1] < 1e-3


def test_one_word_among_a_few_numbers_gives_a_warning(client, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "0.5,1\n1.5,2\nfehlt,3\n" * 20)
    with pytest.warns(UserWarning, match="only numbers and 'fehlt'.*`na_values="):
        daskgbm.train(client, CPU, Dataset(tmp_path, label="y"), 1)
