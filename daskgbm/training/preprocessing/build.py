"""From a run's datasets to its `DataManifest`: the surveys, and the rules that they are held to."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import xgboost

from daskgbm.data.core.kinds import Kind
from daskgbm.data.roles import Roles, evaluation_roles, training_roles
from daskgbm.data.source import Source
from daskgbm.encoding.bins import Bins
from daskgbm.encoding.build_layout import build_layout
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Packing
from daskgbm.encoding.unseen_categories import warn_of_words_among_numbers
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.ingest.survey import SurveyResult, SurveyRunner
from daskgbm.ingest.top_categories import keep_top_categories
from daskgbm.model import warm_start
from daskgbm.streaming.loader import DatasetShard
from daskgbm.survey.survey import Survey
from daskgbm.text import format_count, format_list
from daskgbm.training.config.hooks import Hooks
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.preprocessing import setup_notices
from daskgbm.training.preprocessing.choose_packing import choose_packing
from daskgbm.training.preprocessing.feature_warnings import find_feature_warnings
from daskgbm.training.preprocessing.manifest import DataManifest, SurveyedDataset
from daskgbm.xgb import constraints, objectives
from daskgbm.xgb.class_weights import class_weights
from daskgbm.xgb.labels import check_label, find_classes
from daskgbm.xgb.params import BoosterParams


@dataclass(frozen=True)
class ManifestBuilder:
    survey_runner: SurveyRunner
    sources: Sequence[Source]
    request: TrainRequest
    gpu: bool

    def manifest(self) -> tuple[DataManifest, list[Survey]]:
        source, request = self.sources[0], self.request
        roles = training_roles(source)
        if before := request.init_model.match_roles(source, roles) if request.init_model else None:
            roles = warm_start.read_like(before, source, roles)
        # A misspelt or missing column should not wait for the end of a long pass.
        objectives.check_objective(request.params, roles)
        request.check_tier(roles)
        if not roles.sparse:
            _check_by_feature(request, list(roles.features))
        for other in self.sources[1:]:
            evaluation_roles(other, roles)

        surveyed = [self._survey_training(roles)]
        training = surveyed[0].survey
        layout = self._layout(surveyed[0], before)
        settings = objectives.resolve_params(request.params, training.roles, layout.classes)
        surveyed += [self._survey_evaluation(key, training, layout) for key in range(1, len(self.sources))]
        for own in surveyed:
            self._check(own, settings, layout)
        if roles.sparse:
            width = max(max(own.survey.width, own.shard.source.spec.width) for own in surveyed)
            layout = replace(layout, sparse_width=max(width, before.width if before else 0))
            if settings.constrains or source.spec.feature_weights is not None:
                _check_by_feature(request, layout.names)

        weights = class_weights(source.spec.class_weight, training, settings, layout.classes)
        training.roles = replace(training.roles, class_weights=weights)

        tables = tuple(SurveyedDataset.from_survey(own.shard, own.survey, layout, own.readers) for own in surveyed)
        bins = Bins.sketch(training, layout, settings.max_bin, bytewise=request.tier == "sampled")
        surveys = [own.survey for own in surveyed]
        evals = {name: surveyed[key].survey for name, key in request.evals.items()}
        setup_notices.mention_default_objective(request, training)
        setup_notices.mention_unweighted_evals(training, evals)
        for evaluation in surveyed[1:]:
            setup_notices.mention_validation_rows_outside_filter(self.survey_runner, source, evaluation)
        doubts = find_feature_warnings(training, evals, partial(self.survey_runner.find_integer_columns, surveyed[0]))
        packing = _packing(layout, bins, surveys, settings, request.hooks, self.gpu)
        return DataManifest(tables, packing, bins, tuple(doubts)), surveys

    def _survey(self, key: int, blank: Survey) -> SurveyResult:
        return self.survey_runner.survey(DatasetShard(key, self.sources[key], blank.roles), blank)

    def _survey_training(self, roles: Roles) -> SurveyResult:
        source, max_bin = self.sources[0], self.request.params.max_bin
        surveyed = self._survey(0, Survey.for_training(source, roles, max_bin))
        if late := surveyed.survey.late_kinds():
            surveyed = self._survey(0, Survey.for_training(source, roles.with_kinds(late), max_bin))
        surveyed.survey.check(source)
        return surveyed

    def _survey_evaluation(self, key: int, training: Survey, layout: Layout) -> SurveyResult:
        roles = evaluation_roles(self.sources[key], training.roles.with_kinds(layout.kinds))
        source = self.sources[key].with_categories_of(self.sources[0].spec, layout.categories_by_column(roles.labels))
        surveyed = self.survey_runner.survey(
            DatasetShard(key, source, roles), Survey.for_evaluation(roles, training.one_hot)
        )
        surveyed.survey.check(self.sources[key])
        self.survey_runner.warn_of_unseen_categories(surveyed, layout)
        return surveyed

    def _layout(self, surveyed: SurveyResult, before: Layout | None) -> Layout:
        source, training, roles = self.sources[0], surveyed.survey, surveyed.survey.roles
        classes = find_classes(training, self.request.params, source.spec.positive_class, before)
        most = source.spec.max_categories
        capped = keep_top_categories(self.survey_runner, surveyed, most) if most else frozenset()
        known = {
            feature.name: feature.integer_levels for feature in (before.features if before else ()) if feature.levels
        }
        numeric = (
            name for name in roles.declared & roles.features.keys() if known.get(name, source.holds_numbers(name))
        )
        layout = replace(build_layout(training, frozenset(numeric), classes, capped), named=source.spec.named)
        layout = warm_start.extend_layout(layout, before) if before else layout
        _remark(layout, roles)
        warn_of_words_among_numbers(layout, roles.declared)
        return layout

    def _check(self, surveyed: SurveyResult, settings: BoosterParams, layout: Layout) -> None:
        survey, where, before = surveyed.survey, surveyed.shard.source.spec.display_name, self.request.init_model
        check_label(survey, where, settings, layout.classes)
        objectives.check_margins(settings, survey.roles, where)
        if before and before.outputs != settings.trees.outputs:
            raise InputError(
                f"xgb_model has {format_count(before.outputs, 'output')}, and this run {settings.trees.outputs}."
            )
        if survey.unlabelled_rows:
            left_out, labels = format_count(survey.unlabelled_rows, "row"), " or ".join(map(repr, survey.roles.labels))
            warnings.warn(f"Leaving out {left_out} of {where} with no {labels}.", stacklevel=1)


def repack(manifest: DataManifest, surveys: Sequence[Survey], request: TrainRequest, gpu: bool) -> DataManifest:
    """For other parameters, which need the same bins and classes."""
    settings, layout = manifest.resolve_params(request.params), manifest.layout
    objectives.check_objective(request.params, surveys[0].roles)
    if settings.constrains or request.datasets[0].feature_weights is not None:
        _check_by_feature(request, layout.names)
    for survey, spec in zip(surveys, request.datasets, strict=True):
        check_label(survey, spec.display_name, settings, layout.classes)
        objectives.check_margins(settings, survey.roles, spec.display_name)
    setup_notices.mention_default_objective(request, surveys[0])
    return replace(manifest, packing=_packing(layout, manifest.bins, surveys, settings, request.hooks, gpu))


def _packing(
    layout: Layout, bins: Bins, surveys: Sequence[Survey], settings: BoosterParams, hooks: Hooks, gpu: bool
) -> Packing:
    packing = choose_packing(layout, bins, surveys, settings, gpu)
    if hooks.see_the_trees and packing.columns != Packing.plain(layout).columns:
        return Packing.plain(layout, ["No column is packed, because callbacks can look at the trees."])
    return packing


def _check_by_feature(request: TrainRequest, features: list[str]) -> None:
    settings, weights = request.params, request.datasets[0].feature_weights
    constraints.resolve_constraints(settings, features)
    if weights is not None:
        constraints.feature_weights(weights, features)
        if not settings.samples_columns:
            notice("feature_weights has no effect without a colsample parameter below 1.")


def _remark(layout: Layout, roles: Roles) -> None:
    if unnamed := [name for name, reason in roles.unused if reason == "unnamed"]:
        notice(f"Leaving out the unnamed columns {format_list(unnamed)}. Name them with --feature to use them.")
    if empty := [feature.name for feature in layout.features if feature.kind is Kind.EMPTY]:
        notice(f"These features have no values: {format_list(empty)}.")
    if renamed := [f.model_name for f in layout.features if f.model_name != f.name]:
        notice(f"XGBoost refuses some characters in names, so the model has {format_list(renamed, 3)}.")
    foreign = [feature.name for feature in layout.features if not "".join(feature.levels).isascii()]
    if foreign and xgboost.__version__.startswith("3.2."):
        notice(
            f"XGBoost 3.2 garbles category names that are not ASCII, as in {format_list(foreign, 3)}. "
            "daskgbm predicts correctly from this model; to do so with XGBoost alone, train with 3.4."
        )
