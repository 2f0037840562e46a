"""Notices for a set-up that trains without an error, but is often not what the user meant."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.core.selection import Expression
from daskgbm.data.source import Source
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.ingest.survey import SurveyResult, SurveyRunner
from daskgbm.survey.survey import Survey
from daskgbm.text import format_list
from daskgbm.training.config.request import TrainRequest


def mention_default_objective(request: TrainRequest, training: Survey) -> None:
    if "objective" in request.params.values or request.hooks.objective is not None:
        return
    labels = training.roles.labels
    if all(set(training.column_stats[name].counts) == {0, 1} for name in labels):
        notice(
            f"The label {format_list(labels)} holds only 0 and 1, but no objective is set, so this is a regression with "
            "reg:squarederror, whose predictions are not probabilities. To classify, set objective=binary:logistic."
        )


def mention_unweighted_evals(training: Survey, evals: Mapping[str, Survey]) -> None:
    if training.roles.weight is None:
        return
    for name, survey in evals.items():
        if survey.roles.weight is None:
            notice(
                f"The training rows are weighted, but the eval set {name!r} is not, so its metrics count all rows "
                "alike. To weigh them, give that eval set a weight of its own."
            )


def mention_validation_rows_outside_filter(
    survey_runner: SurveyRunner, training: Source, held_out: SurveyResult
) -> None:
    """Give a notice if ``--valid-where`` takes any row that ``--where`` excludes.

    The workers read only the columns of the two conditions, and each stops at the first such row.
    """
    where, valid_where = training.spec.selection.where, training.spec.selection.exclude_where
    source = held_out.shard.source
    if where is None or valid_where is None or source.spec.selection.where != valid_where:
        return
    if set(_conjuncts(where.term)) <= set(_conjuncts(valid_where.term)):
        return
    spec = replace(source.spec, selection=replace(source.spec.selection, exclude_where=where))
    splits: dict[str, list[int]] = {}
    for split in sorted(held_out.survey.kept_rows):
        splits.setdefault(survey_runner.workers[held_out.readers[split]].address, []).append(split)
    try:
        excluded = replace(source, row_filter=Source.from_tables(spec, list(source.tables.values())).row_filter)
    except InputError:  # A file with held-out rows lacks a column of the condition, so its rows cannot match.
        found = True
    else:
        jobs = {address: excluded.share(source.splits[i] for i in indices) for address, indices in splits.items()}
        found = any(survey_runner.pool.run(_has_rows, jobs).values())
    if found:
        notice(
            f"The validation rows ({valid_where.text}) include rows that --where ({where.text}) keeps out of "
            "training. To leave them out of validation too, add that condition to --valid-where with AND."
        )


def _conjuncts(term: Expression) -> Iterator[str]:
    if term.operation == "and":
        for operand in term.operands:
            yield from _conjuncts(operand)
    else:
        yield repr(term)


def _has_rows(context: WorkerContext, source: Source) -> bool:
    try:
        with closing(source.read({}, source.spec.selection.columns[:1])) as pieces:
            return next(pieces, None) is not None
    except InputError:  # The condition cannot be evaluated on these rows, so they do not match it.
        return True
