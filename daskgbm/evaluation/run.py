"""An evaluation on the workers: each streams its share through the model and into a scorecard."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from distributed import Client

from daskgbm.cluster.pool import RetryableError, WorkerPool, wait_for_workers
from daskgbm.cluster.retry import REPLACEMENT_SECONDS, RetryPolicy
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import Batch, iter_batches, labelled_mask
from daskgbm.data.source import ColumnKinds, Source
from daskgbm.encoding.unseen_categories import find_unseen_categories, warn_of_unseen_categories
from daskgbm.evaluation.accumulator import MetricAccumulator
from daskgbm.evaluation.request import EvalRequest
from daskgbm.events import Listener, notice
from daskgbm.ingest.materialize import Materializer
from daskgbm.ingest.opening import find_files, open_source
from daskgbm.model.scorer import OutputKinds
from daskgbm.planning.shards import assign_splits, rebalance
from daskgbm.prediction.from_files import match_source
from daskgbm.prediction.request import BatchPredictor, PredictRequest
from daskgbm.streaming.prefetch import prefetch
from daskgbm.survey.one_hot import OneHotDetector
from daskgbm.survey.survey import Survey
from daskgbm.text import format_count
from daskgbm.xgb.labels import check_label
from daskgbm.xgb.metrics import without_trees
from daskgbm.xgb.model_json import booster_to_json


@dataclass(frozen=True)
class _Job:
    source: Source
    reading: ColumnKinds
    predictor: BatchPredictor
    model: bytes
    card: MetricAccumulator


def run_evaluation(client: Client, question: EvalRequest, scratch: str | None, listener: Listener) -> dict[str, float]:
    """A lost worker makes it start again."""
    materializer, recovery = Materializer(client, [question.spec], scratch), RetryPolicy()
    members, suspect = wait_for_workers(client), set[str]()
    while True:
        pool = WorkerPool(client, members, scratch)
        try:
            with pool:
                if shelved := materializer.materialize(pool, listener):
                    source = Source.from_tables(materializer.specs[0], shelved[0])
                else:
                    source = open_source(pool, question.spec, find_files(pool, question.spec))
                return _attempt(client, pool, question, source, listener)
        except RetryableError as retryable_error:
            recovery.after(retryable_error, 0)
            suspect |= pool.lost
            members = wait_for_workers(client, suspect, len(members), REPLACEMENT_SECONDS)
            notice(f"{retryable_error} Starting again with {format_count(len(members), 'worker')}.")


def _attempt(
    client: Client, pool: WorkerPool, question: EvalRequest, source: Source, listener: Listener
) -> dict[str, float]:
    asked, where = (
        PredictRequest(question.booster, (), OutputKinds(output_margin=True), question.device),
        source.spec.display_name,
    )
    predictor, reading = match_source(client, source, asked)
    roles, settings = question.roles(source, predictor.layout, len(predictor.predictions))
    card = MetricAccumulator(settings, without_trees(booster_to_json(question.booster)), predictor.layout, roles)
    job = _Job(source, reading | roles.column_kinds, predictor, asked.model, card)

    addresses, units = [member.address for member in pool.workers], {unit[0].index: unit for unit in source.units()}
    rows = {first: sum(split.rows for split in unit) for first, unit in units.items()}
    # Queries are joined across workers in order, so those then have adjoining rows.
    preferred_workers = rebalance(rows, addresses, source.holders) if source.holders and roles.qid is None else None
    jobs = {
        address: replace(job, source=source.share(split for first in own for split in units[first]))
        for address, own in assign_splits(rows, addresses, preferred_workers).items()
        if own
    }
    listener.begin("Scoring", source.rows)
    found = pool.run(_score, jobs, lambda rows: listener.advance(sum(rows)))
    (survey, card, unknown), *others = (found[address] for address in jobs)
    for later, theirs, _ in others:
        survey.merge(later)
        card.merge(theirs)
    survey.check(source)
    if survey.queries is not None:
        survey.queries.leading_rows(lambda split: source.tables[source.splits[split].file].file.url)
    warn_of_unseen_categories(unknown, where, predictor.layout)
    if survey.unlabelled_rows:
        warnings.warn(
            f"Leaving out {format_count(survey.unlabelled_rows, 'row')} of {where} with no label.", stacklevel=1
        )
    return card.result()


def _score(context: WorkerContext, job: _Job) -> tuple[Survey, MetricAccumulator, dict[str, list[str]]]:
    card, source, predictor = job.card, job.source, job.predictor
    survey = Survey.for_evaluation(card.roles, OneHotDetector.among([]))

    def checked(ready: Iterable[Batch]) -> Iterator[pa.Table]:
        """XGBoost would not say which column is at fault."""
        for batch in ready:
            survey.fill([batch], 1, context.send)
            table = (
                batch.table if (kept := labelled_mask(batch.table, card.roles)) is None else batch.table.filter(kept)
            )
            if len(table):
                check_label(survey, source.spec.display_name, card.settings, card.layout.classes)
                survey.check_facts(source, whole=False)
                yield table

    unknown = find_unseen_categories(source.share(source.splits[:1]).read(job.reading), predictor.layout)
    with closing(
        prefetch(iter_batches(source.read(job.reading), predictor.batch_rows(0)), lambda batch: 1, 1)
    ) as ready:
        for table, margins in predictor.predict_batch(job.model, checked(ready), context.worker.state.nthreads):
            card.add(table, np.column_stack([column.to_numpy() for column in margins.columns]))
    return survey, card, unknown
