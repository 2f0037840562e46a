"""The spelling and the validation of XGBoost's parameters."""

import numpy as np
import pandas as pd
import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.training.driver.fingerprint import changed_arguments
from daskgbm.xgb.params import validate_params
from tests.helpers import CPU, mixed_table, write_parquet


@pytest.mark.parametrize("old_params", [{"tree_method": "gpu_hist"}, {"predictor": "gpu_predictor"}, {"gpu_id": 0}])
def test_old_gpu_parameters_are_translated(notices, old_params):
    params = validate_params(old_params)
    assert params.device == "auto"
    assert validate_params(old_params | {"device": "cuda"}).device == "cuda"
    assert dict(params.values) in ({}, {"tree_method": "hist"})
    assert f"{next(iter(old_params))}=" in notices.getvalue()
    assert validate_params(old_params | {"device": "cpu"}).device == "cpu"


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"max_dept": 3}, {}, r"Unknown parameter 'max_dept'\. Did you mean 'max_depth'\?"),
        ({"max_dept": 3, "verbosity": 0}, {}, "Unknown parameter"),
        ({"max_depth": "deep"}, {}, "max_depth"),
        ({"subsample": 2}, {}, "subsample"),
        ({"objective": "binary:logistc"}, {}, "Did you mean 'binary:logistic'"),
        ({"objective": "binary"}, {}, "Did you mean 'binary:logistic'"),
        ({"objective": "multiclass", "num_class": 3}, {}, "Did you mean 'multi:softprob'"),
        ({"objective": "regression"}, {}, "Did you mean 'reg:squarederror'"),
        ({"eval_metric": "binary_logloss"}, {}, "Did you mean 'logloss'"),
        ({"feature_fraction": 0.5}, {}, "Did you mean 'colsample_bytree'"),
        ({"eval_metric": "accuracy"}, {}, "accuracy"),
        ({"eval_metric": "ams@0.1"}, {}, "not supported"),
        ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, {}, "own position bias"),
        ({}, {"obj": "squared"}, "must be a function"),
        ({}, {"callbacks": [print]}, "must be an xgboost.callback.TrainingCallback"),
        ({}, {"xgb_model": 3}, "A model is a Booster"),
        ({"tree_method": "exact"}, {}, "tree_method=exact"),
        ({"eta": 0.1, "learning_rate": 0.2}, {}, "given twice"),
        ({"n_estimators": 5}, {}, "num_boost_round"),
        ({"device": "tpu"}, {}, "Unknown device"),
        ({}, {"tier": "ram"}, "Unknown tier"),
        ({}, {"memory_limit": "lots"}, "must be a size"),
        ({}, {"num_boost_round": 0}, "1 or more"),
        ({}, {"early_stopping_rounds": 3}, "needs an eval set"),
    ],
)
def test_wrong_arguments_are_refused_before_any_file_is_read(params, options, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(None, params, Dataset("/nowhere", label="y"), **options)


def test_a_parameter_without_effect_gets_a_notice(notices):
    validate_params({"huber_slope": 2})
    assert "huber_slope has no effect" in notices.getvalue()


def test_numpy_values_give_the_same_run_as_python_values(client, tmp_path):
    data = Dataset(write_parquet(mixed_table(), tmp_path / "data"), label="y")
    python_params = {
        "objective": "reg:quantileerror",
        "quantile_alpha": [0.25, 0.75],
        "eval_metric": ["quantile"],
        "max_depth": 3,
        "monotone_constraints": {"a": 1},
        "interaction_constraints": [["a", "b"], ["count", "city"]],
    }
    numpy_params = {
        np.str_("objective"): np.str_("reg:quantileerror"),
        "quantile_alpha": [np.float64(0.25), np.float32(0.75)],
        "eval_metric": pd.Series(["quantile"]),
        "max_depth": np.int64(3),
        "monotone_constraints": {np.str_("a"): np.int8(1)},
        "interaction_constraints": [np.array(["a", "b"]), pd.Index(["count", "city"])],
    }
    options = {"early_stopping_rounds": 5, "valid_fraction": 0.25, "checkpoint_every": 2, "stall_timeout": 90}
    options |= {"memory_limit": 2**31, "verbose_eval": 100, "tier": "disk"}
    numpy_options = {name: np.array(value)[()] for name, value in options.items()}

    numpy_result = daskgbm.train(client, CPU | numpy_params, data, np.int64(3), **numpy_options, out=tmp_path / "numpy")
    python_result = daskgbm.train(client, CPU | python_params, data, 3, **options, out=tmp_path / "plain")
    assert numpy_result.booster.get_dump() == python_result.booster.get_dump()
    assert (tmp_path / "numpy/run.yaml").read_text() == (tmp_path / "plain/run.yaml").read_text()

    # The stored arguments are the same too, so that either spelling resumes the other's run.
    resumed = daskgbm.train(client, CPU | python_params, data, 4, **options, out=tmp_path / "numpy")
    assert resumed.plan.rows == numpy_result.plan.rows


def test_a_run_that_stored_numpy_constraints_as_text_still_resumes():
    stored = {"monotone_constraints": {"a": "1"}, "interaction_constraints": ["[0 1]", "[2]"]}
    assert changed_arguments(stored, {"monotone_constraints": {"a": 1}, "interaction_constraints": [[0, 1], [2]]}) == []
    changed = {"monotone_constraints": {"a": -1}, "interaction_constraints": [[0], [1, 2]]}
    assert len(changed_arguments(stored, changed)) == 2
