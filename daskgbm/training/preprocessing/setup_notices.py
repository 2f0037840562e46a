"""Notices for a set-up that trains without an error, but is often not what the user meant."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.core.selection import Expression
from daskgbm.data.core.splits import Split
from daskgbm.data.source import Source
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.ingest.survey import SurveyResult, SurveyRunner
from daskgbm.survey.summary import DatasetSummary
from daskgbm.text import format_list
from daskgbm.training.config.request import TrainRequest


def mention_default_objective(request: TrainRequest, training: DatasetSummary) -> None:
    """Give a notice if a label of 0 and 1 is trained as a regression only because no objective is set."""
    if "objective" in request.params.values or request.hooks.objective is not None:
        return

    labels = training.roles.labels
    if all(set(training.column_stats[name].counts) == {0, 1} for name in labels):
        notice(
            f"The label {format_list(labels)} holds only 0 and 1, but no objective is set, so this is a regression "
            "with reg:squarederror, whose predictions are not probabilities. To classify, set "
            "objective=binary:logistic."
        )


def mention_unweighted_evals(training: DatasetSummary, evals: Mapping[str, DatasetSummary]) -> None:
    """Give a notice for each eval set that has no weights although the training set has."""
    if training.roles.weight is None:
        return

    for name, dataset in evals.items():
        if dataset.roles.weight is None:
            notice(
                f"The training rows are weighted, but the eval set {name!r} is not, so its metrics count all rows "
                "alike. To weigh them, give that eval set a weight of its own."
            )


def mention_validation_rows_outside_filter(
    survey_runner: SurveyRunner, training: Source, held_out: SurveyResult
) -> None:
    """Give a notice if ``valid_where`` selects any row that ``where`` excludes from training."""
    where = training.spec.selection.where
    valid_where = training.spec.selection.exclude_where
    if where is None or valid_where is None or held_out.shard.source.spec.selection.where != valid_where:
        return
    if set(_iter_conjuncts(where.term)) <= set(_iter_conjuncts(valid_where.term)):
        return  # Every term of the filter is also a term of the validation condition, so no row needs to be read.

    if _has_rows_outside_filter(survey_runner, training, held_out):
        notice(
            f"The validation rows ({valid_where.text}) include rows that `where=` ({where.text}) keeps out of "
            "training. To leave them out of validation too, add that condition to `valid_where=` with AND."
        )


def _iter_conjuncts(expression: Expression) -> Iterator[str]:
    """Yield the terms that AND joins in a condition, as text that can be compared."""
    if expression.operation == "and":
        for operand in expression.operands:
            yield from _iter_conjuncts(operand)
    else:
        yield repr(expression)


def _has_rows_outside_filter(survey_runner: SurveyRunner, training: Source, held_out: SurveyResult) -> bool:
    """Return whether any held-out row fails the training set's ``where``.

    The workers read only the columns of the two conditions, and each worker stops at the first such row.
    """
    source = held_out.shard.source
    selection = replace(source.spec.selection, exclude_where=training.spec.selection.where)
    spec = replace(source.spec, selection=selection)
    try:
        row_filter = Source.from_tables(spec, list(source.tables.values())).row_filter
    except InputError:  # A file with held-out rows lacks a column of the condition, so its rows cannot match.
        return True
    outside_filter = replace(source, row_filter=row_filter)

    splits_by_worker: dict[str, list[Split]] = {}
    for split_index in sorted(held_out.survey.kept_rows):
        worker = survey_runner.workers[held_out.readers[split_index]]
        splits_by_worker.setdefault(worker.address, []).append(source.splits[split_index])

    jobs = {address: outside_filter.share(splits) for address, splits in splits_by_worker.items()}
    return any(survey_runner.pool.run(_has_rows, jobs).values())


def _has_rows(context: WorkerContext, source: Source) -> bool:
    """Return whether a worker's shard has any row outside the filter."""
    try:
        with closing(source.read({}, source.spec.selection.columns[:1])) as pieces:
            return next(pieces, None) is not None
    except InputError:  # The condition cannot be evaluated on these rows, so they do not match it.
        return True
