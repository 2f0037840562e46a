"""One rank's boosting loop in the sampled tier.

The rounds are divided into periods. At the start of a period the rank draws a sample, grows all of the period's trees
on it, and records each row's leaf in those trees. Each round then computes its trees' leaf values from all rows. For
that it reads labels, margins and leaf indices, but no features.
"""

import json
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xgboost

from daskgbm.array_module import array_module, sum_by_index, to_host
from daskgbm.events import Scores
from daskgbm.model.unpack import Tree
from daskgbm.planning.tier_config import Resampling
from daskgbm.streaming.matrix import build_matrix_from_codes
from daskgbm.streaming.page_file import PageFile
from daskgbm.training.config.hooks import Hooks
from daskgbm.training.worker.exact import ExactTrainer
from daskgbm.training.worker.sampled.forest import Forest
from daskgbm.training.worker.sampled.intercept import fit_intercept
from daskgbm.training.worker.sampled.metrics import compute_metrics
from daskgbm.training.worker.sampled.objective import SampleObjective
from daskgbm.training.worker.sampled.page_store import PageStore, RankResources
from daskgbm.training.worker.sampled.refit import Refit, Sums, leaf_nodes
from daskgbm.training.worker.sampled.sampler import GradientSampler
from daskgbm.xgb import collective
from daskgbm.xgb.gradients import Loss, Page
from daskgbm.xgb.model_json import booster_to_json, get_forest


@dataclass(frozen=True)
class SampledConfig:
    """The settings of one rank's boosting."""

    loss: Loss
    booster_params: Mapping[str, Any]
    feature_weights: list[float] | None
    resampling: Resampling
    #: The number of rounds of the whole run.
    rounds: int
    #: The index of each eval set's page store, by name. The training set's page store has the index 0.
    evals: Mapping[str, int]
    #: Shows a message to the user.
    notice: Callable[[str], None]


class _PendingRound(NamedTuple):
    """A round whose trees have been grown on the sample, but have not been refitted on all rows yet."""

    #: The round's index among those whose leaves the page stores have recorded.
    step: int
    #: One tree for each output.
    trees: list[Tree]


