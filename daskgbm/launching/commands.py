"""The commands that start nodes on this machine, over SSH and under Slurm. Building them contacts nothing."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from daskgbm.cluster import machine
from daskgbm.errors import InputError

#: No prompts, which nobody would see. The rest comes from the user's ssh config.
SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=10")
# The launcher's own interpreter if the host has it, as on a shared file system, or else the host's daskgbm.
_FIND_DASKGBM = 'if [ -x "$0" ]; then exec "$0" -m daskgbm "$@"; else exec daskgbm "$@"; fi'


@dataclass(frozen=True)
class StartCommand:
    """A process that runs one node, or under Slurm all of them. All else reaches a node on its standard input."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        variables = (f"{name}={shlex.quote(value)}" for name, value in self.environment.items())
        return " ".join([*variables, shlex.join(self.command)])


def local_commands(nodes: int, device: str) -> list[StartCommand]:
    gpus = [] if device == "cpu" else machine.gpu_ids()
    if 0 < len(gpus) < nodes:
        raise InputError(f"{nodes} nodes need a GPU each, and this machine has {len(gpus)}. Try --device cpu.")
    shares = (gpus[len(gpus) * rank // nodes : len(gpus) * (rank + 1) // nodes] for rank in range(nodes))
    return [
        StartCommand(f"node {rank}", [sys.executable, "-m", "daskgbm", *_node(rank)], _only(share) if gpus else {})
        for rank, share in enumerate(shares)
    ]


def ssh_commands(hosts: Sequence[str], python: str | None) -> list[StartCommand]:
    starts = []
    for rank, host in enumerate(hosts):
        if not host or host.startswith("-") or not host.isprintable() or " " in host:
            raise InputError(f"{host!r} is not a host name.")
        # ssh hands its arguments to the user's shell as one string.
        starts.append(StartCommand(f"host {host}", [*SSH, "--", host, shlex.join([*_daskgbm(python), *_node(rank)])]))
    return starts


def slurm_commands(
    nodes: int, python: str | None, options: Sequence[str], environ: Mapping[str, str]
) -> list[StartCommand]:
    """Inside an allocation srun uses it, and outside it asks for one. Later options override earlier ones."""
    shape = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--job-name=daskgbm"]
    # One task is to have all of its node's share, and a node that ends must not take the others with it.
    shape += [
        "--whole" if "SLURM_JOB_ID" in environ else "--exclusive",
        "--kill-on-bad-exit=0",
        "--no-kill",
        "--wait=0",
    ]
    return [StartCommand("srun", ["srun", *shape, *options, *_daskgbm(python), *_node(None)])]


def _daskgbm(python: str | None) -> list[str]:
    return ["sh", "-c", _FIND_DASKGBM, sys.executable] if python is None else [python, "-m", "daskgbm"]


def _node(rank: int | None) -> list[str]:
    return ["node", "--launched", *([] if rank is None else [f"--rank={rank}"])]


def _only(gpus: Sequence[str]) -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
