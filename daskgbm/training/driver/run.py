"""The entry points of training, which the Python API, the estimators and the command line all call.

Each takes a checked `TrainRequest` and a cluster. The cluster is a context manager that has not been entered yet, so
that a mistake in the run folder is reported before any worker starts.
"""

from contextlib import AbstractContextManager, ExitStack

from distributed import Client

from daskgbm.cluster.local import client_or_local_cluster
from daskgbm.events import CompositeListener, Listener
from daskgbm.planning.plan import Plan
from daskgbm.reporting.mlflow_logger import MlflowLogger, in_azure_ml
from daskgbm.reporting.progress import ProgressDisplay
from daskgbm.run_folder.folder import RunFolder
from daskgbm.storage.locations import Location
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.checkpointer import Checkpointer
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.fingerprint import collect_arguments
from daskgbm.training.driver.init_model_notices import announce_changed_settings
from daskgbm.training.driver.matrix_reuse import PreparedCache
from daskgbm.training.driver.resume import load_run_state
from daskgbm.training.driver.run_inputs import refuse_folder_among_inputs
from daskgbm.training.driver.run_state import RunState, build_record, build_report
from daskgbm.training.driver.signals import interrupt_on_sigterm
from daskgbm.training.preprocessing.assumed_hardware import validate_assumed_workers
from daskgbm.training.result import Result


def run_training(
    request: TrainRequest,
    cluster: AbstractContextManager[Client],
    *,
    prepared: PreparedCache | None = None,
    listener: Listener | None = None,
) -> Result:
    """Train or resume a run. A ``listener`` takes the place of the progress display."""
    outputs = request.outputs
    with interrupt_on_sigterm(), ExitStack() as stack:
        if outputs.folder is None:
            checkpointer = None
            state = RunState.start(request)
        else:
            folder = stack.enter_context(_open_run_folder(request, outputs.folder))
            checkpointer = Checkpointer(folder)
            state = load_run_state(request, folder)
        if state.restored_rounds is None:
            announce_changed_settings(request)

        mlflow_logger = None
        logs_to_mlflow = in_azure_ml() if outputs.mlflow is None else outputs.mlflow
        if logs_to_mlflow:
            mlflow_logger = MlflowLogger(state.id, collect_arguments(request), state.history.scores)
            stack.enter_context(mlflow_logger)

        client = stack.enter_context(cluster)
        if listener is None:
            listener = stack.enter_context(ProgressDisplay(every=outputs.print_every, print_plan=outputs.print_plan))
        if mlflow_logger is not None:
            listener = CompositeListener([listener, mlflow_logger])

        driver = Driver(client, state, listener, checkpointer=checkpointer, prepared=prepared)
        result = driver.train()
        if mlflow_logger is not None:
            report = build_report(driver.state, build_record(driver.state, "finished"), result.booster)
            mlflow_logger.finished(result.booster, report)
        return result


def plan_training(
    request: TrainRequest, cluster: AbstractContextManager[Client], assume_workers: int | None = None
) -> Plan:
    """Survey the data, and return the plan that `run_training` would follow. No run folder is written.

    With ``assume_workers``, the plan is for that many workers with the request's limits, and not for the cluster.
    """
    if assume_workers is not None:
        assume_workers = validate_assumed_workers(request, assume_workers)
    announce_changed_settings(request)
    with cluster as client, ProgressDisplay() as display:
        driver = Driver(client, RunState.start(request), display)
        return driver.plan() if assume_workers is None else driver.plan_for_assumed_workers(assume_workers)


def choose_cluster(client: Client | None, request: TrainRequest) -> AbstractContextManager[Client]:
    """Return the cluster for a Python caller: the given or current client, or else a local cluster for the request."""
    return client_or_local_cluster(client, request.params.device, request.limits.ram, request.scratch)


def _open_run_folder(request: TrainRequest, location: Location) -> RunFolder:
    refuse_folder_among_inputs(request, location)
    return RunFolder(location, request.outputs.storage_options or request.datasets[0].options_for(location))
