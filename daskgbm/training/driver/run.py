"""A training run from start to end, with its run folder, its cluster and whoever listens."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

from distributed import Client

from daskgbm.cluster.local import given_client, local_cluster
from daskgbm.events import Audience
from daskgbm.reporting.mlflow_logger import Tracking, in_azure_ml
from daskgbm.reporting.progress import Display
from daskgbm.storage.locations import Location
from daskgbm.training.config.request import Request
from daskgbm.training.driver import fingerprint
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.matrix_reuse import Stock
from daskgbm.training.driver.run_state import Journal, open_journal
from daskgbm.training.driver.signals import sigterm_interrupts
from daskgbm.training.result import Result


@dataclass(frozen=True)
class Outputs:
    folder: Location | None = None
    overwrite: bool = False
    storage_options: Mapping[str, Any] | None = None
    mlflow: bool | None = None
    #: Print the metrics after every so many rounds.
    every: int = 0
    show_plan: bool = False


def run(
    request: Request, cluster: AbstractContextManager[Client], outputs: Outputs, stock: Stock | None = None
) -> Result:
    with ExitStack() as stack:
        stack.enter_context(sigterm_interrupts())
        journal = stack.enter_context(
            open_journal(request, outputs.folder, overwrite=outputs.overwrite, storage_options=outputs.storage_options)
        )
        tracking = None
        if in_azure_ml() if outputs.mlflow is None else outputs.mlflow:
            tracking = stack.enter_context(_track(journal, request))
        client = stack.enter_context(cluster)
        display = stack.enter_context(Display(every=outputs.every, show_plan=outputs.show_plan))
        result = Driver(
            client, request, Audience([display, tracking] if tracking else [display]), journal, stock
        ).train()
        if tracking:
            tracking.finished(result.booster, journal.report(result.booster))
        return result


def _track(journal: Journal, request: Request) -> Tracking:
    tracking = Tracking(journal.id, fingerprint.arguments(request), journal.progress.history.scores)
    journal.on_late_resume = lambda: tracking.continue_run(journal.id, journal.progress.history.scores)
    return tracking


def cluster_for(client: Client | None, request: Request) -> AbstractContextManager[Client]:
    if (client := given_client(client)) is not None:
        return nullcontext(client)
    return local_cluster(request.settings.device, None, request.limits.ram, request.scratch)
