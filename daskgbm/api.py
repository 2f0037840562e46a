"""`train`, `prepare`, `plan`, `predict` and `evaluate`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import xgboost
from distributed import Client

from daskgbm.arguments import DEVICES
from daskgbm.cluster.local import local_cluster, resolve_client
from daskgbm.cluster.pool import STALL_SECONDS
from daskgbm.data.core.collection import is_collection
from daskgbm.data.dataset import Dataset, Name, column_names, get_spec
from daskgbm.errors import InputError
from daskgbm.model.scorer import OutputKinds
from daskgbm.planning.plan import Plan
from daskgbm.prediction import from_files
from daskgbm.prediction.request import PredictRequest
from daskgbm.reporting.progress import ProgressDisplay
from daskgbm.run_folder.loading import load_booster
from daskgbm.storage.locations import Location, absolute_location
from daskgbm.training import prepared
from daskgbm.training.config.datasets import Evals, Validation
from daskgbm.training.config.hooks import printing_period
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.run import OutputOptions, cluster_for, run_training
from daskgbm.training.prepared import Prepared
from daskgbm.training.result import Result
from daskgbm.xgb.params import Params

if TYPE_CHECKING:
    import dask.dataframe


def train(
    client: Client | None,
    params: Params,
    dtrain: Dataset | Prepared,
    num_boost_round: int = 10,
    *,
    evals: Evals = None,
    obj: Callable[[Any, xgboost.DMatrix], tuple[Any, Any]] | None = None,
    early_stopping_rounds: int | None = None,
    maximize: bool | None = None,
    xgb_model: Result | xgboost.Booster | Location | None = None,
    verbose_eval: bool | int = False,
    callbacks: Sequence[xgboost.callback.TrainingCallback] | None = None,
    custom_metric: Callable[[Any, xgboost.DMatrix], Any] | None = None,
    valid_where: str | None = None,
    valid_fraction: float | None = None,
    valid_group: str | None = None,
    class_weight: str | Mapping[Any, float] | None = None,
    positive_class: Any = None,
    out: Location | None = None,
    storage_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    mlflow: bool | None = None,
    checkpoint_every: int | None = None,
    stall_timeout: float = STALL_SECONDS,
    tier: str = "auto",
    resample_fraction: float | None = None,
    memory_limit: str | int | None = None,
    device_memory_limit: str | int | None = None,
    scratch: Location | None = None,
) -> Result:
    """Train an XGBoost model on every labelled row of ``dtrain``, within the workers' memory.

    The booster is a plain XGBoost model over the dataset's own column names and categories. A lost worker
    costs a few rounds and no rows. After a failure or an interrupt, ``out`` holds the last completed rounds, no
    cache file or partial model is left, and the cluster can be used again.

    Args:
        client: With ``None``, the current client, or else a local cluster for the length of the call.
        params: XGBoost's parameters. ``device`` may also be ``"auto"``, which is the default.
        dtrain: The training set, or what `prepare` made of it and of the eval sets.
        num_boost_round: The most rounds to boost.
        evals: Pairs of a dataset and its name, scored after each round.
        early_stopping_rounds: Stop once the last metric of the last eval set has not improved for this many
            rounds. The model then ends at the best round.
        maximize: Whether higher values of that metric are better. By default its name decides, as in XGBoost,
            with a warning if it is a custom metric.
        verbose_eval: Print the metrics after each round, or after every so many.
        obj: A function of a worker's margins and matrix that gives its rows' gradients and hessians.
        custom_metric: A function of a worker's predictions and matrix that gives a name and a value, or a list of
            such pairs. The workers' values are averaged, weighted by rows.
        callbacks: XGBoost's callbacks. Each worker runs its own copies, made anew after a lost worker.
        xgb_model: A model to add ``num_boost_round`` rounds to. It need not come from daskgbm.
        valid_where: Hold out the rows of ``dtrain``'s table that match this SQL condition, as the eval set ``valid``.
        valid_fraction: Or hold out this share of its rows, by a hash and the ``seed`` parameter.
        valid_group: A column whose rows with one value are held out together. Queries always are.
        class_weight: ``"balanced"``, or a weight by label, for the training rows only.
        positive_class: The label that a binary model gives the probability of. By default, the one that sorts last.
        out: The run folder: a path or an fsspec URL. If it holds this run already, training goes on from there.
        storage_options: For ``out`` and ``xgb_model``. By default those of ``dtrain``, if that is in the same kind
            of store.
        overwrite: Start again, and replace the run that ``out`` holds. Its model stays until the new one is
            complete. If this same call was interrupted and the data is unchanged, it resumes instead.
        mlflow: Log the parameters, the metrics and the model to MLflow. By default, only inside an Azure ML job.
        checkpoint_every: Save a checkpoint every so many rounds, and not every 30 seconds.
        stall_timeout: The seconds after which a worker that does not answer is given up.
        tier: Where the binned matrix lives: ``"memory"``, ``"host"``, ``"disk"``, or the fastest that fits.
            These are exact. ``"sampled"`` is not: its trees grow on a sample that is redrawn every few rounds.
        resample_fraction: The share of the rows in that sample. By default, as much as fits.
        memory_limit: The host memory of each worker, such as ``"16GiB"``.
        device_memory_limit: The GPU memory of each worker.
        scratch: A folder on each worker's local disk for caches.

    Raises:
        InputError: The data or an argument is wrong, no tier fits, or ``out`` holds another run or is in use.
        DaskGBMError: Training failed for another reason.
    """
    callbacks, validation = list(callbacks or ()), Validation(valid_where, valid_fraction, valid_group)
    options = _set(
        evals=_listed(evals),
        validation=None if validation == Validation() else validation,
        class_weight=class_weight,
        positive_class=positive_class,
        early_stopping_rounds=early_stopping_rounds,
        maximize=maximize,
        obj=obj,
        custom_metric=custom_metric,
        callbacks=callbacks,
        xgb_model=xgb_model,
        tier=None if tier == "auto" else tier,
        resample_fraction=resample_fraction,
        memory_limit=memory_limit,
        device_memory_limit=device_memory_limit,
        scratch=scratch,
        checkpoint_every=checkpoint_every,
        stall_timeout=stall_timeout,
    )
    outputs = OutputOptions(out, overwrite, storage_options, mlflow, printing_period(verbose_eval, callbacks))
    if isinstance(dtrain, Prepared):
        request = prepared.trial_request(dtrain, params, num_boost_round, options)
        with prepared.lent(dtrain, client) as prepared_state:
            return run_training(request, nullcontext(prepared_state.client), outputs, prepared_state)
    request = TrainRequest.of(params, dtrain, num_boost_round, storage_options=storage_options, out=out, **options)
    return run_training(request, cluster_for(client, request), outputs)


def prepare(
    client: Client | None,
    params: Params,
    dtrain: Dataset,
    *,
    evals: Evals = None,
    valid_where: str | None = None,
    valid_fraction: float | None = None,
    valid_group: str | None = None,
    class_weight: str | Mapping[Any, float] | None = None,
    positive_class: Any = None,
    tier: str = "auto",
    memory_limit: str | int | None = None,
    device_memory_limit: str | int | None = None,
    scratch: Location | None = None,
) -> Prepared:
    """Build the binned matrices once, and keep them on the workers for `train`, whose arguments these are.

    A trial gives the model of a separate run. If its parameters need other matrices, or a worker is lost, they are
    built again. Leaving the result's ``with`` block, or closing it, frees everything.

    Raises:
        InputError: The data or an argument is wrong, or no tier fits.
    """
    options = {
        "evals": _listed(evals),
        "validation": Validation(valid_where, valid_fraction, valid_group),
        "class_weight": class_weight,
        "positive_class": positive_class,
        "tier": tier,
        "memory_limit": memory_limit,
        "device_memory_limit": device_memory_limit,
        "scratch": scratch,
    }
    data = Prepared(dtrain, params, options)
    with ProgressDisplay() as display:
        prepared.build(data, client, display)
    return data


def plan(
    client: Client | None,
    params: Params,
    dtrain: Dataset,
    *,
    evals: Evals = None,
    valid_where: str | None = None,
    valid_fraction: float | None = None,
    valid_group: str | None = None,
    class_weight: str | Mapping[Any, float] | None = None,
    positive_class: Any = None,
    tier: str = "auto",
    resample_fraction: float | None = None,
    memory_limit: str | int | None = None,
    device_memory_limit: str | int | None = None,
    scratch: Location | None = None,
) -> Plan:
    """Survey the data, which reads it once, and return the plan that `train` would follow with these arguments.

    Raises:
        InputError: The data or an argument is wrong, or no tier fits.
    """
    request = TrainRequest.of(
        params,
        dtrain,
        evals=evals,
        validation=Validation(valid_where, valid_fraction, valid_group),
        class_weight=class_weight,
        positive_class=positive_class,
        tier=tier,
        resample_fraction=resample_fraction,
        memory_limit=memory_limit,
        device_memory_limit=device_memory_limit,
        scratch=scratch,
    )
    with cluster_for(client, request) as connected, ProgressDisplay() as display:
        return Driver(connected, request, display).plan()


def predict(
    client: Client | None,
    model: Result | xgboost.Booster | Location,
    data: Any,
    *,
    keep: Name | Iterable[Name] = (),
    output_margin: bool = False,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    pred_interactions: bool = False,
    device: str = "cpu",
    storage_options: Mapping[str, Any] | None = None,
) -> "dask.dataframe.DataFrame":
    """A lazy Dask DataFrame with a row for each row of ``data``, in the same order.

    Features are matched by name, and a category that training never saw is missing. The columns are those in
    ``keep``, then ``prediction``, or ``prediction_<class>`` for each of several classes, then those asked for.

    Args:
        client: With ``None``, the current client, or else Dask's threads in this process.
        model: What `train` returned, a run folder, or any XGBoost booster or model file.
        data: The rows to score, as a `Dataset`, a frame or an array. They need no label.
        keep: Input columns to copy to the result.
        output_margin: Give margins as the predictions.
        pred_leaf: Add ``leaf_<tree>``.
        pred_contribs: Add the SHAP values ``contrib_<feature>`` and ``contrib_bias``, which sum to the margin.
        pred_interactions: Add ``interaction_<feature>:<feature>``.
        storage_options: For ``model``. By default those of ``data``, if that is in the same kind of store.
        device: ``"cpu"``, ``"cuda"``, or ``"auto"`` for the GPUs if every worker has one.
    """
    from daskgbm.prediction import dask_frame, from_frames

    spec = get_spec(Dataset(data) if is_collection(data) else data, "data")
    booster = load_booster(model, storage_options or spec.options_for(model))
    asked = PredictRequest(
        booster,
        column_names(keep),
        OutputKinds(output_margin, pred_leaf, pred_contribs, pred_interactions),
        _known(device),
    )
    if spec.collection is not None:
        return from_frames.lazy_frame(resolve_client(client), spec, asked)
    return dask_frame.lazy_frame(from_files.plan_prediction(resolve_client(client), spec, asked))


def evaluate(
    client: Client | None,
    model: Result | xgboost.Booster | Location,
    data: Dataset,
    *,
    metrics: str | Iterable[str] = (),
    device: str = "cpu",
    storage_options: Mapping[str, Any] | None = None,
    scratch: Location | None = None,
) -> dict[str, float]:
    """A model's metrics over all labelled rows of ``data``, which are streamed once on the workers.

    Args:
        client: With ``None``, the current client, or else a local cluster for the length of the call.
        model: What `train` returned, a run folder, or any XGBoost booster or model file.
        data: Its label is the model's own unless it names one. It is weighted only if it says so.
        metrics: By XGBoost's names. By default, those that training named and the usual ones for the objective.
        device: ``"cpu"``, ``"cuda"``, or ``"auto"`` for the GPUs if every worker has one.
        storage_options: For ``model``. By default those of ``data``, if that is in the same kind of store.
        scratch: A folder on each worker's local disk, for the partitions of a collection.

    Raises:
        InputError: The data does not suit the model, or a metric cannot be streamed.
    """
    from daskgbm.evaluation.request import EvalRequest
    from daskgbm.evaluation.run import run_evaluation

    spec, scratch = get_spec(data, "data"), None if scratch is None else absolute_location(scratch)
    booster = load_booster(model, storage_options or spec.options_for(model))
    question = EvalRequest.build(booster, spec, column_names(metrics), _known(device))
    given = resolve_client(client)
    with (
        nullcontext(given) if given else local_cluster(device, None, None, scratch) as connected,
        ProgressDisplay() as display,
    ):
        return run_evaluation(connected, question, scratch, display)


def _known(device: str) -> str:
    if device not in DEVICES:
        raise InputError(f"Unknown device {device!r}: use auto, cpu or cuda.")
    return device


def _set(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _listed(evals: Evals) -> Any:
    """Every trial on prepared data goes through them again. A lone dataset is left to be refused by name."""
    return evals if evals is None or isinstance(evals, Dataset) else list(evals)
