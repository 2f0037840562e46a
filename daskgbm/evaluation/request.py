"""What is to be evaluated: the model's task, the metrics, and the dataset's columns for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import xgboost

from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.roles import Roles, evaluation_roles
from daskgbm.data.source import Source
from daskgbm.encoding.layout import Layout
from daskgbm.errors import InputError
from daskgbm.model.schema import read_schema
from daskgbm.text import format_count
from daskgbm.xgb import objectives
from daskgbm.xgb.model_json import objective_params
from daskgbm.xgb.params import GLOBAL_METRICS, BoosterParams, validate_params

#: By how the objective's name begins. Any other has XGBoost's default.
_USUAL = {
    "binary:logistic": ("logloss", "auc", "aucpr", "error"),
    "multi:": ("mlogloss", "merror"),
    "reg:squarederror": ("rmse", "mae"),
}


@dataclass(frozen=True)
class EvalRequest:
    booster: xgboost.Booster
    spec: DatasetSpec
    params: BoosterParams
    device: str

    @classmethod
    def build(cls, booster: xgboost.Booster, spec: DatasetSpec, metrics: Sequence[str], device: str) -> "EvalRequest":
        """Refuses what can be refused before any cluster starts."""
        schema, params = read_schema(booster), objective_params(booster)
        layout, objective = schema.layout, params["objective"]
        if objective == "survival:cox" or "cox-nloglik" in metrics:
            raise InputError("Cox's likelihood compares each row with all others, so it cannot be streamed.")
        usual = next((own for prefix, own in _USUAL.items() if objective.startswith(prefix)), ())
        if spec.qid is not None:
            usual = tuple(name for name in usual if name not in GLOBAL_METRICS)
        settings = validate_params(params | {"eval_metric": list(metrics or (*schema.metrics, *usual))})

        labels = spec.labels or (() if objective == "survival:aft" else layout.targets or (layout.label,))
        spec = replace(schema.select_features(spec.read_like(schema.text)), labels=tuple(filter(None, labels)))
        if spec.collection is not None and spec.named and layout.named:  # Its other columns need not be computed.
            margins = spec.margins or tuple(name for name in layout.margins if name in spec.collection.columns)
            features = tuple(name for name, kind in layout.kinds.items() if kind is not Kind.EMPTY)
            spec = replace(spec, features=features, exclude=(), margins=margins)
        return cls(booster, spec, settings, device)

    def roles(self, source: Source, layout: Layout, outputs: int) -> tuple[Roles, BoosterParams]:
        """Without features. ``layout`` is under the dataset's names."""
        spec, settings = source.spec, self.params
        if not spec.labels:
            what = "--label-lower-bound and --label-upper-bound" if settings.objective == "survival:aft" else "--label"
            raise InputError(f"The model does not name its label. Give {what}, or the same in the Dataset.")
        text = layout.classes is not None and isinstance(layout.classes[0], str)
        kind = Kind.BOUND if spec.bounded else Kind.CATEGORY if text else Kind.PRECISE
        like = Roles({}, spec.labels, kind, None, margins=layout.margins, qid=spec.qid, sparse=source.sparse)
        roles = replace(evaluation_roles(source, like), sparse=False)
        objectives.check_objective(settings, roles)
        settings = objectives.resolve_params(settings, roles, None)
        if settings.trees.outputs != outputs:
            raise InputError(
                f"The model has {format_count(outputs, 'output')}, for {format_count(len(roles.labels), 'label')}."
            )
        if settings.grouped and (areas := [name for name in settings.metrics if name in GLOBAL_METRICS]):
            raise InputError(
                f"With queries, {areas[0]} cannot be streamed. Choose other metrics, or leave out the qid."
            )
        return roles, settings
