"""One rank's boosting in the sampled tier.

Every few rounds it draws a sample, grows those rounds' trees on it, and notes each row's leaf in them. A round then
gives its trees their values from all rows, for which it reads labels, margins and leaves, but no features.
"""

import json
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskgbm.array_module import array_module, sum_by_index, to_host
from daskgbm.events import Scores
from daskgbm.model.unpack import Tree
from daskgbm.planning.memory import Resampling
from daskgbm.streaming.matrix import build_matrix_from_codes
from daskgbm.streaming.page_file import PageFile
from daskgbm.training.config.hooks import Hooks
from daskgbm.training.worker.exact import ExactTrainer
from daskgbm.training.worker.sampled.forest import Forest, fit_intercept_model
from daskgbm.training.worker.sampled.metrics import compute_metrics
from daskgbm.training.worker.sampled.page_store import PageStore, RankResources
from daskgbm.training.worker.sampled.refit import Refit, Sums, leaf_nodes
from daskgbm.training.worker.sampled.sampler import GradientSampler
from daskgbm.xgb import collective
from daskgbm.xgb.gradients import Loss, Page
from daskgbm.xgb.model_json import ModelJson, booster_to_json, get_forest


@dataclass(frozen=True)
class SampledConfig:
    """What a rank is to boost."""

    loss: Loss
    params: Mapping[str, Any]
    feature_weights: list[float] | None
    resampling: Resampling
    rounds: int
    #: Each eval set's name, and the place of its ledger. That of the training set is 0.
    evals: Mapping[str, int]
    notice: Callable[[str], None]