class SampledTrainer:
    """Boosts one round at a time. It lives on a worker for one attempt, and all ranks must make the same calls."""

    def __init__(
        self,
        config: SampledConfig,
        resources: RankResources,
        page_stores: list[PageStore],
        sampler: GradientSampler,
        model: bytes | None,
    ) -> None:
        """Start from ``model``, the JSON of the rounds so far, or else from a model with only an intercept."""
        self._config = config
        self._resources = resources
        self._page_stores = page_stores
        self._train_store = page_stores[0]
        self._sampler = sampler
        self._outputs = config.loss.params.trees.outputs
        self._predictor_params = {"device": resources.device.name, "nthread": resources.threads}

        if model is None:
            document = fit_intercept(self._train_store, config.loss.params, config.booster_params, resources)
        else:
            document = json.loads(model)
        self.forest = Forest(document, resources.bin_encoder, self._outputs)

        #: How many of the model's rounds the page stores' margins include.
        self._rounds_in_margins = 0
        self._pending_rounds: deque[_PendingRound] = deque()
        self._refit: Refit | None = None
        self._has_reported_small_sample = False

    def model(self) -> bytes:
        """Return the model of the finished rounds, as JSON."""
        return self.forest.to_json()

    def boost(self, iteration: int) -> Scores:
        """Add one round to the model, and return the metrics of each eval set."""
        if not self._pending_rounds:
            self._start_period(iteration)
        assert self._refit is not None

        step, trees = self._pending_rounds.popleft()
        leaf_values = list(map(self._refit.apply, trees, self._sum_derivatives_by_leaf(step, trees)))
        for tree in trees:
            self.forest.add(tree)
        for page_store in self._page_stores:
            page_store.add_leaf_values(step, leaf_values)
        self._rounds_in_margins += 1

        loss = self._config.loss
        return {
            name: compute_metrics(self._page_stores[key], loss, self.forest.empty_model, self._resources.device.name)
            for name, key in self._config.evals.items()
        }

    def _start_period(self, iteration: int) -> None:
        """Grow the trees from ``iteration`` to the end of its period, and record each row's leaf in them.

        A run that resumes in the middle of a period draws that period's sample again, from the margins at the start of
        the period. So it grows the same trees as an uninterrupted run, and skips those that the model already has.
        """
        period = self._period_of(iteration)
        outputs = self._outputs
        self._advance_margins_to(period.start)
        trees = self._grow_trees(period)[(iteration - period.start) * outputs :]
        self._resources.device.trim()
        self._advance_margins_to(iteration)

        for step, first_tree in enumerate(range(0, len(trees), outputs)):
            self._pending_rounds.append(_PendingRound(step, trees[first_tree : first_tree + outputs]))

        leaf_index_model = self.forest.build_leaf_index_model(trees, self._predictor_params)
        leaf_dtype = np.min_scalar_type(_count_most_leaves(trees) - 1)
        for page_store in self._page_stores:
            page_store.assign_leaves(leaf_index_model, len(self._pending_rounds), leaf_dtype)

    def _period_of(self, iteration: int) -> range:
        """Return the rounds that are grown on the same sample as this round."""
        period = self._config.resampling.schedule.period_of(iteration)
        return range(period.start, min(period.stop, self._config.rounds))

    def _advance_margins_to(self, rounds: int) -> None:
        """Make the margins include the model's first ``rounds`` rounds. They lag behind only after a resume."""
        if self._rounds_in_margins < rounds:
            booster = self.forest.slice_rounds(self._rounds_in_margins, rounds, self._predictor_params)
            for page_store in self._page_stores:
                page_store.add_tree_margins(booster)
            self._rounds_in_margins = rounds

    def _grow_trees(self, period: range) -> list[Tree]:
        """Return the trees that XGBoost grows for the period's rounds on a new sample."""
        matrix, objective = self._draw_sample(period.start)
        params = {**self._config.booster_params, "base_score": objective.base_score}
        hooks = Hooks(objective=objective)
        trainer = ExactTrainer(self._config.loss.params, hooks, params, matrix, {}, None, self._resources.device)
        for iteration in period:
            self._resources.check_canceled()
            trainer.boost(iteration)

        self._refit = Refit.like(trainer.booster)
        return list(get_forest(booster_to_json(trainer.booster))["trees"])

    def _draw_sample(self, iteration: int) -> tuple[xgboost.DMatrix, SampleObjective]:
        """Draw the sample of the period that starts at ``iteration``, and return this rank's part of it."""
        planned_fraction = self._config.resampling.fraction
        with closing(PageFile(self._resources.folder)) as codes:
            sample = self._sampler.sample(planned_fraction, iteration, codes)
            matrix = build_matrix_from_codes(
                codes,
                self._resources.bin_encoder,
                code_format=self._train_store.code_format,
                device=self._resources.device,
                check_canceled=self._resources.check_canceled,
            )
        matrix.set_info(label=sample.labels, feature_weights=self._config.feature_weights)

        if sample.fraction < planned_fraction and not self._has_reported_small_sample:
            self._has_reported_small_sample = True
            self._config.notice(
                f"Drawing only {sample.fraction:.2g} of the rows: most large gradients are on a few workers, "
                "which have no room for more. Rows in random order would avoid that."
            )
        return matrix, SampleObjective(self._config.loss, sample, self._resources.device)

    def _sum_derivatives_by_leaf(self, step: int, trees: list[Tree]) -> Sums:
        """Return the sums of gradients and of hessians over all ranks' rows, in the shape (trees, 2, leaves)."""
        leaf_count = _count_most_leaves(trees)
        shape = (len(trees), 2, leaf_count)

        def sum_page(page: Page) -> Sums:
            leaves = self._train_store.read_leaves(step, page).astype(np.intp)
            derivatives = self._config.loss.compute_derivatives(page)
            sums = [
                sum_by_index(leaves[output], derivative[output], leaf_count)
                for output in range(len(trees))
                for derivative in derivatives
            ]
            return to_host(array_module(leaves).stack(sums)).reshape(shape)

        return collective.allreduce_sum(sum(self._train_store.scan(sum_page), np.zeros(shape)))


def _count_most_leaves(trees: list[Tree]) -> int:
    return max(len(leaf_nodes(tree)) for tree in trees)
