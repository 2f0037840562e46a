"""The datasets of a run: the training set, the eval sets, and the rows that are held out for one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from daskgbm.data.core.selection import Holdout
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.dataset import Dataset, get_spec
from daskgbm.data.filtering.sql import parse_condition
from daskgbm.errors import InputError

Evals = Iterable[tuple[Dataset, str]] | None
#: The name of the held-out rows among the eval sets.
VALID = "valid"


@dataclass(frozen=True)
class Validation:
    """Which rows of the training data to hold out, as the user gave it."""

    where: str | None = None
    fraction: float | None = None
    group: str | None = None
    #: In place of the parameter.
    seed: int | None = None

    def split(self, whole: DatasetSpec, seed: int) -> tuple[DatasetSpec, DatasetSpec | None]:
        selection, fraction, seed = whole.selection, self.fraction, seed if self.seed is None else self.seed
        if self.group is not None and fraction is None:
            raise InputError("--valid-group needs --valid-fraction.")
        if self.where is not None and fraction is not None:
            raise InputError("Give either --valid-where or --valid-fraction.")
        if self.where is not None:
            condition = parse_condition(self.where)
            training, held = replace(selection, exclude_where=condition), replace(selection, where=condition)
        elif fraction is None:
            return whole, None
        elif isinstance(fraction, Real) and 0 < fraction < 1:
            group = None if self.group is None else str(self.group)
            training, held = (
                replace(selection, holdout=Holdout(float(fraction), group, seed, h)) for h in (False, True)
            )
        else:
            raise InputError(f"The validation fraction must lie between 0 and 1, not {fraction!r}.")
        return replace(whole, selection=training), replace(whole, selection=held)


def resolve_datasets(
    whole: DatasetSpec, evals: Evals, validation: Validation, seed: int, class_weight: Any, positive_class: Any
) -> tuple[tuple[DatasetSpec, ...], dict[str, int]]:
    """The training set and each distinct eval set, and the place among them of each eval set's name."""
    if not whole.labels and (whole.collection or whole.format in ("parquet", "csv")):
        raise InputError("Training needs a label: pass label= to the Dataset.")
    training, held = validation.split(whole, seed)
    scored = []
    for entry in [evals] if isinstance(evals, Dataset) else evals or ():
        if not isinstance(entry, tuple | list) or len(entry) != 2 or not isinstance(entry[1], str):
            raise InputError('evals must be a list of pairs, such as [(dvalid, "valid")].')
        spec = get_spec(entry[0], "An eval set").read_like(whole.text)
        scored.append((training if spec == whole else spec, entry[1]))
    # With class weights, the training set differs from its own rows as an eval set.
    datasets, named = [replace(training, class_weight=class_weight)], {}
    for spec, name in scored if held is None else [*scored, (held, VALID)]:
        if name in named:
            raise InputError(f"Two eval sets are named {name!r}." + " So are the held-out rows." * (spec is held))
        if spec not in datasets:
            datasets.append(spec)
        named[name] = datasets.index(spec)
    return (replace(datasets[0], positive_class=positive_class), *datasets[1:]), named
