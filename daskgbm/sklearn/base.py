"""What the estimators share: their parameters, training, and predicting in memory or on the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import xgboost
from distributed import Client
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from daskgbm import api
from daskgbm.data.dataset import Dataset, spec_of
from daskgbm.errors import InputError
from daskgbm.model.importance import importance
from daskgbm.model.schema import schema_of
from daskgbm.serving.model import Model
from daskgbm.sklearn import inputs
from daskgbm.training.datasets import Validation
from daskgbm.training.request import Request
from daskgbm.training.running import Outputs, cluster_for, run

_NOT_THE_BOOSTERS = (
    *("n_estimators", "early_stopping_rounds", "valid_fraction", "class_weight", "params"),
    *("tier", "resample_fraction", "memory_limit", "device_memory_limit", "scratch"),
)


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    n_estimators: int = 100
    objective: str | None = None
    eval_metric: str | Sequence[str] | None = None
    early_stopping_rounds: int | None = None
    valid_fraction: float | None = None
    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    max_bin: int | None = None
    min_child_weight: float | None = None
    gamma: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    subsample: float | None = None
    colsample_bytree: float | None = None
    random_state: int | np.random.RandomState | None = None
    device: str | None = None
    params: Mapping[str, Any] | None = None
    tier: str = "auto"
    resample_fraction: float | None = None
    memory_limit: str | int | None = None
    device_memory_limit: str | int | None = None
    scratch: str | None = None

    _default_objective: ClassVar[str]

    @property
    def client(self) -> Client | None:
        """By default the current one, or else a local cluster for each fit. Clones share it, and a pickle has none."""
        return getattr(self, "_client", None)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def get_booster(self) -> xgboost.Booster:
        """A copy of the plain XGBoost model."""
        check_is_fitted(self)
        return self._model.booster

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The mean gain of each feature's splits, scaled to a sum of 1, as in XGBoost's estimators."""
        gains = importance(self.get_booster(), "gain")
        values = np.array([gains.get(name, 0.0) for name in self._model.features])
        return np.asarray(values / (values.sum() or 1))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        if self.client is not None:
            clone.client = self.client
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _fit(self, X: Any, y: Any, eval_set: Any, verbose: bool | int, **columns: tuple[Any, Any]) -> Self:
        """Each of ``columns`` has the training set's values, and a list of the eval sets'."""
        train = self._dataset(X, y, reset=True, **{name: own for name, (own, _) in columns.items()})
        entries = [eval_set] if isinstance(eval_set, Dataset) else list(eval_set or ())
        if any(each is not None and len(each) != len(entries) for _, each in columns.values()):
            raise InputError("The weights or queries of the eval sets must be a list with an entry for each.")
        evals = []
        for place, entry in enumerate(entries):
            if not isinstance(entry, Dataset) and (not isinstance(entry, tuple | list) or len(entry) != 2):
                raise InputError("eval_set must be a list of pairs (X, y), or of Datasets.")
            rows, labels = (entry, None) if isinstance(entry, Dataset) else entry
            own = {name: None if each is None else each[place] for name, (_, each) in columns.items()}
            same = rows is X and labels is y and all(own[name] is columns[name][0] for name in own)
            evals.append((train if same else self._dataset(rows, labels, reset=False, **own), f"validation_{place}"))

        request = self._request(train, evals)
        result = run(request, cluster_for(self.client, request), Outputs(every=int(verbose)))
        self._model, self.evals_result_ = Model(result.booster), result.history
        for stale in ("best_iteration_", "best_score_", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        if result.booster.attr("best_iteration") is not None:
            self.best_iteration_, self.best_score_ = result.booster.best_iteration, result.booster.best_score
        layout = schema_of(result.booster).layout
        self.n_features_in_ = layout.width
        if layout.named:
            self.feature_names_in_ = np.array(layout.names, object)
        return self

    def _dataset(self, X: Any, y: Any, *, reset: bool, **columns: Any) -> Dataset:
        rows = inputs.checked(self, X, reset=reset)
        return inputs.dataset_of(rows, label=y if isinstance(X, Dataset) else self._labels(y), **columns)

    def _labels(self, y: Any) -> Any:
        return inputs.labels_of(self, y, classes=False, several=False)

    def _request(self, train: Dataset, evals: list[tuple[Dataset, str]]) -> Request:
        own = self.get_params(deep=False)
        if isinstance(self.random_state, np.random.RandomState):
            own["random_state"] = int(self.random_state.randint(2**31))
        params = [(name, value) for name, value in own.items() if name not in _NOT_THE_BOOSTERS and value is not None]
        params += (self.params or {}).items()
        objective, adapts = self._objective(dict(params))
        request = Request.of(
            [*params, ("objective", objective)],
            train,
            self.n_estimators,
            evals=evals,
            validation=Validation(fraction=self.valid_fraction),
            class_weight=own.get("class_weight"),
            early_stopping_rounds=self.early_stopping_rounds,
            tier=self.tier,
            resample_fraction=self.resample_fraction,
            memory_limit=self.memory_limit,
            device_memory_limit=self.device_memory_limit,
            scratch=self.scratch,
        )
        return replace(request, settings=replace(request.settings, binary_if_two=adapts))

    def _objective(self, params: Mapping[str, Any]) -> tuple[str, bool]:
        """And whether it gives way to the binary one for two classes."""
        return params.get("objective", self._default_objective), False

    def _predictions(self, X: Any, *, keep: Sequence[str] = (), margins: bool = False) -> Any:
        """An array for rows in memory, and otherwise a lazy Dask DataFrame."""
        check_is_fitted(self)
        if inputs.is_streamed(X):
            return api.predict(self.client, self._model.booster, X, keep=keep, output_margin=margins)
        return self._model.predict(inputs.checked(self, X, reset=False), output_margin=margins)

    def _outcomes(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """For streamed rows that have a label: lazy frames of their labels and predictions, and their weights."""
        data = inputs.dataset_of(X, label=y, weight=sample_weight)
        spec, layout = spec_of(data, "X"), schema_of(self.get_booster()).layout
        labels = list(spec.labels or layout.targets or [layout.label])
        kept = [*labels, *filter(None, [spec.weight])]
        frame = self._predictions(data, keep=kept).dropna(subset=labels)
        weights = frame[spec.weight] if spec.weight else frame[labels[0]].notnull().astype(float)
        return frame[labels], frame.drop(columns=kept), weights
