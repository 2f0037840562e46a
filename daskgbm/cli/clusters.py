"""The commands that start and check clusters: ``launch``, ``node`` and ``doctor``.

They import the library only when they run, so that ``--help`` does not import Dask.
"""

import json
import os
import shlex
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from daskgbm.cli.options import Cluster, Nodes, Reading, with_groups
from daskgbm.errors import DaskGBMError

_SELF_TEST_STEP_SECONDS = 120
_POLL_SECONDS = 0.5

#: The keys of `daskgbm.launching.launch.LAUNCHERS`, which cannot be imported here without Dask.
LauncherName = Literal["local", "ssh", "slurm", "azure", "aws", "gcp"]
Command = Annotated[
    list[str] | None, typer.Argument(help="What to run against the cluster.", metavar="[-- COMMAND...]")
]


@with_groups
def launch(
    per_node: Nodes,
    command: Command = None,
    nodes: Annotated[int | None, typer.Option(help="How many machines.", min=1, metavar="N")] = None,
    on: Annotated[LauncherName | None, typer.Option(help="By default ssh if there are hosts, or else local.")] = None,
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
    from daskgbm.launching.launch import make_launcher
    from daskgbm.launching.request import LaunchRequest

    request = LaunchRequest.from_arguments(
        on=on,
        nodes=nodes,
        hosts=hosts,
        per_node=per_node.options(),
        python=python,
        srun_options=srun_option or (),
        config=config,
        tls=tls,
        timeout=timeout,
    )
    launcher = make_launcher(request)
    if dry_run:
        print(launcher.describe())
        if command:
            print(f"Then, on this machine: {shlex.join(command)}")
        return

    with launcher.run_cluster() as cluster:
        if command:
            raise typer.Exit(cluster.endpoint.run_command(command))

        print(cluster.endpoint.format_instructions(), flush=True)
        while (head_status := cluster.poll_head()) is None:
            time.sleep(_POLL_SECONDS)
        if head_status != 0:
            raise DaskGBMError("The head has ended, and the cluster with it.")


@with_groups
def node(
    per_node: Nodes,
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
    from daskgbm.launching.topology import find_topology

    if launched:
        raise typer.Exit(run_launched_node(rank))

    topology = find_topology(rank, nodes, head, os.environ)
    key = None if tls_key is None else tls_key.absolute()
    raise typer.Exit(run_node(topology, per_node.options(), key=key, timeout=timeout, command=command or ()))


@with_groups
def doctor(
    reading: Reading,
    cluster: Cluster,
    data: Annotated[
        list[str] | None, typer.Argument(help="Data that each worker must read.", metavar="[DATA]...")
    ] = None,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Also train a small table in every tier, and check the models.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(help="For each step. With --self-test, 120 by default.", min=1, metavar="SECONDS")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print versions, devices and results as JSON.")] = False,
) -> None:
    """Check this machine, or a cluster: versions, GPUs, network, scratch space and access to data."""
    from daskgbm.cluster.machine import parse_size
    from daskgbm.data.dataset import get_spec
    from daskgbm.diagnosis.doctor import run_checks
    from daskgbm.diagnosis.report import report_json, within_time_limit
    from daskgbm.storage.locations import absolute_location

    spec = get_spec(reading.dataset(data), "DATA") if data else None
    device = cluster.device or "auto"
    run_options = None
    if self_test:
        timeout = timeout or _SELF_TEST_STEP_SECONDS
        run_options = {
            "scratch": cluster.scratch and absolute_location(cluster.scratch),
            "memory_limit": parse_size(cluster.memory_limit, "--memory-limit"),
            "device_memory_limit": parse_size(cluster.device_memory_limit, "--device-memory-limit"),
        }
    findings = []
    with (
        cluster.connect(device) as client,
        closing(run_checks(client, device, cluster.scratch, spec, run_options)) as steps,
    ):
        for finding in within_time_limit(steps, timeout):
            findings.append(finding)
            print(finding, file=sys.stderr if as_json else sys.stdout, flush=True)
    report = report_json(findings)
    if as_json:
        print(json.dumps(report, indent=1))
    raise typer.Exit(0 if report["ok"] else 1)
