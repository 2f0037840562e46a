"""The commands that start and check clusters."""

import os
import shlex
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from daskgbm.cli.options import Cluster, Nodes, Reading, with_groups
from daskgbm.errors import DaskGBMError

Command = Annotated[
    list[str] | None, typer.Argument(help="What to run against the cluster.", metavar="[-- COMMAND...]")
]


@with_groups
def launch(
    each: Nodes,
    command: Command = None,
    nodes: Annotated[int | None, typer.Option(help="How many machines.", min=1, metavar="N")] = None,
    on: Annotated[
        Literal["local", "ssh", "slurm", "azure", "aws", "gcp"] | None,
        typer.Option(help="By default ssh if there are hosts, or else local."),
    ] = None,
    hosts: Annotated[str | None, typer.Option(help="SSH hosts, the head first.", metavar="A,B,C")] = None,
    python: Annotated[str | None, typer.Option(help="The interpreter on the nodes.", metavar="PATH")] = None,
    srun_option: Annotated[list[str] | None, typer.Option(help="One more argument for srun.", metavar="ARG")] = None,
    config: Annotated[Path | None, typer.Option(help="A cloud's settings, as YAML.", metavar="FILE")] = None,
    tls: Annotated[bool, typer.Option(help="Between machines, use TLS with a fresh key.")] = True,
    timeout: Annotated[
        float | None, typer.Option(help="For all workers to join: 120, or 1200 in a cloud.", metavar="SECONDS")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be started.")] = False,
) -> None:
    """Start a cluster. Run COMMAND against it and tear it down, or else stay up until Ctrl-C."""
    from daskgbm.launching.launch import Launch

    planned = Launch.of(nodes, hosts, on, each.options(), python, tuple(srun_option or ()), config, tls, timeout)
    if dry_run:
        print(planned, *[f"Then, on this machine: {shlex.join(command)}"] if command else (), sep="\n")
        return
    with planned.running() as (endpoint, fleet):
        if command:
            raise typer.Exit(endpoint.run(command))
        print(endpoint.instructions(), flush=True)
        while (status := fleet.head_status) is None:
            time.sleep(0.5)
        if status:
            raise DaskGBMError("The head has ended, and the cluster with it.")


@with_groups
def node(
    each: Nodes,
    command: Command = None,
    rank: Annotated[int | None, typer.Option(help="This node's number. The head is 0.", metavar="N")] = None,
    nodes: Annotated[int | None, typer.Option(help="How many nodes there are.", min=1, metavar="N")] = None,
    head: Annotated[str | None, typer.Option(help="Where the scheduler listens.", metavar="HOST[:PORT]")] = None,
    tls_key: Annotated[
        Path | None, typer.Option(help="A PEM certificate and key, the same on every node.", metavar="FILE")
    ] = None,
    timeout: Annotated[float, typer.Option(help="For all nodes to join.", min=1, metavar="SECONDS")] = 900,
    launched: Annotated[bool, typer.Option("--launched", hidden=True)] = False,
) -> None:
    """Be one machine of a cluster. Azure ML, Slurm and MPI variables stand in for --rank, --nodes and --head."""
    from daskgbm.launching.node import run_launched_node, run_node
    from daskgbm.launching.place import find_place

    if launched:
        raise typer.Exit(run_launched_node(rank))
    place = find_place(rank, nodes, head, os.environ)
    raise typer.Exit(run_node(place, each.options(), tls_key and tls_key.absolute(), timeout, command or ()))


@with_groups
def doctor(
    reading: Reading,
    cluster: Cluster,
    data: Annotated[
        list[str] | None, typer.Argument(help="Data that each worker must read.", metavar="[DATA]...")
    ] = None,
) -> None:
    """Check this machine, or a cluster: versions, GPUs, network, scratch space and access to data."""
    from daskgbm.data.dataset import spec_of
    from daskgbm.diagnosis.doctor import examine

    spec, device, healthy = spec_of(reading.dataset(data), "DATA") if data else None, cluster.device or "auto", True
    with cluster.connect(device) as client:
        for finding in examine(client, device, cluster.scratch, spec):
            print(finding, flush=True)
            healthy &= finding.verdict != "FAIL"
    raise typer.Exit(0 if healthy else 1)
