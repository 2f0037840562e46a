"""A training run from start to end, with its run folder, its cluster and whoever listens."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

from distributed import Client

from daskgbm.cluster.local import local_cluster, resolve_client
from daskgbm.events import CompositeListener
from daskgbm.reporting.mlflow_logger import MlflowLogger, in_azure_ml
from daskgbm.reporting.progress import ProgressDisplay
from daskgbm.storage.locations import Location
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver import fingerprint
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.matrix_reuse import PreparedState
from daskgbm.training.driver.run_state import RunState, open_run_state
from daskgbm.training.driver.signals import interrupt_on_sigterm
from daskgbm.training.result import Result


@dataclass(frozen=True)
class OutputOptions:
    folder: Location | None = None
    overwrite: bool = False
    storage_options: Mapping[str, Any] | None = None
    mlflow: bool | None = None
    #: Print the metrics after every so many rounds.
    every: int = 0
    show_plan: bool = False


def run_training(
    request: TrainRequest,
    cluster: AbstractContextManager[Client],
    outputs: OutputOptions,
    prepared_state: PreparedState | None = None,
) -> Result:
    with ExitStack() as stack:
        stack.enter_context(interrupt_on_sigterm())
        run_state = stack.enter_context(
            open_run_state(
                request, outputs.folder, overwrite=outputs.overwrite, storage_options=outputs.storage_options
            )
        )
        tracking = None
        if in_azure_ml() if outputs.mlflow is None else outputs.mlflow:
            tracking = stack.enter_context(_track(run_state, request))
        client = stack.enter_context(cluster)
        display = stack.enter_context(ProgressDisplay(every=outputs.every, show_plan=outputs.show_plan))
        result = Driver(
            client,
            request,
            CompositeListener([display, tracking] if tracking else [display]),
            run_state,
            prepared_state,
        ).train()
        if tracking:
            tracking.finished(result.booster, run_state.report(result.booster))
        return result


def _track(run_state: RunState, request: TrainRequest) -> MlflowLogger:
    tracking = MlflowLogger(run_state.id, fingerprint.arguments(request), run_state.snapshot.history.scores)
    run_state.on_late_resume = lambda: tracking.continue_run(run_state.id, run_state.snapshot.history.scores)
    return tracking


def cluster_for(client: Client | None, request: TrainRequest) -> AbstractContextManager[Client]:
    if (client := resolve_client(client)) is not None:
        return nullcontext(client)
    return local_cluster(request.params.device, None, request.limits.ram, request.scratch)
