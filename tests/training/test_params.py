import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.training.params import settings_of


@pytest.mark.parametrize("old", [{"tree_method": "gpu_hist"}, {"predictor": "gpu_predictor"}, {"gpu_id": 0}])
def test_old_gpu_parameters_are_translated(notices, old):
    settings = settings_of(old)
    assert settings.device == "auto"
    assert settings_of(old | {"device": "cuda"}).device == "cuda"
    assert dict(settings.params) in ({}, {"tree_method": "hist"})
    assert f"{next(iter(old))}=" in notices.getvalue()
    assert settings_of(old | {"device": "cpu"}).device == "cpu"


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"max_dept": 3}, {}, r"Unknown parameter 'max_dept'\. Did you mean 'max_depth'\?"),
        ({"max_dept": 3, "verbosity": 0}, {}, "Unknown parameter"),
        ({"max_depth": "deep"}, {}, "max_depth"),
        ({"subsample": 2}, {}, "subsample"),
        ({"objective": "binary:logistc"}, {}, "Did you mean 'binary:logistic'"),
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
    settings_of({"huber_slope": 2})
    assert "huber_slope has no effect" in notices.getvalue()
