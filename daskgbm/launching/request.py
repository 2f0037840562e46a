"""The arguments of a launch, and the validation that is the same for every launcher."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from daskgbm.arguments import require_positive_int
from daskgbm.errors import InputError
from daskgbm.launching.workers import NodeOptions
from daskgbm.storage.locations import Location

#: The options that only some launchers accept. Each is a keyword of `daskgbm.launch`, and a field of `LaunchRequest`.
LAUNCHER_OPTIONS = ("hosts", "srun_options", "config", "python")


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    """What the user wants to have started. `daskgbm.launch` documents the fields."""

    on: str
    nodes: int
    hosts: tuple[str, ...]
    per_node: NodeOptions
    python: str | None
    srun_options: tuple[str, ...]
    config: Location | Mapping[str, Any] | None
    tls: bool
    #: ``None`` stands for the launcher's default.
    timeout: float | None

    @classmethod
    def from_arguments(
        cls,
        *,
        on: str | None,
        nodes: int | None,
        hosts: str | Iterable[str] | None,
        per_node: NodeOptions,
        python: str | None,
        srun_options: Iterable[str],
        config: Location | Mapping[str, Any] | None,
        tls: bool,
        timeout: float | None,
    ) -> "LaunchRequest":
        """Validate the arguments, and fill in the defaults of ``on`` and ``nodes``."""
        host_names = _parse_hosts(hosts)
        if nodes is None and not host_names:
            raise InputError("Say how many nodes to start with `nodes=`, or which with `hosts=`.")
        node_count = require_positive_int(len(host_names) if nodes is None else nodes, "The number of nodes")
        if timeout is not None and not timeout > 0:
            raise InputError(f"The timeout must be more than 0 seconds, not {timeout!r}.")

        return cls(
            on=on or ("local" if hosts is None else "ssh"),
            nodes=node_count,
            hosts=host_names,
            per_node=per_node,
            python=python,
            srun_options=tuple(srun_options),
            config=config,
            tls=tls,
            timeout=timeout,
        )


def _parse_hosts(hosts: str | Iterable[str] | None) -> tuple[str, ...]:
    if hosts is None:
        return ()
    if isinstance(hosts, str):
        hosts = hosts.split(",")
    return tuple(host.strip() for host in hosts)
