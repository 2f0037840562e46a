"""Finding a classifier's classes in the survey, and checking that a label's values suit the objective."""

from collections.abc import Callable
from typing import NamedTuple

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.layout import Class, Layout
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.survey.column_stats import ColumnStats
from daskgbm.survey.summary import DatasetSummary
from daskgbm.survey.survey import MAX_CLASSES, Survey
from daskgbm.text import format_list
from daskgbm.xgb.class_weights import find_class
from daskgbm.xgb.params import BoosterParams

Classes = tuple[Class, ...]

#: The survey holds numbers as float64, which cannot tell larger integers apart.
_MAX_EXACT_INTEGER = 2**53


class _LabelRule(NamedTuple):
    """A requirement on the values of a label."""

    #: Completes the phrase "needs values ...".
    description: str
    holds: Callable[[ColumnStats], bool]


_FROM_0_TO_1 = _LabelRule("from 0 to 1", lambda stats: stats.low >= 0 and stats.high <= 1)
_ZERO_OR_ONE = _LabelRule("of 0 or 1", lambda stats: set(stats.counts) <= {0, 1})
_NOT_NEGATIVE = _LabelRule("of 0 or more", lambda stats: stats.low >= 0)
_EXPONENTIAL_GAIN_GRADES = _LabelRule(
    "that are whole numbers from 0 to 31, or ndcg_exp_gain=false", lambda stats: set(stats.counts) <= set(range(32))
)
_RULE_BY_OBJECTIVE = {
    "binary:hinge": _ZERO_OR_ONE,
    "binary:logistic": _FROM_0_TO_1,
    "binary:logitraw": _FROM_0_TO_1,
    "count:poisson": _NOT_NEGATIVE,
    "rank:map": _ZERO_OR_ONE,
    "reg:gamma": _LabelRule("above 0", lambda stats: stats.low > 0),
    "reg:logistic": _FROM_0_TO_1,
    "reg:squaredlogerror": _LabelRule("above -1", lambda stats: stats.low > -1),
    "reg:tweedie": _NOT_NEGATIVE,
}


def find_classes(
    survey: Survey | DatasetSummary, params: BoosterParams, positive_class: object, init_layout: Layout | None
) -> Classes | None:
    """Return a classifier's classes in the order of their indices, or ``None`` if the label is used as it is.

    ``init_layout`` is the layout of the model that a warm start continues. If that model has classes, they are kept.
    """
    inherited_classes = None if init_layout is None else init_layout.classes
    classes = inherited_classes or _find_sorted_classes(survey, params)
    if positive_class is not None:
        classes = _put_positive_class_last(survey, classes, positive_class, init_layout)

    if classes is not None and not inherited_classes:
        _announce_classes(survey.roles.label, classes, params)
    return classes


def check_label(
    survey: Survey | DatasetSummary, dataset_name: str, params: BoosterParams, classes: Classes | None
) -> None:
    """Raise unless every label of the dataset holds only the ``classes``, or else only values that suit ``params``."""
    if survey.roles.bounded:
        return

    for label in survey.roles.labels:
        stats = survey.column_stats[label]
        problem = _find_range_problem(stats, params) if classes is None else _find_class_problem(stats, classes)
        if problem:
            raise InputError(f"The label {label!r} of {dataset_name} {problem}.")


def _find_sorted_classes(survey: Survey | DatasetSummary, params: BoosterParams) -> Classes | None:
    label = survey.roles.label
    kind = survey.roles.label_kind
    stats = survey.column_stats[label]

    if not params.objective.startswith(("binary:", "multi:")):
        if kind is Kind.CATEGORY:
            raise InputError(
                f"The label {label!r} is text ({format_list(stats.counts, 3)}), but {params.objective} needs numbers. "
                "To classify, set objective to binary:logistic or multi:softprob."
            )
        return None

    if len(survey.roles.labels) > 1:
        return None
    if kind is Kind.PRECISE:
        if _find_range_problem(stats, params) is None:
            return None  # XGBoost takes these numbers as they are.
        if max(-stats.low, stats.high) >= _MAX_EXACT_INTEGER:
            raise InputError(
                f"The label {label!r} has numbers past 2^53, too large to tell classes apart. Store it as text."
            )

    classes = (False, True) if kind is Kind.BOOLEAN else tuple(sorted(map(_to_int_if_whole, stats.counts)))
    _check_classes_suit_objective(label, stats, classes, params)
    return classes


