"""Running an evaluation: each worker streams its rows through the model, and the driver merges their metrics."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from distributed import Client

from daskgbm.cluster.pool import RetryableError, WorkerPool
from daskgbm.cluster.retry import MemoryFailures, run_with_retries
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import Batch, iter_batches, labeled_mask
from daskgbm.data.source import ColumnKinds, Source
from daskgbm.encoding.unseen_categories import find_unseen_categories, warn_of_unseen_categories
from daskgbm.evaluation.accumulator import MetricAccumulator
from daskgbm.evaluation.request import EvalRequest
from daskgbm.events import Listener, notice
from daskgbm.ingest.opening import DatasetOpener
from daskgbm.ingest.split_assignment import assign_source_splits
from daskgbm.model.scorer import OutputKinds
from daskgbm.prediction.from_files import match_source
from daskgbm.prediction.request import BatchPredictor, PredictRequest
from daskgbm.reporting.progress import ProgressDisplay
from daskgbm.streaming.prefetch import prefetch
from daskgbm.survey.one_hot import OneHotDetector
from daskgbm.survey.survey import Survey
from daskgbm.text import format_count
from daskgbm.xgb.labels import check_label
from daskgbm.xgb.metrics import without_trees
from daskgbm.xgb.model_json import booster_to_json


@dataclass(frozen=True)
class _ScoringJob:
    """One worker's part of an evaluation."""

    source: Source
    column_kinds: ColumnKinds
    predictor: BatchPredictor
    model: bytes
    empty_accumulator: MetricAccumulator


@dataclass(frozen=True)
class _ScoringResult:
    """What one worker found in its rows."""

    #: A survey of the labels, weights and queries, which are checked as in training.
    survey: Survey
    accumulator: MetricAccumulator
    #: By feature, the categories in the worker's first split that the model does not know.
    unseen_categories: dict[str, list[str]]


def run_evaluation(request: EvalRequest, cluster: AbstractContextManager[Client]) -> dict[str, float]:
    """Return each metric's value over all labeled rows. The Python API and the command line both call this."""
    with cluster as client, ProgressDisplay() as display:
        return run_with_retries(client, _Evaluation(client, request, display), display, scratch=request.scratch)


class _Evaluation:
    """An evaluation as a `RetryableJob`. It lives on the driver, and after a failure it starts from the first row."""

    completed_rounds = 0

    def __init__(self, client: Client, request: EvalRequest, listener: Listener) -> None:
        self._client = client
        self._request = request
        self._listener = listener
        self._opener = DatasetOpener(client, [request.spec], request.scratch)

    def attempt(self, pool: WorkerPool, memory_failures: MemoryFailures) -> dict[str, float]:
        (source,) = self._opener.open_sources(pool, self._opener.list_files(pool, self._listener))
        whole_job = self._build_job(source)

        # A query may continue in the next worker's rows, so with queries each worker needs consecutive rows.
        has_queries = whole_job.empty_accumulator.roles.qid is not None
        addresses = [worker.address for worker in pool.workers]
        splits_by_address = assign_source_splits(source, addresses, prefer_holders=not has_queries)
        jobs = {
            address: replace(whole_job, source=source.share(splits))
            for address, splits in splits_by_address.items()
            if splits
        }

        self._listener.begin("Scoring", source.rows)
        results = pool.run(_score_shard, jobs, lambda row_counts: self._listener.advance(sum(row_counts)))
        return _merge_results(list(results.values()), source)

    def on_failure(self, error: RetryableError) -> None:
        """An evaluation keeps no record of its attempts."""

    def on_retry(self, error: RetryableError, num_workers: int) -> None:
        notice(f"{error} Starting again with {format_count(num_workers, 'worker')}.")

    def _build_job(self, source: Source) -> _ScoringJob:
        """Return the job for all of the source's rows. Raise `InputError` if the data does not suit the model."""
        booster = self._request.booster
        margin_request = PredictRequest(booster, (), OutputKinds(output_margin=True), self._request.device)
        predictor, feature_kinds = match_source(self._client, source, margin_request)
        roles, params = self._request.resolve_roles(source, predictor.layout, len(predictor.predictions))
        accumulator = MetricAccumulator(params, without_trees(booster_to_json(booster)), predictor.layout, roles)
        return _ScoringJob(source, feature_kinds | roles.column_kinds, predictor, margin_request.model, accumulator)


def _merge_results(results: Sequence[_ScoringResult], source: Source) -> dict[str, float]:
    """Merge the workers' results, which are in the order of their rows, and make the checks that need all rows."""
    first, *later_results = results
    survey = first.survey
    accumulator = first.accumulator
    for result in later_results:
        survey.merge(result.survey)
        accumulator.merge(result.accumulator)

    survey.check(source)
    if survey.queries is not None:  # This raises an error if the rows of a query are not next to each other.
        survey.queries.leading_rows(lambda split: source.tables[source.splits[split].file].file.url)

    dataset_name = source.spec.display_name
    warn_of_unseen_categories(first.unseen_categories, dataset_name, accumulator.layout)
    if survey.unlabelled_rows:
        rows = format_count(survey.unlabelled_rows, "row")
        warnings.warn(f"Leaving out {rows} of {dataset_name} with no label.", stacklevel=1)
    return accumulator.result()


def _score_shard(context: WorkerContext, job: _ScoringJob) -> _ScoringResult:
    """Run on a worker: stream the job's rows through the model and into the accumulator."""
    source = job.source
    predictor = job.predictor
    accumulator = job.empty_accumulator
    survey = Survey.for_evaluation(accumulator.roles, OneHotDetector.among([]))

    def iter_checked_tables(batches: Iterable[Batch]) -> Iterator[pa.Table]:
        """Yield the labeled rows. They are checked first, because XGBoost would not say which column is at fault."""
        for batch in batches:
            survey.fill([batch], 1, context.send)
            has_label = labeled_mask(batch.table, accumulator.roles)
            table = batch.table if has_label is None else batch.table.filter(has_label)
            if len(table):
                check_label(survey, source.spec.display_name, accumulator.params, accumulator.layout.classes)
                survey.check_margins_and_weights(source, all_rows_seen=False)
                yield table

    first_split = source.share(source.splits[:1])
    unseen_categories = find_unseen_categories(first_split.read(job.column_kinds), predictor.layout)

    batches = iter_batches(source.read(job.column_kinds), predictor.batch_rows(0), max_bytes=predictor.max_batch_bytes)
    threads = context.worker.state.nthreads
    with closing(prefetch(batches, lambda batch: 1, 1)) as prefetched:
        for table, margins in predictor.predict_batches(job.model, iter_checked_tables(prefetched), threads):
            accumulator.add(table, np.column_stack([column.to_numpy() for column in margins.columns]))
    return _ScoringResult(survey, accumulator, unseen_categories)
