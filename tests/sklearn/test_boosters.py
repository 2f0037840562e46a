"""An estimator's model is saved where the user asked for it, or not at all."""

import fsspec
import pytest
import xgboost

from daskgbm import InputError
from daskgbm.sklearn.boosters import save_booster


@pytest.fixture
def booster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return xgboost.train({}, xgboost.DMatrix([[0.0], [1.0]], [0.0, 1.0]), 1)


@pytest.mark.parametrize("url", ["memory:///saved.ubj", "memory://saved/model.ubj"])
def test_a_url_is_never_taken_for_a_local_path(booster, tmp_path, url):
    save_booster(booster, url, "regressor")
    system, path = fsspec.url_to_fs(url)
    assert system.cat_file(path) == booster.save_raw()
    assert not list(tmp_path.iterdir())
    system.rm(path)


@pytest.mark.parametrize("location", ["models/", "s3://bucket", "s3://bucket/models/"])
def test_a_location_without_a_file_name_is_refused(booster, tmp_path, location):
    with pytest.raises(InputError, match=f"^{location} names a folder or a bucket"):
        save_booster(booster, location, "regressor")
    assert not list(tmp_path.iterdir())
