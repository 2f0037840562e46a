"""Features that train without an error, and yet are likely to harm the model."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta

import numpy as np

from daskgbm.data.core.kinds import Kind
from daskgbm.survey.column_stats import ColumnStats
from daskgbm.survey.survey import Survey
from daskgbm.text import format_list

#: Past this, float32 cannot tell all neighbouring integers apart.
_EXACT = 2**24
_FEWEST_ROWS = 100
_ID_NAME = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$")


def find_feature_warnings(
    training: Survey, evals: Mapping[str, Survey], integers_among: Callable[[list[str]], Collection[str]]
) -> Iterator[str]:
    """``integers_among`` looks at the stored values: as float32, all large numbers are whole."""
    kinds, column_stats = training.roles.features, training.column_stats
    if training.roles.sparse:
        return
    numbers = [
        name for name, kind in kinds.items() if kind is Kind.NUMBER and column_stats[name].low < column_stats[name].high
    ]
    large = [name for name in numbers if max(-column_stats[name].low, column_stats[name].high) > _EXACT]
    rounded = integers_among(large) if large else ()
    whole = [
        name for name in numbers if (name in rounded if name in large else not (column_stats[name].numbers % 1).any())
    ]

    ids = [name for name in kinds if _is_unique(training, name, name in whole)]
    if ids:
        yield f"Nearly every row has its own value in {format_list(ids)}, like an id, which trees memorise. Use --exclude."
    if named := [name for name in whole if _ID_NAME.search(name) and name not in ids]:
        yield f"Named like an id, but taken as an ordered number: {format_list(named)}. Use --categorical or --exclude."
    if rounded:
        yield (
            f"Integers past {_EXACT:,} in {format_list(name for name in large if name in rounded)} are too large for float32, "
            "so neighbouring values become one. Subtract an offset, or use --categorical."
        )
    for name in (name for name, kind in kinds.items() if kind is Kind.TIME):
        own = column_stats[name]
        for title, other in ((title, survey.column_stats.get(name, ColumnStats())) for title, survey in evals.items()):
            if own.low <= own.high and other.low <= other.high and other.low + other.high > 2 * own.high:
                yield (
                    f"The time {name!r} of the eval set {title!r} runs to {_day(other.high)}, past the training "
                    f"range, which ends on {_day(own.high)}. Trees treat all later times like that last one: use "
                    "--exclude, or parts of it such as the hour."
                )
    if constant := [name for name, kind in kinds.items() if _is_constant(column_stats[name], kind)]:
        yield f"Constant in the training rows, so nothing is learned from it: {format_list(constant)}."


def _is_unique(survey: Survey, name: str, whole: bool) -> bool:
    tally = survey.column_stats[name]
    if (present := survey.rows - tally.missing) < _FEWEST_ROWS:
        return False
    if not whole:
        return survey.roles.features[name] is Kind.CATEGORY and len(tally.counts) > present / 2
    values = survey.sample.column(name)
    values = values[~np.isnan(values)]
    # The sample is exact but small, and the tally's estimate rough but of all rows.
    return len(np.unique(values)) >= 0.99 * len(values) and tally.distinct > present / 2


def _is_constant(tally: ColumnStats, kind: Kind) -> bool:
    return not tally.missing and (len(tally.counts) == 1 if kind is Kind.CATEGORY else tally.low == tally.high)


def _day(days: float) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(min(max(days, -719_000), 2_932_000))).date().isoformat()
