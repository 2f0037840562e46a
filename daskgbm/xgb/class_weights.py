"""The user's word on a classifier's classes: which is the positive one, and how much each weighs."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from daskgbm.encoding.layout import Class
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.survey.survey import Survey
from daskgbm.survey.weights import names_class
from daskgbm.text import format_list
from daskgbm.xgb.params import BoosterParams

ClassWeight = str | tuple[tuple[Any, float], ...] | None


def validate_class_options(settings: BoosterParams, class_weight: Any, positive_class: Any) -> tuple[ClassWeight, Any]:
    """Both in plain Python values."""
    if positive_class is not None and not settings.objective.startswith("binary:"):
        raise InputError(f"--positive-class is for a binary objective, not {settings.objective}.")
    if class_weight is not None and not settings.objective.startswith(("binary:", "multi:")):
        raise InputError(f"--class-weight is for a binary: or multi: objective, not {settings.objective}.")
    if isinstance(class_weight, Mapping):
        if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in class_weight.values()):
            raise InputError("Each class weight must be a number of 0 or more.")
        class_weight = tuple((_plain(label), float(weight)) for label, weight in class_weight.items()) or None
    elif class_weight is not None and (not isinstance(class_weight, str) or class_weight != "balanced"):
        raise InputError(f'The class weight is "balanced", or a weight by label, not {class_weight!r}.')
    return class_weight, _plain(positive_class)


def find_class(given: Any, classes: Sequence[Class], label: str) -> Class:
    """On a command line, every class is text."""
    for own in classes:
        if names_class(given, own):
            return own
    raise InputError(f"The label {label!r} has no class {given!r}. Its classes are {format_list(classes)}.")


def class_weights(
    asked: ClassWeight, survey: Survey, settings: BoosterParams, classes: Sequence[Class] | None
) -> tuple[float, ...]:
    """By class index."""
    if asked is None:
        return ()
    label = survey.roles.label
    classes, counts = classes or range(int(settings.values.get("num_class", 2))), survey.column_stats[label].counts
    if len(survey.roles.labels) > 1 or survey.roles.qid is not None or not set(counts) <= set(classes):
        raise InputError(f"Class weights need one label of whole classes and no queries, which {label!r} is not.")
    if isinstance(asked, str):
        weights = {own: survey.rows / len(counts) / counts[own] for own in classes if counts[own]}
    else:
        weights = {find_class(given, classes, label): weight for given, weight in asked}
    if not any(weights.get(own, 1) for own in classes if counts[own]):
        raise InputError("The class weights leave no row with any weight.")
    listed = ", ".join(f"{own!r} by {weights.get(own, 1):.4g}" for own in classes[:8]) + ", ..." * (len(classes) > 8)
    notice(f"Weighing the training rows of {listed}. The predicted probabilities are then not calibrated.")
    return tuple(weights.get(own, 1.0) for own in classes)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
