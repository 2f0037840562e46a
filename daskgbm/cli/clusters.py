"""The commands that start and check clusters: ``launch``, ``node`` and ``doctor``.

They import the library only when they run, so that ``--help`` does not import Dask.
"""

import json
import os
import shlex
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from daskgbm.cli.flag_names import spell_as_flags
from daskgbm.cli.options import ClusterFlags, NodeFlags, ReadingFlags, with_groups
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
    per_node: NodeFlags,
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
        per_node=per_node.build_options(),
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
    per_node: NodeFlags,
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
    raise typer.Exit(run_node(topology, per_node.build_options(), key=key, timeout=timeout, command=command or ()))


@with_groups
def doctor(
    context: typer.Context,
    reading: ReadingFlags,
    cluster: ClusterFlags,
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
    from daskgbm.data.dataset import get_spec
    from daskgbm.diagnosis.doctor import run_checks
    from daskgbm.diagnosis.report import build_json_report, limit_step_time

    dataset = get_spec(reading.build_dataset(data), "DATA") if data else None
    device = cluster.device or "auto"
    self_test_options = None
    if self_test:
        timeout = timeout or _SELF_TEST_STEP_SECONDS
        self_test_options = _build_self_test_options(cluster)

    flags = _list_all_flags(context)
    findings = []
    with cluster.connect(device) as client:
        checks = run_checks(
            client, device=device, scratch=cluster.scratch, dataset=dataset, self_test_options=self_test_options
        )
        with closing(checks):
            for finding in limit_step_time(checks, timeout):
                detail = spell_as_flags(finding.detail, flags)
                remedy = spell_as_flags(finding.remedy, flags)
                findings.append(replace(finding, detail=detail, remedy=remedy))
                print(findings[-1], file=sys.stderr if as_json else sys.stdout, flush=True)

    report = build_json_report(findings)
    if as_json:
        print(json.dumps(report, indent=1))
    raise typer.Exit(0 if report["ok"] else 1)


def _build_self_test_options(cluster: ClusterFlags) -> dict[str, Any]:
    """Return the keyword arguments for the self-test's trainings."""
    from daskgbm.cluster.machine import parse_size
    from daskgbm.storage.locations import absolute_location

    return {
        "scratch": cluster.scratch and absolute_location(cluster.scratch),
        "memory_limit": parse_size(cluster.memory_limit, "--memory-limit"),
        "device_memory_limit": parse_size(cluster.device_memory_limit, "--device-memory-limit"),
    }


def _list_all_flags(context: typer.Context) -> set[str]:
    """Return the flags of all commands. A finding may quote an error that advises an option of ``train``."""
    root: Any = context.find_root().command
    return {flag for command in root.commands.values() for parameter in command.params for flag in parameter.opts}
