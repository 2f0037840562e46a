"""The classifier, the regressor and the ranker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
import scipy.special
from sklearn.base import ClassifierMixin, RegressorMixin

from daskgbm import api
from daskgbm.data.collection import is_lazy
from daskgbm.data.dataset import Dataset
from daskgbm.errors import InputError
from daskgbm.model.document import objective_params
from daskgbm.sklearn import inputs
from daskgbm.sklearn.base import Estimator

_FOR_TWO, _FOR_MORE = ("logloss", "error"), ("mlogloss", "merror")
#: The objectives that give probabilities, and the metric that counts their mistakes.
_ERRORS = {
    "binary:logistic": "error",
    "binary:logitraw": "error@0",
    "multi:softprob": "merror",
    "multi:softmax": "merror",
}


class _ByRow(Estimator):
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        verbose: bool | int = False,
    ) -> Self:
        """Train on a `daskgbm.Dataset`, or on anything that one takes and its labels.

        ``eval_set`` is a list of datasets or of pairs, which are named ``validation_0`` and so on.
        """
        return self._fit(X, y, eval_set, verbose, weight=(sample_weight, sample_weight_eval_set))


@dataclass(kw_only=True, repr=False, eq=False)
class DaskGBMClassifier(ClassifierMixin, _ByRow):  # type: ignore[misc]
    """For two classes or more. Parameters are named as in XGBoost and `daskgbm.train`."""

    class_weight: str | Mapping[Any, float] | None = None

    def predict_proba(self, X: Any) -> Any:
        """A column for each of ``classes_``: an array, or a lazy Dask DataFrame for a Dataset or a Dask collection."""
        margins = self._predictions(X, margins=True)
        if not is_lazy(margins):
            return _shares(margins)
        return margins.map_partitions(_share_frame, self.classes_, meta=_share_frame(margins._meta, self.classes_))

    def predict(self, X: Any) -> Any:
        """The likeliest class: an array, or a lazy Dask Series."""
        margins = self._predictions(X, margins=True)
        return _lazy_classes(margins, self.classes_) if is_lazy(margins) else _likeliest(margins, self.classes_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. Rows that are not in memory are streamed."""
        if not inputs.is_streamed(X):
            return float(super().score(X, y, sample_weight))
        data, booster = inputs.dataset_of(X, label=y, weight=sample_weight), self.get_booster()
        metric = _ERRORS[objective_params(booster)["objective"]]
        (error,) = api.evaluate(self.client, booster, data, metrics=metric, scratch=self.scratch).values()
        return 1 - error

    def _fit(self, X: Any, y: Any, eval_set: Any, verbose: bool | int, **columns: tuple[Any, Any]) -> Self:
        super()._fit(X, y, eval_set, verbose, **columns)
        params = objective_params(self.get_booster())
        classes = np.array(self._model.classes or range(int(params.get("num_class", 2))))
        dtype = None if y is None or is_lazy(y) or hasattr(y, "__cuda_array_interface__") else np.asarray(y).dtype
        self.classes_ = classes.astype(dtype or (object if classes.dtype.kind == "U" else classes.dtype))
        return self

    def _labels(self, y: Any) -> Any:
        return inputs.labels_of(self, y, classes=True, several=False)

    def _objective(self, params: Mapping[str, Any]) -> tuple[str, bool]:
        if "objective" in params:
            if params["objective"] not in _ERRORS:
                raise InputError(f"A classifier's objective is one of {', '.join(_ERRORS)}.")
            return params["objective"], False
        metrics = {str(own).partition("@")[0] for own in np.atleast_1d(params.get("eval_metric", ()))}
        if metrics.intersection(_FOR_TWO) or "scale_pos_weight" in params:
            return "binary:logistic", False
        return "multi:softprob", not metrics.intersection(_FOR_MORE) and "num_class" not in params


class DaskGBMRegressor(RegressorMixin, _ByRow):  # type: ignore[misc]
    """For one target or several. Parameters are named as in XGBoost and `daskgbm.train`."""

    _default_objective = "reg:squarederror"

    def predict(self, X: Any) -> Any:
        """An array, or for a Dataset or a Dask collection a lazy Dask Series, or DataFrame for several outputs."""
        return _squeezed(self._predictions(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the targets. Rows that are not in memory are streamed."""
        if not inputs.is_streamed(X):
            return float(super().score(X, y, sample_weight))
        labels, predictions, weights = self._outcomes(X, y, sample_weight)
        pairs = zip(labels.columns, predictions.columns, strict=True)
        truths, guesses = zip(*((labels[own].astype(float), predictions[other]) for own, other in pairs), strict=True)

        def mean(columns: Iterable[Any]) -> Any:
            total, sums = dask.compute(weights.sum(), [(weights * own).sum() for own in columns], scheduler=self.client)
            return np.array(sums) / total

        # In two passes: the squares of large labels would swallow their variance.
        centres = [*mean(truths), *guesses]
        spread, error = np.split(mean((own - other) ** 2 for own, other in zip(truths * 2, centres, strict=True)), 2)
        return float(np.mean(1 - np.divide(error, spread, out=1.0 * (error > 0), where=spread > 0)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _labels(self, y: Any) -> Any:
        return inputs.labels_of(self, y, classes=False, several=True)


class DaskGBMRanker(Estimator):
    """For rows that form queries. Parameters are named as in XGBoost and `daskgbm.train`.

    The queries are the argument ``qid``, those of a `daskgbm.Dataset`, or a frame's column named ``qid``.
    """

    _default_objective = "rank:ndcg"

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        qid: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        verbose: bool | int = False,
    ) -> Self:
        """A query's rows must be next to each other. ``eval_qid`` has an entry for each of ``eval_set``."""
        return self._fit(X, y, eval_set, verbose, qid=(qid, eval_qid))

    def predict(self, X: Any) -> Any:
        """Scores to sort a query's rows by: an array, or a lazy Dask Series."""
        return _squeezed(self._predictions(X))

    def score(self, X: Any, y: Any = None, qid: Any = None) -> float:
        """The last of ``eval_metric``, or else the objective's own metric."""
        data = self._dataset(X, y, reset=False, qid=qid)
        return [*api.evaluate(self.client, self.get_booster(), data, scratch=self.scratch).values()][-1]

    def _dataset(self, X: Any, y: Any, *, reset: bool, **columns: Any) -> Dataset:
        if "qid" in getattr(X, "column_names", getattr(X, "columns", ())):
            if columns["qid"] is not None:
                raise InputError("X has a column named qid, so give no qid beside it.")
            columns["qid"] = "qid"
        return super()._dataset(X, y, reset=reset, **columns)


def _squeezed(predictions: Any) -> Any:
    return predictions["prediction"] if is_lazy(predictions) and len(predictions.columns) == 1 else predictions


def _shares(margins: Any) -> Any:
    margins = np.asarray(margins, np.float64)
    if margins.ndim == 1 or margins.shape[1] == 1:
        return scipy.special.expit(np.column_stack([-margins, margins]))
    return scipy.special.softmax(margins, axis=1)


def _share_frame(margins: pd.DataFrame, classes: Any) -> pd.DataFrame:
    return pd.DataFrame(_shares(margins), margins.index, classes)


def _likeliest(margins: Any, classes: Any) -> Any:
    found = classes[_shares(margins).argmax(axis=1)]
    return pd.Series(found, margins.index, classes.dtype, "prediction") if isinstance(margins, pd.DataFrame) else found


def _lazy_classes(margins: Any, classes: Any) -> Any:
    return margins.map_partitions(_likeliest, classes, meta=_likeliest(margins._meta, classes))
