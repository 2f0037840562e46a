"""The arguments of a training run, checked before any cluster starts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from daskgbm.cluster.crew import STALL_SECONDS
from daskgbm.cluster.machine import parse_size
from daskgbm.data.dataset import Dataset, Location, Spec, anchored, spec_of
from daskgbm.errors import InputError
from daskgbm.options import positive
from daskgbm.planning.planner import TIERS
from daskgbm.training.params import Params, Settings, settings_of
from daskgbm.training.resources import Limits

_SHORTEST_STALL_SECONDS = 2
Evals = Iterable[tuple[Dataset, str]] | None


@dataclass(frozen=True)
class Request:
    settings: Settings
    #: The training set, then each distinct eval set.
    datasets: tuple[Spec, ...]
    #: Each eval set's name, and its place in `datasets`.
    evals: Mapping[str, int]
    rounds: int
    patience: int | None
    tier: str
    limits: Limits
    scratch: str | None
    checkpoint_every: int | None
    stall_seconds: float

    @classmethod
    def of(
        cls,
        params: Params,
        dtrain: Dataset,
        rounds: int = 1,
        *,
        evals: Evals = None,
        early_stopping_rounds: int | None = None,
        tier: str = "auto",
        memory_limit: str | int | None = None,
        device_memory_limit: str | int | None = None,
        scratch: Location | None = None,
        checkpoint_every: int | None = None,
        stall_timeout: float = STALL_SECONDS,
    ) -> "Request":
        datasets, named = _datasets(dtrain, evals)
        if tier not in TIERS:
            raise InputError(f"Unknown tier {tier!r}: use {', '.join(TIERS)}.")
        settings = settings_of(params)
        patience = positive(early_stopping_rounds, "early_stopping_rounds") if early_stopping_rounds else None
        if patience and (not named or (settings.params.get("disable_default_eval_metric") and not settings.metrics)):
            raise InputError("Early stopping needs an eval set (evals= or --valid) and a metric.")
        if patience and settings.drops_trees:
            raise InputError(
                "Early stopping cannot go back to the best round with dropout, which rescales earlier trees."
            )
        ram, vram = (
            parse_size(memory_limit, "--memory-limit"),
            parse_size(device_memory_limit, "--device-memory-limit"),
        )
        limits = Limits(ram, vram, settings.threads)
        scratch = None if scratch is None else anchored(scratch)
        every = None if checkpoint_every is None else positive(checkpoint_every, "checkpoint_every")
        if not isinstance(stall_timeout, int | float) or not _SHORTEST_STALL_SECONDS <= stall_timeout <= 86_400:
            raise InputError(
                f"The stall timeout must be {_SHORTEST_STALL_SECONDS} to 86,400 seconds, not {stall_timeout!r}."
            )
        rounds = positive(rounds, "The number of rounds")
        return cls(settings, datasets, named, rounds, patience, tier, limits, scratch, every, stall_timeout)


def _datasets(dtrain: Dataset, evals: Evals) -> tuple[tuple[Spec, ...], dict[str, int]]:
    datasets, named = [spec_of(dtrain, "dtrain")], {}
    if datasets[0].label is None:
        raise InputError("Training needs a label: pass label= to the Dataset.")
    for entry in [evals] if isinstance(evals, Dataset) else evals or ():
        if not isinstance(entry, tuple | list) or len(entry) != 2 or not isinstance(entry[1], str):
            raise InputError('evals must be a list of pairs, such as [(dvalid, "valid")].')
        spec, name = spec_of(entry[0], "An eval set").read_like(datasets[0].text), entry[1]
        if name in named:
            raise InputError(f"Two eval sets are named {name!r}.")
        if spec not in datasets:
            datasets.append(spec)
        named[name] = datasets.index(spec)
    return tuple(datasets), named
