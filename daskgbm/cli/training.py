"""The options of ``train`` and ``plan``, and the request that they make."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from daskgbm.cli.config import Config, booster_params
from daskgbm.cli.options import Cluster, Reading, Targets, flags, value_of
from daskgbm.errors import InputError

if TYPE_CHECKING:
    from daskgbm.training.config.request import TrainRequest

_column, _valid, _training, _cluster = map(flags, ("Columns", "Validation", "Training", "Cluster"))


@dataclass(frozen=True)
class Training(Targets):
    feature: Annotated[list[str] | None, _column("A column to learn from. By default, all.", metavar="COL")] = None
    categorical: Annotated[list[str] | None, _column("A column to take as categories.", metavar="COL")] = None
    max_categories: Annotated[
        int | None, _column("Keep each category's N most frequent levels.", min=1, metavar="N")
    ] = None
    positive_class: Annotated[str | None, _column("The label that a binary model scores.", metavar="LABEL")] = None
    valid: Annotated[list[str] | None, _valid("Data to score after each round.", metavar="DATA")] = None
    valid_where: Annotated[
        str | None, _valid("Hold out the rows of DATA that match, or take those of --valid.", metavar="SQL")
    ] = None
    valid_fraction: Annotated[float | None, _valid("Hold out this share of the rows.", metavar="F")] = None
    valid_group: Annotated[str | None, _valid("Hold out rows with one value in it together.", metavar="COL")] = None
    valid_seed: Annotated[
        int | None, _valid("The seed that draws --valid-fraction. By default, XGBoost's.", metavar="N")
    ] = None
    init_model: Annotated[str | None, _training("A run folder or model to add rounds to.", metavar="MODEL")] = None
    class_weight: Annotated[
        list[str] | None, _training("balanced, or a class's weight in training.", metavar="LABEL=W")
    ] = None
    rounds: Annotated[int, _training("The most rounds to boost.", min=1, metavar="N")] = 100
    early_stopping_rounds: Annotated[
        int | None, _training("Stop after N rounds with no better score.", min=1, metavar="N")
    ] = None
    param: Annotated[list[str] | None, _training("An XGBoost parameter.", "--param", "-p", metavar="KEY=VALUE")] = None
    config: Config = None
    tier: Annotated[
        Literal["auto", "memory", "host", "disk", "sampled"],
        _training("Where the binned matrix lives. Only sampled is approximate."),
    ] = "auto"
    resample_fraction: Annotated[
        float | None, _training("The sampled tier's share of the rows. By default, what fits.", metavar="F")
    ] = None
    checkpoint_every: Annotated[
        int | None, _training("Checkpoint every N rounds, not every 30 s.", min=1, metavar="N")
    ] = None
    stall_timeout: Annotated[float, _cluster("Give up a worker that is silent for so long.", metavar="SECONDS")] = 60

    def request(self, data: Sequence[str], reading: Reading, cluster: Cluster) -> "TrainRequest":
        from daskgbm.training.config.datasets import VALID, Validation
        from daskgbm.training.config.request import TrainRequest

        columns = self.columns | {"features": self.feature or None, "categorical": self.categorical or ()}
        columns |= {"max_categories": self.max_categories}
        if self.valid and self.valid_fraction is not None:
            raise InputError("Give either --valid or --valid-fraction.")
        if self.valid_seed is not None and self.valid_fraction is None:
            raise InputError("--valid-seed needs --valid-fraction.")
        valid_where = None if self.valid else self.valid_where
        params = self._params() | ({} if cluster.device is None else {"device": cluster.device})
        return TrainRequest.of(
            params,
            reading.dataset(data, **columns),
            self.rounds,
            evals=[(reading.dataset(self.valid, where=self.valid_where, **columns), VALID)] if self.valid else [],
            validation=Validation(valid_where, self.valid_fraction, self.valid_group, self.valid_seed),
            class_weight=self._class_weight(),
            positive_class=self.positive_class,
            xgb_model=self.init_model,
            storage_options=reading.storage_options,
            early_stopping_rounds=self.early_stopping_rounds,
            tier=self.tier,
            resample_fraction=self.resample_fraction,
            memory_limit=cluster.memory_limit,
            device_memory_limit=cluster.device_memory_limit,
            scratch=cluster.scratch,
            checkpoint_every=self.checkpoint_every,
            stall_timeout=self.stall_timeout,
            config_file=None if self.config is None else str(self.config.absolute()),
        )

    def _class_weight(self) -> str | dict[str, float] | None:
        if not self.class_weight or self.class_weight == ["balanced"]:
            return "balanced" if self.class_weight else None
        try:
            return {label: float(weight) for label, weight in (own.rsplit("=", 1) for own in self.class_weight)}
        except ValueError:
            raise InputError("--class-weight takes balanced, or LABEL=WEIGHT once for each class to weigh.") from None

    def _params(self) -> dict[str, Any]:
        from daskgbm.xgb.params import ALIASES

        stored = {} if self.config is None else booster_params(self.config)
        given: dict[str, Any] = {}
        for setting in self.param or ():
            key, equals, text = (part.strip() for part in setting.partition("="))
            if not key or not equals or not text:
                raise InputError(f"-p takes KEY=VALUE, not {setting!r}.")
            if key == "eval_metric":
                given.setdefault(key, []).extend(metric.strip(" '\"") for metric in text.strip("[]").split(","))
            else:
                given[ALIASES.get(key, key)] = value_of(text)
        return {key: value for key, value in stored.items() if ALIASES.get(key, key) not in given} | given
