"""How a node finds its rank, the number of nodes and its head."""

import pytest

from daskgbm import InputError
from daskgbm.launching.topology import NodeTopology, find_topology

NO_FLAGS = {"rank": None, "nodes": None, "head": None}
AZURE = {"WORLD_SIZE": "3", "MASTER_ADDR": "10.0.0.4", "MASTER_PORT": "6105"}
SLURM = {"SLURM_PROCID": "1", "SLURM_NTASKS": "3", "SLURM_JOB_ID": "70042", "SLURM_JOB_NODELIST": "gpu[07-08,12],big"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}


@pytest.mark.parametrize(
    ("flags", "environ", "expected"),
    [
        ({}, {}, NodeTopology(0, 1, "127.0.0.1", 0)),
        ({}, AZURE | {"NODE_RANK": "2", "RANK": "2"}, NodeTopology(2, 3, "10.0.0.4", 6105)),
        ({"rank": 0, "head": "head"}, AZURE | {"RANK": "1"}, NodeTopology(0, 3, "head", 8786)),
        ({}, SLURM, NodeTopology(1, 3, "gpu07", 20042)),
        ({}, SLURM | {"PMI_RANK": "0", "PMI_SIZE": "2"}, NodeTopology(0, 2, "gpu07", 20042)),
        ({"head": "[::1]:9"}, OPEN_MPI, NodeTopology(1, 2, "::1", 9)),
    ],
)
def test_the_topology_comes_from_flags_and_then_from_variables(flags, environ, expected):
    assert find_topology(**(NO_FLAGS | flags), environ=environ) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"rank": 1, "nodes": 2}, "--head"),
        ({"nodes": 2, "head": "h"}, "--rank"),
        ({"rank": 2, "nodes": 2, "head": "h"}, "from 0 to 1"),
    ],
)
def test_an_incomplete_or_impossible_topology_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        find_topology(**(NO_FLAGS | flags), environ={})
