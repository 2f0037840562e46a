"""Building a run's `DataManifest`: surveying each dataset, and checking what the surveys find."""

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
    """Has the workers survey a run's datasets, and derives the manifest. It lives on the driver for one attempt."""

    survey_runner: SurveyRunner
    #: The training set, followed by each distinct eval set.
    sources: Sequence[Source]
    request: TrainRequest
    gpu: bool

    def build(self) -> tuple[DataManifest, list[Survey]]:
        """Return the manifest, and each dataset's survey, from which `repack` can derive other manifests."""
        roles, init_layout = self._choose_roles()
        self._check_before_survey(roles)

        training = self._survey_training_set(roles)
        layout = self._build_layout(training, init_layout)
        params = objectives.resolve_params(self.request.params, training.survey.roles, layout.classes)
        eval_sets = [self._survey_eval_set(key, training.survey, layout) for key in range(1, len(self.sources))]
        results = [training, *eval_sets]
        for result in results:
            self._check_labels(result, params, layout)
        if roles.sparse:
            layout = self._fix_sparse_width(layout, results, init_layout, params)

        weights = class_weights(self.sources[0].spec.class_weight, training.survey, params, layout.classes)
        training.survey.roles = replace(training.survey.roles, class_weights=weights)

        datasets = tuple(SurveyedDataset.from_survey(result, layout) for result in results)
        bins = Bins.sketch(training.survey, layout, params.max_bin)
        feature_warnings = self._review_setup(results)
        surveys = [result.survey for result in results]
        packing = _choose_allowed_packing(layout, bins, surveys, params, self.request.hooks, self.gpu)
        return DataManifest(datasets, packing, bins, feature_warnings), surveys

    def _choose_roles(self) -> tuple[Roles, Layout | None]:
        """Return the roles of the training set's columns and, for a warm start, the earlier model's layout."""
        source = self.sources[0]
        roles = training_roles(source)
        if self.request.init_model is None:
            return roles, None
        init_layout = self.request.init_model.match_roles(source, roles)
        return warm_start.read_like(init_layout, source, roles), init_layout

    def _check_before_survey(self, roles: Roles) -> None:
        """Refuse a misspelled or missing column at once, and not at the end of a long pass."""
        objectives.check_objective(self.request.params, roles)
        self.request.check_tier_support(roles)
        if not roles.sparse:
            _check_per_feature_params(self.request, list(roles.features))
        for eval_source in self.sources[1:]:
            evaluation_roles(eval_source, roles)

    def _survey_training_set(self, roles: Roles) -> SurveyResult:
        source = self.sources[0]

        def run_survey(roles: Roles) -> SurveyResult:
            empty_survey = Survey.for_training(source, roles, self.request.params.max_bin)
            return self.survey_runner.survey(DatasetShard(0, source, empty_survey.roles), empty_survey)

        result = run_survey(roles)
        if late_kinds := result.survey.find_late_kinds():
            # Some columns looked empty in the files' first rows, and their kinds became clear only during the pass.
            result = run_survey(roles.with_kinds(late_kinds))
        result.survey.check(source)
        return result

    def _survey_eval_set(self, key: int, training: Survey, layout: Layout) -> SurveyResult:
        roles = evaluation_roles(self.sources[key], training.roles.with_kinds(layout.kinds))
        source = self.sources[key].with_categories_of(self.sources[0].spec, layout.categories_by_column(roles.labels))
        empty_survey = Survey.for_evaluation(roles, training.one_hot)
        result = self.survey_runner.survey(DatasetShard(key, source, roles), empty_survey)
        result.survey.check(self.sources[key])
        self.survey_runner.warn_of_unseen_categories(result, layout)
        return result

    def _build_layout(self, training: SurveyResult, init_layout: Layout | None) -> Layout:
        spec = self.sources[0].spec
        roles = training.survey.roles
        classes = find_classes(training.survey, self.request.params, spec.positive_class, init_layout)
        capped_features: frozenset[str] = frozenset()
        if spec.max_categories:
            capped_features = keep_top_categories(self.survey_runner, training, spec.max_categories)

        numeric_categories = self._find_numeric_categories(roles, init_layout)
        layout = build_layout(training.survey, numeric_categories, classes, capped_features)
        layout = replace(layout, named=spec.named)
        if init_layout is not None:
            layout = warm_start.extend_layout(layout, init_layout)
        _announce_layout(layout, roles)
        warn_of_words_among_numbers(layout, roles.declared)
        return layout

    def _find_numeric_categories(self, roles: Roles, init_layout: Layout | None) -> frozenset[str]:
        """Return the features that the user declared as categories, and whose values are numbers.

        In a warm start, the earlier model decides for the features that it has categories for.
        """
        init_features = () if init_layout is None else init_layout.features
        is_numeric = {feature.name: feature.integer_levels for feature in init_features if feature.levels}
        declared_features = roles.declared & roles.features.keys()
        return frozenset(
            name for name in declared_features if is_numeric.get(name, self.sources[0].holds_numbers(name))
        )

    def _check_labels(self, result: SurveyResult, params: BoosterParams, layout: Layout) -> None:
        survey = result.survey
        dataset_name = result.shard.source.spec.display_name
        check_label(survey, dataset_name, params, layout.classes)
        objectives.check_margins(params, survey.roles, dataset_name)

        init_model = self.request.init_model
        if init_model is not None and init_model.outputs != params.trees.outputs:
            raise InputError(
                f"xgb_model has {format_count(init_model.outputs, 'output')}, and this run {params.trees.outputs}."
            )
        if survey.unlabelled_rows:
            rows = format_count(survey.unlabelled_rows, "row")
            labels = " or ".join(repr(label) for label in survey.roles.labels)
            warnings.warn(f"Leaving out {rows} of {dataset_name} with no {labels}.", stacklevel=1)

    def _fix_sparse_width(
        self, layout: Layout, results: Sequence[SurveyResult], init_layout: Layout | None, params: BoosterParams
    ) -> Layout:
        """Return the layout with the number of sparse columns, which is known only after all surveys."""
        widths = [max(result.survey.width, result.shard.source.spec.width) for result in results]
        if init_layout is not None:
            widths.append(init_layout.width)
        layout = replace(layout, sparse_width=max(widths))
        if params.constrains or self.sources[0].spec.feature_weights is not None:
            _check_per_feature_params(self.request, layout.names)
        return layout

    def _review_setup(self, results: Sequence[SurveyResult]) -> tuple[str, ...]:
        """Give notices about a set-up that is probably a mistake, and return the warnings about single features."""
        training, *eval_sets = results
        evals = {name: results[key].survey for name, key in self.request.evals.items()}
        setup_notices.mention_default_objective(self.request, training.survey)
        setup_notices.mention_unweighted_evals(training.survey, evals)
        for eval_set in eval_sets:
            setup_notices.mention_validation_rows_outside_filter(self.survey_runner, self.sources[0], eval_set)

        find_integer_columns = partial(self.survey_runner.find_integer_columns, training)
        return tuple(find_feature_warnings(training.survey, evals, find_integer_columns))


