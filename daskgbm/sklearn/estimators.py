"""The classifier, the regressor and the ranker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
import scipy.special
import xgboost
from sklearn.base import ClassifierMixin, RegressorMixin

from daskgbm import api
from daskgbm.data.core.collection import is_lazy
from daskgbm.data.dataset import Dataset
from daskgbm.errors import InputError
from daskgbm.sklearn import inputs
from daskgbm.sklearn.base import Estimator, IterationRange
from daskgbm.sklearn.lazy import make_indexable
from daskgbm.sklearn.parameters import accept_booster_params
from daskgbm.xgb import lightgbm_names
from daskgbm.xgb.model_json import objective_params
from daskgbm.xgb.params import suggest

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
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int = False,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on a `daskgbm.Dataset`, or on anything that one takes and its labels.

        ``eval_set`` is a list of datasets or of pairs, which are named ``validation_0`` and so on. ``xgb_model`` is a
        fitted estimator, a booster, a model file or a run folder, to which ``n_estimators`` rounds are added.
        """
        columns = {
            "weight": (sample_weight, sample_weight_eval_set),
            "base_margin": (base_margin, base_margin_eval_set),
        }
        return self._fit(X, y, columns, eval_set, verbose, xgb_model, feature_weights)


class _Numeric(Estimator):
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Any:
        """Return an array, or for streamed rows a lazy Dask Series, or a lazy DataFrame for several outputs.

        Features are matched by name, whatever ``validate_features`` says.
        """
        values = self._predictions(X, margins=output_margin, base_margin=base_margin, iteration_range=iteration_range)
        return _squeezed(values, X)


@accept_booster_params
@dataclass(kw_only=True, repr=False, eq=False)
class DaskGBMClassifier(ClassifierMixin, _ByRow):  # type: ignore[misc]
    """For two classes or more. Parameters are named as in XGBoost and `daskgbm.train`."""

    class_weight: str | Mapping[Any, float] | None = None

    _kind = "classifier"

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: IterationRange = None
    ) -> Any:
        """Return a column for each of ``classes_``: an array, or for streamed rows a lazy Dask DataFrame.

        That frame also takes an array's index, so ``predict_proba(X)[:, 1]`` works for any X.
        """
        margins = self._predictions(X, margins=True, base_margin=base_margin, iteration_range=iteration_range)
        if not is_lazy(margins):
            return _shares(margins)
        meta = _share_frame(margins._meta, self.classes_)
        return make_indexable(margins.map_partitions(_share_frame, self.classes_, meta=meta), X)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Any:
        """Return the likeliest class: an array, or for streamed rows a lazy Dask Series.

        Features are matched by name, whatever ``validate_features`` says.
        """
        margins = self._predictions(X, margins=True, base_margin=base_margin, iteration_range=iteration_range)
        if output_margin:
            return _squeezed(margins, X)
        return _lazy_classes(margins, self.classes_) if is_lazy(margins) else _likeliest(margins, self.classes_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. Rows that are not in memory are streamed."""
        if not inputs.is_streamed(X):
            return float(super().score(X, y, sample_weight))
        data, booster = inputs.dataset_of(X, label=y, weight=sample_weight), self.get_booster()
        metric = _ERRORS[objective_params(booster)["objective"]]
        (error,) = api.evaluate(self.client, booster, data, metrics=metric, scratch=self.scratch).values()
        return 1 - error

    def _set_model(self, booster: xgboost.Booster, history: dict[str, dict[str, list[float]]], y: Any = None) -> None:
        params = objective_params(booster)
        _require_probabilities(params["objective"])
        super()._set_model(booster, history)
        classes = np.array(self._model.classes or range(int(params.get("num_class", 2))))
        dtype = None if y is None or is_lazy(y) or hasattr(y, "__cuda_array_interface__") else np.asarray(y).dtype
        if classes.dtype.kind == "U" and dtype is not None and dtype.kind == "U":
            dtype = np.promote_types(dtype, classes.dtype)  # An earlier model may have a longer class than y has.
        self.classes_ = classes.astype(dtype or (object if classes.dtype.kind == "U" else classes.dtype))

    def _labels(self, y: Any) -> Any:
        return inputs.labels_of(self, y, classes=True, several=False)

    def _objective(self, params: Mapping[str, Any]) -> tuple[str, bool]:
        if "objective" in params:
            _require_probabilities(params["objective"])
            return params["objective"], False
        metrics = {str(own).partition("@")[0] for own in np.atleast_1d(params.get("eval_metric", ()))}
        if metrics.intersection(_FOR_TWO) or params.get("scale_pos_weight", 1) != 1:
            return "binary:logistic", False
        return "multi:softprob", not metrics.intersection(_FOR_MORE) and "num_class" not in params


class DaskGBMRegressor(RegressorMixin, _ByRow, _Numeric):  # type: ignore[misc]
    """For one target or several. Parameters are named as in XGBoost and `daskgbm.train`."""

    _default_objective = "reg:squarederror"
    _kind = "regressor"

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


@accept_booster_params
@dataclass(kw_only=True, repr=False, eq=False)
class DaskGBMRanker(_Numeric):
    """For rows that form queries. Parameters are named as in XGBoost and `daskgbm.train`.

    The queries are the argument ``qid``, those of a `daskgbm.Dataset`, or a frame's column named ``qid``.
    """

    allow_group_split: bool = False

    _default_objective = "rank:ndcg"
    _kind = "ranker"

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: bool | int = False,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on rows in which each query's rows are next to each other.

        ``group`` gives the size of each query, in place of ``qid``. ``sample_weight`` has a value for each row, or for
        each query if the weights and the queries are in memory. Each argument for the eval sets is a list.
        """
        if eval_group is not None:
            eval_qid = [inputs.number_queries(sizes, eval_qid) for sizes in eval_group]
        columns = {
            "qid": (inputs.number_queries(group, qid), eval_qid),
            "weight": (sample_weight, sample_weight_eval_set),
            "base_margin": (base_margin, base_margin_eval_set),
        }
        return self._fit(X, y, columns, eval_set, verbose, xgb_model, feature_weights)

    def score(self, X: Any, y: Any = None, qid: Any = None) -> float:
        """The last of ``eval_metric``, or else the objective's own metric."""
        data = self._dataset(X, y, reset=False, qid=qid)
        return [*api.evaluate(self.client, self.get_booster(), data, scratch=self.scratch).values()][-1]

    def _dataset(self, X: Any, y: Any, *, reset: bool, **columns: Any) -> Dataset:
        if "qid" in getattr(X, "column_names", getattr(X, "columns", ())):
            if columns["qid"] is not None:
                raise InputError("X has a column named qid, so give no qid beside it.")
            columns["qid"] = "qid"
        if columns.get("weight") is not None and not isinstance(X, Dataset):
            queries = X[columns["qid"]] if isinstance(columns["qid"], str) else columns["qid"]
            columns["weight"] = inputs.repeat_query_weights(columns["weight"], queries)
        return super()._dataset(X, y, reset=reset, **columns)


def _require_probabilities(objective: str) -> None:
    if objective not in _ERRORS:
        suggestion = suggest(objective, lightgbm_names.OBJECTIVES, ())
        raise InputError(f"A classifier's objective is one of {', '.join(_ERRORS)}, not {objective}.{suggestion}")


def _squeezed(predictions: Any, rows: Any) -> Any:
    if not is_lazy(predictions):
        return predictions
    return predictions["prediction"] if len(predictions.columns) == 1 else make_indexable(predictions, rows)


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
