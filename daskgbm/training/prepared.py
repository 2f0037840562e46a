"""Data whose binned matrices stay on the workers, for many trials."""

import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import TracebackType
from typing import Any

from distributed import Client

from daskgbm.cluster.leases import Lease
from daskgbm.data.dataset import Dataset
from daskgbm.errors import InputError
from daskgbm.events import Listener
from daskgbm.planning.plan import Plan
from daskgbm.text import format_count
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.matrix_reuse import PreparedState
from daskgbm.training.driver.run import cluster_for
from daskgbm.training.driver.setup import SetupState
from daskgbm.xgb.params import Params

_FREE_SECONDS = 10


class Prepared:
    """What `daskgbm.prepare` gives. `daskgbm.train` takes it in place of a `Dataset`."""

    #: That of the parameters which it was prepared with.
    plan: Plan

    def __init__(self, dtrain: Dataset, params: Params, options: Mapping[str, Any]) -> None:
        if options["tier"] == "sampled":
            raise InputError("The sampled tier keeps no matrix, so there is nothing to prepare. Train on the Dataset.")
        self._request = TrainRequest.of(params, dtrain, **options)
        validation = replace(options["validation"], seed=self._request.params.seed)
        self._dtrain, self._options = dtrain, {**options, "validation": validation}
        self._stack, self._turn = ExitStack(), threading.RLock()
        self._prepared_state: PreparedState | None = None

    def close(self) -> None:
        """Free the matrices, and end the cluster if `daskgbm.prepare` started it."""
        with self._turn:
            self._prepared_state = None
            self._stack.close()

    def __enter__(self) -> "Prepared":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

    def __repr__(self) -> str:
        where = "closed" if self._prepared_state is None else f"in the {self.plan.tier} tier"
        return f"<daskgbm.Prepared: {format_count(self.plan.rows, 'row')}, {where}>"

    def __reduce__(self) -> Any:
        raise TypeError("Prepared data cannot be copied, or leave the process that prepared it. Use threads.")


def build(prepared: Prepared, given: Client | None, listener: Listener) -> None:
    with ExitStack() as stack:
        client, name = stack.enter_context(cluster_for(given, prepared._request)), f"keep-{uuid.uuid4().hex}"
        lease, request = Lease(client, name), replace(prepared._request, rounds=0)
        stack.callback(weakref.finalize(prepared, lease.end).detach)
        stack.callback(lease.end, _FREE_SECONDS)
        prepared_state = PreparedState(name, client, lease, SetupState.at_first(client, request))
        prepared.plan = Driver(client, request, listener, prepared_state=prepared_state).prepare()
        prepared._prepared_state, prepared._stack = prepared_state, stack.pop_all()


def trial_request(prepared: Prepared, params: Params, rounds: int, options: Mapping[str, Any]) -> TrainRequest:
    """``options`` are those of `TrainRequest.of` that `daskgbm.train` was given."""
    own, first = prepared._options, prepared._request
    if options.get("xgb_model") is not None:
        raise InputError("xgb_model needs the raw rows, which prepared data no longer has. Train on the Dataset.")
    if fixed := sorted(options.keys() & own.keys() - {"evals"}):
        name = "The choice of held-out rows" if fixed[0] == "validation" else fixed[0]
        raise InputError(f"{name} is an argument of prepare, and cannot change from trial to trial.")
    if isinstance(evals := options.get("evals", own["evals"]), list):
        evals = [
            (prepared._dtrain, *e[1:]) if isinstance(e, tuple | list) and e and e[0] is prepared else e for e in evals
        ]
    request = TrainRequest.of(params, prepared._dtrain, rounds, **{**own, **options, "evals": evals})
    if request.datasets != first.datasets:
        raise InputError("evals must hold the eval sets that were prepared, in their order. Leave it out to get them.")
    if request.params.device not in ("auto", prepared.plan.device):
        raise InputError(f"The data was prepared on the device {prepared.plan.device}, not {request.params.device}.")
    return request


@contextmanager
def lent(prepared: Prepared, client: Client | None) -> Iterator[PreparedState]:
    """To one trial at a time."""
    with prepared._turn:
        if (prepared_state := prepared._prepared_state) is None:
            raise InputError("The prepared data has been freed. Train inside the with block of prepare.")
        if client not in (None, prepared_state.client):
            raise InputError("The data was prepared with another client. Pass that one, or None.")
        yield prepared_state