def repack(manifest: DataManifest, surveys: Sequence[Survey], request: TrainRequest, gpu: bool) -> DataManifest:
    """Return the manifest for a request with other parameters, which must need the same bins and classes.

    This repeats the checks that depend on the parameters, but reads no data.
    """
    params = manifest.resolve_params(request.params)
    layout = manifest.layout
    objectives.check_objective(request.params, surveys[0].roles)
    if params.constrains or request.datasets[0].feature_weights is not None:
        _check_per_feature_params(request, layout.names)
    for survey, spec in zip(surveys, request.datasets, strict=True):
        check_label(survey, spec.display_name, params, layout.classes)
        objectives.check_margins(params, survey.roles, spec.display_name)
    setup_notices.mention_default_objective(request, surveys[0])

    packing = _choose_allowed_packing(layout, manifest.bins, surveys, params, request.hooks, gpu)
    return replace(manifest, packing=packing)


def _choose_allowed_packing(
    layout: Layout, bins: Bins, surveys: Sequence[Survey], params: BoosterParams, hooks: Hooks, gpu: bool
) -> Packing:
    packing = choose_packing(layout, bins, surveys, params, gpu)
    if hooks.see_the_trees and packing.columns != Packing.plain(layout).columns:
        return Packing.plain(layout, ["No column is packed, because callbacks can look at the trees."])
    return packing


def _check_per_feature_params(request: TrainRequest, features: list[str]) -> None:
    """Raise `InputError` if the constraints or the feature weights do not match the features."""
    constraints.resolve_constraints(request.params, features)
    weights = request.datasets[0].feature_weights
    if weights is not None:
        constraints.feature_weights(weights, features)
        if not request.params.samples_columns:
            notice("feature_weights has no effect without a colsample parameter below 1.")


def _announce_layout(layout: Layout, roles: Roles) -> None:
    """Give a notice for each way in which the model's features differ from what the user may expect."""
    if unnamed := [name for name, reason in roles.unused if reason == "unnamed"]:
        notice(f"Leaving out the unnamed columns {format_list(unnamed)}. Name them with `features=` to use them.")
    if empty := [feature.name for feature in layout.features if feature.kind is Kind.EMPTY]:
        notice(f"These features have no values: {format_list(empty)}.")
    if renamed := [feature.model_name for feature in layout.features if feature.model_name != feature.name]:
        notice(f"XGBoost refuses some characters in names, so the model has {format_list(renamed, 3)}.")

    not_ascii = [feature.name for feature in layout.features if not "".join(feature.levels).isascii()]
    if not_ascii and xgboost.__version__.startswith("3.2."):
        notice(
            f"XGBoost 3.2 garbles category names that are not ASCII, as in {format_list(not_ascii, 3)}. "
            "daskgbm predicts correctly from this model; to do so with XGBoost alone, train with 3.4."
        )
