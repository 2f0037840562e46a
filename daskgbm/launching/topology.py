"""A node's place in its cluster, from flags or from what the platform tells it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from daskgbm.errors import InputError

DEFAULT_PORT = 8786
#: The variables for the rank and the count, innermost starter first: mpirun can run inside a Slurm job.
_PLATFORMS = (
    ("NODE_RANK", "WORLD_SIZE"),  # Azure ML's "pytorch" distribution, with one process a node
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


@dataclass(frozen=True)
class NodeTopology:
    rank: int
    nodes: int
    #: Where the scheduler listens.
    head: str
    port: int

    @property
    def head_address(self) -> str:
        return f"[{self.head}]:{self.port}" if ":" in self.head else f"{self.head}:{self.port}"


def find_topology(rank: int | None, nodes: int | None, head: str | None, environ: Mapping[str, str]) -> NodeTopology:
    """Flags win over variables. With neither, this is a cluster of one node."""
    names = next((pair for pair in _PLATFORMS if all(name in environ for name in pair)), None)
    if names is not None:
        rank = _number(environ, names[0]) if rank is None else rank
        nodes = _number(environ, names[1]) if nodes is None else nodes
    if nodes is None and (rank or head):
        raise InputError("The number of nodes is not known. Pass --nodes.")
    if rank is None and (nodes or 1) > 1:
        raise InputError("This node's rank is not known. Pass --rank, from 0 for the head.")
    rank, nodes = rank or 0, 1 if nodes is None else nodes
    if not 0 <= rank < nodes:
        raise InputError(f"The rank must be from 0 to {nodes - 1} among {nodes} nodes, not {rank}.")
    head = head or ("127.0.0.1:0" if nodes == 1 else _platform_head(environ))
    address = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+))(?::(\d{1,5}))?", head)
    if address is None or int(address[3] or 0) > 65_535:
        raise InputError(f"The head's address must be HOST or HOST:PORT, not {head!r}.")
    return NodeTopology(rank, nodes, address[1] or address[2], int(address[3] or DEFAULT_PORT))


def _first_slurm_host(nodelist: str) -> str:
    """``gpu[07-09,12],big1`` starts with ``gpu07``."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodelist).partition(",")[0]


def _platform_head(environ: Mapping[str, str]) -> str:
    if host := environ.get("MASTER_ADDR"):
        return f"{f'[{host}]' if ':' in host else host}:{environ.get('MASTER_PORT', DEFAULT_PORT)}"
    if address := environ.get("AZ_BATCH_MASTER_NODE"):  # Azure ML's "mpi" distribution. The port is not ours.
        return address.partition(":")[0]
    if nodelist := environ.get("SLURM_STEP_NODELIST") or environ.get("SLURM_JOB_NODELIST"):
        # Jobs can share a machine, so each takes a port of its own.
        return f"{_first_slurm_host(nodelist)}:{20_000 + _number(environ, 'SLURM_JOB_ID') % 10_000}"
    raise InputError("The head's address is not known. Pass --head HOST:PORT, or set MASTER_ADDR.")


def _number(environ: Mapping[str, str], name: str) -> int:
    if not environ.get(name, "0").isdecimal():
        raise InputError(f"The variable {name} must be a whole number, not {environ[name]!r}.")
    return int(environ.get(name, "0"))
