"""The rules that the survey holds single columns to, and the errors that explain them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.core.kinds import Kind, kind_of_text, number_like
from daskgbm.data.core.spec import MOST_DECLARED_LEVELS
from daskgbm.errors import InputError
from daskgbm.survey.column_stats import ColumnStats
from daskgbm.text import excerpt

#: A text column with more distinct values is taken for an id, unless the user has said that it is categorical.
MAX_UNDECLARED_CATEGORIES = 10_000


def make_id_error(name: str, stats: ColumnStats) -> InputError:
    """Return the error for a feature that has more categories than its limit."""
    remedies = "Use `exclude=` on it, or `max_categories=` to keep its most frequent values"
    if stats.max_counted == MAX_UNDECLARED_CATEGORIES:
        remedies += f", or `categorical=` to allow {MOST_DECLARED_LEVELS:,}"
    return InputError(
        f"Column {name!r} has more than {stats.max_counted:,} distinct values, such as "
        f"{excerpt(next(iter(stats.counts)))}, so it looks like an id. {remedies}."
    )


def check_text_is_not_numbers(name: str, category_counts: dict[str, int]) -> None:
    """Raise `InputError` if nearly all values of a text column are numbers."""
    if kind_of_text(category_counts) is not Kind.NUMBER:
        return
    word = next((category for category in category_counts if not number_like(category)), None)
    example = f"such as {excerpt(next(iter(category_counts)))}" if word is None else f"except for {excerpt(word)}"
    raise InputError(
        f"Column {name!r} is text, but nearly all of it is numbers, {example}. Store it as numbers "
        "(in CSV, `na_values=` names text that means missing), or use `categorical=` or `exclude=` on it."
    )


def check_weights(name: str, stats: ColumnStats, dataset_name: str, *, all_rows_seen: bool) -> None:
    """Raise `InputError` if a weight is missing or negative, or if every weight of the dataset is 0."""
    if stats.missing or stats.low < 0 or (all_rows_seen and stats.high == 0):
        bad_values = f"{stats.missing:,} missing values" if stats.missing else f"{stats.low:g}"
        raise InputError(
            f"The weight {name!r} of {dataset_name} holds {bad_values}. "
            "Each labeled row needs a weight of 0 or more, and some row a weight above 0."
        )


def check_label_bounds(table: pa.Table, lower_name: str, upper_name: str) -> None:
    """Raise `InputError` for the first row whose bounds are not a valid interval for survival analysis."""
    lower, upper = table[lower_name], table[upper_name]
    is_valid = pc.and_(pc.and_(pc.less_equal(lower, upper), pc.greater(upper, 0)), pc.less(lower, np.inf))
    bad_row = pc.index(is_valid.fill_null(False), False).as_py()
    if bad_row >= 0:
        raise InputError(
            f"A row has {lower[bad_row].as_py()} in {lower_name!r} and {upper[bad_row].as_py()} in "
            f"{upper_name!r}. It needs both bounds, in order, and the upper one above 0: "
            "write 0 for no lower bound, and inf for no upper one."
        )
