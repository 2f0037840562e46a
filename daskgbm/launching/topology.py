"""Finding a node's rank, the number of nodes and the head's address, from flags or from a platform's variables.

Only ``daskgbm node`` takes these values from the user, so the messages name its flags.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from daskgbm.errors import InputError

_DEFAULT_PORT = 8786
_MAX_PORT = 65_535
#: Slurm jobs can share a machine, so each job's id chooses a port from this range.
_SLURM_PORTS = range(20_000, 30_000)
#: Each platform's variables for the rank and the number of nodes. The first pair that is set counts, so MPI comes
#: before Slurm: mpirun can run inside a Slurm job.
_RANK_AND_COUNT_VARIABLES = (
    ("NODE_RANK", "WORLD_SIZE"),  # Azure ML's "pytorch" distribution, with one process on each node
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?")


@dataclass(frozen=True)
class NodeTopology:
    """A node's position in its cluster. The head has rank 0. These ranks number the nodes, and not XGBoost's ranks."""

    rank: int
    nodes: int
    #: Where the scheduler listens. Port 0 lets the head take any free port.
    head_host: str
    head_port: int

    @property
    def is_head(self) -> bool:
        return self.rank == 0

    @property
    def head_address(self) -> str:
        return format_address(self.head_host, self.head_port)


def find_topology(rank: int | None, nodes: int | None, head: str | None, environ: Mapping[str, str]) -> NodeTopology:
    """Return this node's topology. Flags override variables, and without either the cluster has a single node."""
    for rank_variable, count_variable in _RANK_AND_COUNT_VARIABLES:
        if rank_variable in environ and count_variable in environ:
            rank = _read_integer(environ, rank_variable) if rank is None else rank
            nodes = _read_integer(environ, count_variable) if nodes is None else nodes
            break

    if nodes is None:
        if rank or head:
            raise InputError("The number of nodes is not known. Pass --nodes.")
        nodes = 1
    if rank is None:
        if nodes > 1:
            raise InputError("This node's rank is not known. Pass --rank, from 0 for the head.")
        rank = 0
    if not 0 <= rank < nodes:
        raise InputError(f"The rank must be from 0 to {nodes - 1} among {nodes} nodes, not {rank}.")

    if not head:
        head = "127.0.0.1:0" if nodes == 1 else _read_head_address(environ)
    host, port = _parse_address(head)
    return NodeTopology(rank=rank, nodes=nodes, head_host=host, head_port=port)


def format_address(host: str, port: int | str) -> str:
    """Return ``HOST:PORT``, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def format_node_name(rank: int) -> str:
    return f"node{rank}"


def extract_node_name(worker_name: object) -> str:
    """Return the name of a worker's node. Dask names several workers of ``node1`` as ``node1-0``, ``node1-1``, etc."""
    return str(worker_name).partition("-")[0]


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _parse_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if match is None or int(match["port"] or 0) > _MAX_PORT:
        raise InputError(f"The head's address must be HOST or HOST:PORT, not {address!r}.")
    return match["ipv6"] or match["host"], int(match["port"] or _DEFAULT_PORT)


def _read_head_address(environ: Mapping[str, str]) -> str:
    """Return the head's ``HOST`` or ``HOST:PORT`` from the platform's variables."""
    if host := environ.get("MASTER_ADDR"):
        return format_address(host, environ.get("MASTER_PORT", _DEFAULT_PORT))
    if address := environ.get("AZ_BATCH_MASTER_NODE"):
        # Azure ML's "mpi" distribution sets this variable. Its port is not meant for the scheduler.
        return address.partition(":")[0]
    if nodelist := environ.get("SLURM_STEP_NODELIST") or environ.get("SLURM_JOB_NODELIST"):
        port = _SLURM_PORTS[_read_integer(environ, "SLURM_JOB_ID") % len(_SLURM_PORTS)]
        return f"{_extract_first_slurm_host(nodelist)}:{port}"
    raise InputError("The head's address is not known. Pass --head HOST:PORT, or set MASTER_ADDR.")


def _extract_first_slurm_host(nodelist: str) -> str:
    """Return the first host of a Slurm node list, such as ``gpu07`` for ``gpu[07-09,12],big1``."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodelist).partition(",")[0]


def _read_integer(environ: Mapping[str, str], name: str) -> int:
    """Return the value of a variable, or 0 if the variable is not set."""
    text = environ.get(name, "0")
    if not text.isdecimal():
        raise InputError(f"The variable {name} must be a whole number, not {text!r}.")
    return int(text)