class SampledTrainer:
    def __init__(
        self,
        sampled_config: SampledConfig,
        rank_resources: RankResources,
        page_stores: list[PageStore],
        sampler: GradientSampler,
        model: bytes | None,
    ):
        self._sampled_config, self._rank_resources, self._page_stores, self._sampler = (
            sampled_config,
            rank_resources,
            page_stores,
            sampler,
        )
        self._outputs = sampled_config.loss.params.trees.outputs
        self.forest = Forest(
            self._beginning() if model is None else json.loads(model), rank_resources.bin_encoder, self._outputs
        )
        self._placed = {"device": rank_resources.device.name, "nthread": rank_resources.threads}
        #: The rounds that the margins hold, and those that have grown but have no values yet.
        self._credited, self._grown = 0, deque[tuple[int, list[Tree]]]()
        self._refit: Refit | None = None
        self._was_cramped = False

    def model(self) -> bytes:
        return self.forest.model()

    def boost(self, iteration: int) -> Scores:
        if not self._grown:
            self._grow(iteration)
        assert self._refit is not None
        step, trees = self._grown.popleft()
        values = list(map(self._refit.apply, trees, self._sums(step, trees)))
        for tree in trees:
            self.forest.add(tree)
        for page_store in self._page_stores:
            page_store.add_leaf_values(step, values)
        self._credited += 1
        return {
            name: compute_metrics(
                self._page_stores[key],
                self._sampled_config.loss,
                self.forest.empty_model,
                self._rank_resources.device.name,
            )
            for name, key in self._sampled_config.evals.items()
        }

    def _grow(self, iteration: int) -> None:
        """A run that resumes between two draws repeats the earlier one, and so grows an unbroken run's trees."""
        rounds, outputs = self._period_of(iteration), self._outputs
        self._add_tree_margins(rounds.start)
        trees = self._trees(rounds)[(iteration - rounds.start) * outputs :]
        self._rank_resources.device.trim()
        self._add_tree_margins(iteration)
        self._grown.extend(enumerate(trees[at : at + outputs] for at in range(0, len(trees), outputs)))
        router = self.forest.leaf_index_model(trees, self._placed)
        for page_store in self._page_stores:
            page_store.assign_leaves(
                router, len(self._grown), np.min_scalar_type(max(map(len, map(leaf_nodes, trees))) - 1)
            )

    def _period_of(self, iteration: int) -> range:
        start = iteration - iteration % (length := self._sampled_config.resampling.rounds)
        return range(start, min(start + length, self._sampled_config.rounds))

    def _trees(self, rounds: range) -> list[Tree]:
        sampled_config, rank_resources = self._sampled_config, self._rank_resources
        with closing(PageFile(rank_resources.folder)) as codes:
            sample = self._sampler.sample(sampled_config.resampling.fraction, rounds.start, codes)
            matrix = build_matrix_from_codes(
                codes,
                rank_resources.bin_encoder,
                self._page_stores[0].missing,
                rank_resources.device,
                rank_resources.check,
            )
        matrix.set_info(
            label=sample.labels,
            weight=sample.weights,
            base_margin=sample.margins,
            feature_weights=sampled_config.feature_weights,
        )
        if sample.fraction < sampled_config.resampling.fraction and not self._was_cramped:
            self._was_cramped = True
            sampled_config.notice(
                f"Drawing only {sample.fraction:.2g} of the rows: most large gradients are on a few workers, "
                "which have no room for more. Rows in random order would avoid that."
            )
        del sample
        # The margins hold the intercept, and XGBoost would fail to find one in a sample without weight.
        params = {**sampled_config.params, "base_score": 0.5}
        boosting = ExactTrainer(sampled_config.loss.params, Hooks(), params, matrix, {}, None, rank_resources.device)
        for iteration in rounds:
            rank_resources.check()
            boosting.boost(iteration)
        self._refit = Refit.like(boosting.booster)
        return list(get_forest(booster_to_json(boosting.booster))["trees"])

    def _add_tree_margins(self, rounds: int) -> None:
        if self._credited < rounds:
            scorer = self.forest.scorer(self._credited, rounds, self._placed)
            for page_store in self._page_stores:
                page_store.add_tree_margins(scorer)
            self._credited = rounds

    def _sums(self, step: int, trees: list[Tree]) -> Sums:
        """For each tree, the sums of gradients and of hessians in each leaf."""
        train, most = self._page_stores[0], max(map(len, map(leaf_nodes, trees)))

        def of_page(page: Page) -> Sums:
            leaves, derivatives = train.leaves(step, page).astype(np.intp), self._sampled_config.loss.gradients(page)
            sums = [
                sum_by_index(leaves[output], derivative[output], most)
                for output in range(len(trees))
                for derivative in derivatives
            ]
            return to_host(array_module(leaves).stack(sums)).reshape(len(trees), 2, most)

        return collective.allreduce_sum(sum(train.scan(of_page), np.zeros((len(trees), 2, most))))

    def _beginning(self) -> ModelJson:
        """A few weighted labels stand for all rows, so that XGBoost finds its own intercept."""
        objective, classes = self._sampled_config.loss.params.objective, self._outputs

        def of_page(page: Page) -> Sums:
            weights = (
                array_module(page.labels).ones(len(page.labels))
                if page.weights is None
                else page.weights.astype(np.float64)
            )
            if classes > 1:
                return to_host(sum_by_index(page.labels.astype(np.intp), weights, classes))
            # scale_pos_weight is for the labels that are exactly 1.
            others = weights * (page.labels != 1)
            return np.array([float(part.sum()) for part in (others, weights - others, others * page.labels)])

        sums = collective.allreduce_sum(
            sum(self._page_stores[0].scan(of_page), np.zeros(classes if classes > 1 else 3))
        )
        labels, weights = np.arange(len(sums), dtype=np.float64), sums
        if classes == 1:
            labels, weights = np.array([sums[2] / sums[0] if sums[0] else 1, 1]), sums[:2]
        # No few labels give the intercept of this loss, so it starts from their mean.
        params = {"base_score": np.average(labels, weights=weights)} if objective == "reg:pseudohubererror" else {}
        stand_in = (labels.astype(np.float32), weights.astype(np.float32))
        return self._rank_resources.pool.submit(
            fit_intercept_model,
            {**params, **self._sampled_config.params},
            self._rank_resources.bin_encoder.types,
            *stand_in,
        ).result()
