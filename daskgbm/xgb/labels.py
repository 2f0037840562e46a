"""Whether a label suits the objective, and which class each of its values is."""

from collections.abc import Callable
from typing import Any

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.layout import Class, Layout
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.survey.column_stats import ColumnStats
from daskgbm.survey.survey import MOST_CLASSES, Survey
from daskgbm.text import format_list
from daskgbm.xgb.class_weights import find_class
from daskgbm.xgb.params import BoosterParams

_UNIT: tuple[str, Callable[[ColumnStats], bool]] = ("from 0 to 1", lambda label: label.low >= 0 and label.high <= 1)
_RANGES: dict[str, tuple[str, Callable[[ColumnStats], bool]]] = {
    "binary:hinge": ("of 0 or 1", lambda label: set(label.counts) <= {0, 1}),
    "binary:logistic": _UNIT,
    "binary:logitraw": _UNIT,
    "count:poisson": ("of 0 or more", lambda label: label.low >= 0),
    "rank:map": ("of 0 or 1", lambda label: set(label.counts) <= {0, 1}),
    "reg:gamma": ("above 0", lambda label: label.low > 0),
    "reg:logistic": _UNIT,
    "reg:squaredlogerror": ("above -1", lambda label: label.low > -1),
    "reg:tweedie": ("of 0 or more", lambda label: label.low >= 0),
}


def find_classes(
    survey: Survey, settings: BoosterParams, positive: Any, before: Layout | None
) -> tuple[Class, ...] | None:
    """The classes that a classifier's label maps to, or ``None`` if it is used as it is. ``before`` keeps its own."""
    name, classes = survey.roles.label, (before and before.classes) or _sorted_classes(survey, settings)
    if positive is not None:
        own = classes or (0, 1)
        if len(survey.roles.labels) > 1 or not (classes or set(survey.column_stats[name].counts) <= {0, 1}):
            raise InputError(f"--positive-class needs one label of two classes, which {name!r} is not.")
        if find_class(positive, own, name) != own[1]:
            if before is not None and before.label:
                raise InputError(f"The positive class of the earlier model is {own[1]!r}, and it cannot change.")
            classes = own[::-1]
    if classes is None or (before and before.classes):
        return classes
    if classes == tuple(range(len(classes))) and settings.binary_if_two:
        return classes
    if settings.objective.startswith("binary:") or (settings.binary_if_two and len(classes) == 2):
        notice(f"The positive class of {name!r} is {classes[1]!r}, and the negative one {classes[0]!r}.")
    else:
        notice(f"The label {name!r} has {len(classes)} classes, in this order: {format_list(classes)}.")
    return classes


def _sorted_classes(survey: Survey, settings: BoosterParams) -> tuple[Class, ...] | None:
    name, kind, objective = survey.roles.label, survey.roles.label_kind, settings.objective
    label = survey.column_stats[name]
    binary, given = objective.startswith("binary:"), int(settings.values.get("num_class", 0))
    if not binary and not objective.startswith("multi:"):
        if kind is Kind.CATEGORY:
            raise InputError(
                f"The label {name!r} is text ({format_list(label.counts, 3)}), but {objective} needs numbers. "
                "To classify, set objective to binary:logistic or multi:softprob."
            )
        return None
    if len(survey.roles.labels) > 1 or (kind is Kind.PRECISE and _problem(label, settings) is None):
        return None
    if kind is Kind.PRECISE and max(-label.low, label.high) >= 2**53:
        raise InputError(
            f"The label {name!r} has numbers past 2^53, too large to tell classes apart. Store it as text."
        )
    classes = (False, True) if kind is Kind.BOOLEAN else tuple(sorted(map(_plain, label.counts)))
    wanted = 2 if binary else given or max(2, len(classes))
    if label.overflowed or len(classes) != wanted or any(isinstance(value, float) for value in classes):
        count = f"more than {MOST_CLASSES:,}" if label.overflowed else f"{len(classes):,}"
        needs = "two classes" if binary else f"num_class={given} classes" if given else "two or more classes"
        raise InputError(
            f"The label {name!r} has {count} distinct values ({format_list(classes)}), "
            f"but {objective} needs {needs}, as whole numbers, booleans or text."
        )
    return classes


def check_label(survey: Survey, where: str, settings: BoosterParams, classes: tuple[Class, ...] | None) -> None:
    for name in () if survey.roles.bounded else survey.roles.labels:
        label = survey.column_stats[name]
        if classes is None:
            problem = _problem(label, settings)
        elif strangers := set(label.counts) - set(classes):
            problem = f"holds {format_list(sorted(map(_plain, strangers)))}, which the training set does not"
        else:
            problem = None
        if problem:
            raise InputError(f"The label {name!r} of {where} {problem}.")


def _problem(label: ColumnStats, settings: BoosterParams) -> str | None:
    needer = settings.objective
    if needer.startswith("multi:"):
        count = int(settings.values.get("num_class", 0))
        wanted, valid = (
            f"that are whole numbers from 0 to {count - 1}",
            set(label.counts) <= set(range(count)),
        )
    elif needer == "rank:ndcg" and str(settings.values.get("ndcg_exp_gain", 1)).lower() not in ("0", "false"):
        wanted, valid = (
            "that are whole numbers from 0 to 31, or ndcg_exp_gain=false",
            set(label.counts) <= set(range(32)),
        )
    elif needer in _RANGES and not _RANGES[needer][1](label):
        wanted, valid = _RANGES[needer][0], False
    else:
        needer, wanted, valid = "AUC", _UNIT[0], not settings.trees.computes_auc or _UNIT[1](label)
    return None if valid else f"runs from {label.low:g} to {label.high:g}, but {needer} needs values {wanted}"


def _plain(value: Class) -> Class:
    return int(value) if isinstance(value, float) and value.is_integer() else value