def _check_classes_suit_objective(label: str, stats: ColumnStats, classes: Classes, params: BoosterParams) -> None:
    if params.objective.startswith("binary:"):
        count_fits = len(classes) == 2
        requirement = "two classes"
    elif num_class := int(params.values.get("num_class", 0)):
        count_fits = len(classes) == num_class
        requirement = f"num_class={num_class} classes"
    else:
        count_fits = len(classes) >= 2
        requirement = "two or more classes"

    if stats.overflowed or not count_fits or any(isinstance(value, float) for value in classes):
        count = f"more than {MAX_CLASSES:,}" if stats.overflowed else f"{len(classes):,}"
        raise InputError(
            f"The label {label!r} has {count} distinct values ({format_list(classes)}), "
            f"but {params.objective} needs {requirement}, as whole numbers, booleans or text."
        )


def _put_positive_class_last(
    survey: Survey | DatasetSummary, classes: Classes | None, positive_class: object, init_layout: Layout | None
) -> Classes | None:
    """Return the classes in the order that gives ``positive_class`` the index 1."""
    label = survey.roles.label
    has_two_classes = bool(classes) or _ZERO_OR_ONE.holds(survey.column_stats[label])
    if len(survey.roles.labels) > 1 or not has_two_classes:
        raise InputError(f"`positive_class=` needs one label of two classes, which {label!r} is not.")

    order = classes or (0, 1)
    if find_class(positive_class, order, label) == order[1]:
        return classes
    if init_layout is not None and init_layout.label:
        raise InputError(f"The positive class of the earlier model is {order[1]!r}, and it cannot change.")
    return order[::-1]


def _announce_classes(label: str, classes: Classes, params: BoosterParams) -> None:
    if params.binary_if_two and classes == tuple(range(len(classes))):
        return

    if params.objective.startswith("binary:") or (params.binary_if_two and len(classes) == 2):
        notice(f"The positive class of {label!r} is {classes[1]!r}, and the negative one {classes[0]!r}.")
    else:
        notice(f"The label {label!r} has {len(classes)} classes, in this order: {format_list(classes)}.")


def _find_class_problem(stats: ColumnStats, classes: Classes) -> str | None:
    if unseen := set(stats.counts) - set(classes):
        return f"holds {format_list(sorted(map(_to_int_if_whole, unseen)))}, which the training set does not"
    return None


def _find_range_problem(stats: ColumnStats, params: BoosterParams) -> str | None:
    """Return why XGBoost cannot take the label's values as they are, as the end of a sentence, or ``None``."""
    for required_by, rule in _list_label_rules(params).items():
        if not rule.holds(stats):
            return f"runs from {stats.low:g} to {stats.high:g}, but {required_by} needs values {rule.description}"
    return None


def _list_label_rules(params: BoosterParams) -> dict[str, _LabelRule]:
    """Return the rules for the label, each under the name of the objective or metric that requires it."""
    objective = params.objective
    if objective.startswith("multi:"):
        num_class = int(params.values.get("num_class", 0))
        description = f"that are whole numbers from 0 to {num_class - 1}"
        return {objective: _LabelRule(description, lambda stats: set(stats.counts) <= set(range(num_class)))}
    if objective == "rank:ndcg" and str(params.values.get("ndcg_exp_gain", 1)).lower() not in ("0", "false"):
        return {objective: _EXPONENTIAL_GAIN_GRADES}

    rules = {}
    if objective in _RULE_BY_OBJECTIVE:
        rules[objective] = _RULE_BY_OBJECTIVE[objective]
    if params.trees.computes_auc:
        rules["AUC"] = _FROM_0_TO_1
    return rules


def _to_int_if_whole(value: Class) -> Class:
    return int(value) if isinstance(value, float) and value.is_integer() else value
