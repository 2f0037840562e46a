"""The sockets on which XGBoost's ranks listen."""

import os
import socket

import numpy as np
import psutil

import daskgbm
from tests.helpers import CPU, mixed_table, write_parquet


def test_the_ranks_of_a_loopback_cluster_take_no_connection_from_outside(client, tmp_path):
    def objective(margins, matrix):
        """Record the interface of each listening socket that is not bound to the loopback address."""
        interfaces = []
        for entry in psutil.Process().net_connections("tcp"):
            if entry.status == psutil.CONN_LISTEN and entry.laddr.ip != "127.0.0.1":
                with socket.socket(fileno=os.dup(entry.fd)) as listener:
                    interfaces.append(listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0"))
        (tmp_path / f"listeners-{os.getpid()}").write_bytes(b",".join(interfaces))
        return margins - matrix.get_label(), np.ones_like(margins)

    daskgbm.train(
        client, CPU, daskgbm.Dataset(write_parquet(mixed_table(), tmp_path / "data", 2), label="y"), 1, obj=objective
    )
    assert [path.read_bytes() for path in tmp_path.glob("listeners-*")] == [b"lo", b"lo"]
