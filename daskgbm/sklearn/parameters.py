"""The constructor arguments of the estimators: those of XGBoost's Dask estimators, and daskgbm's own."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, clone
from xgboost.callback import TrainingCallback

from daskgbm.events import notice

T = TypeVar("T")

_DATA_ARGUMENTS = {"missing", "feature_types", "feature_weights", "class_weight", "valid_fraction"}
_TRAINING_ARGUMENTS = {"n_estimators", "early_stopping_rounds", "maximize", "callbacks"}
_PLANNING_ARGUMENTS = {"tier", "resample_fraction", "memory_limit", "device_memory_limit", "scratch"}
#: These arguments of XGBoost's estimators have no effect. In daskgbm, text is always categorical, parameters are always
#: validated, a query is never split, and the driver connects the workers.
_IGNORED_ARGUMENTS = {"enable_categorical", "validate_parameters", "allow_group_split", "coll_cfg"}
#: Every argument that is not in this set goes to the booster.
_NOT_BOOSTER_PARAMS = {
    *_DATA_ARGUMENTS,
    *_TRAINING_ARGUMENTS,
    *_PLANNING_ARGUMENTS,
    *_IGNORED_ARGUMENTS,
    "importance_type",
    "params",
}
_SEED_LIMIT = 2**31


def accept_booster_params(cls: type[T]) -> type[T]:
    """Let a dataclass's constructor also take any booster parameter by name, as XGBoost's ``**kwargs`` does."""
    initialize = cls.__init__
    signature = inspect.signature(initialize)

    @functools.wraps(initialize)
    def initialize_with_others(self: Any, **arguments: Any) -> None:
        field_values = {name: value for name, value in arguments.items() if name in signature.parameters}
        other_params = {name: value for name, value in arguments.items() if name not in signature.parameters}
        initialize(self, **field_values)
        if other_params:
            self.set_params(**other_params)

    kwargs = inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)
    initialize_with_others.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), kwargs]
    )
    cls.__init__ = initialize_with_others  # type: ignore[method-assign]
    return cls


@accept_booster_params
@dataclass(kw_only=True, repr=False, eq=False)
class Parameters(BaseEstimator):  # type: ignore[misc]
    """The base class that holds an estimator's constructor arguments, for ``get_params``, ``set_params`` and ``clone``.

    The fields' names are stored in users' pickles.
    """

    # Each field needs a plain default: an older pickle lacks the field, and then reads the default from the class.
    n_estimators: int | None = 100
    objective: str | Callable[..., Any] | None = None
    eval_metric: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None = None
    early_stopping_rounds: int | None = None
    maximize: bool | None = None
    callbacks: Sequence[TrainingCallback] | None = None
    valid_fraction: float | None = None

    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    max_bin: int | None = None
    grow_policy: str | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    gamma: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    subsample: float | None = None
    sampling_method: str | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    scale_pos_weight: float | None = None
    base_score: float | Sequence[float] | None = None
    num_parallel_tree: int | None = None
    monotone_constraints: Mapping[str, int] | Sequence[int] | str | None = None
    interaction_constraints: Sequence[Sequence[str | int]] | str | None = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    multi_strategy: str | None = None
    booster: str | None = None
    tree_method: str | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    device: str | None = None
    n_jobs: int | None = None
    verbosity: int | None = None
    params: Mapping[str, Any] | None = None

    missing: float | None = np.nan
    feature_types: Sequence[str] | None = None
    feature_weights: Any = None
    importance_type: str | None = None
    enable_categorical: bool = True
    validate_parameters: bool | None = None
    coll_cfg: Any = None

    tier: str = "auto"
    resample_fraction: float | None = None
    memory_limit: str | int | None = None
    device_memory_limit: str | int | None = None
    scratch: str | None = None

    #: The booster parameters that are not fields. An instance gets a mapping of its own with its first such parameter.
    #: The type is given by a cast, because an annotation would make this attribute a field.
    _other_params = cast(Mapping[str, Any], MappingProxyType({}))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._other_params}

    def set_params(self, **params: Any) -> Self:
        """Set any argument of the constructor. The name of a booster parameter is checked by ``fit``."""
        for name in params.keys() & self._get_inherited_fields().keys():
            setattr(self, name, params.pop(name))

        # scikit-learn's own set_params refuses any name that the constructor does not declare.
        declared_names = self._get_param_names()
        undeclared_names = [name for name in params if name.partition("__")[0] not in declared_names]
        other_params = {name: params.pop(name) for name in undeclared_names}
        if "client" in other_params:
            self.client = other_params.pop("client")
        if other_params:
            self._other_params = {**self._other_params, **other_params}

        super().set_params(**params)
        return self

    def __sklearn_clone__(self) -> Self:
        copy: Self = super().__sklearn_clone__()
        return copy.set_params(**clone(self._get_inherited_fields(), safe=False))

    def _get_inherited_fields(self) -> dict[str, Any]:
        """Return the fields that a subclass's constructor does not name, which ``get_params`` therefore omits."""
        declared_names = self._get_param_names()
        names = [field.name for field in fields(self) if field.init and field.name not in declared_names]
        return {name: getattr(self, name) for name in names}

    def _get_arguments(self) -> dict[str, Any]:
        """Return every field and every other booster parameter, by name."""
        return self._get_inherited_fields() | self.get_params(deep=False)

    def _get_train_options(self) -> dict[str, Any]:
        """Return the arguments that are not XGBoost's parameters. Most are options of `daskgbm.train`."""
        return {name: value for name, value in self._get_arguments().items() if name in _NOT_BOOSTER_PARAMS}

    def _list_booster_params(self) -> list[tuple[str, Any]]:
        """Return the booster parameters that are set.

        The result is a list of pairs and not a dict, so that training can refuse a parameter with two different values.
        """
        if self.coll_cfg is not None:
            notice("Ignoring `coll_cfg=`: daskgbm connects its workers itself.")

        arguments = self._get_arguments()
        if isinstance(self.random_state, np.random.RandomState):
            arguments["random_state"] = int(self.random_state.randint(_SEED_LIMIT))
        elif isinstance(self.random_state, np.random.Generator):
            arguments["random_state"] = int(self.random_state.integers(_SEED_LIMIT))

        pairs = [(name, value) for name, value in arguments.items() if name not in _NOT_BOOSTER_PARAMS]
        pairs += (self.params or {}).items()
        return [(name, value) for name, value in pairs if value is not None]
