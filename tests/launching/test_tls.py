"""TLS connections of a launched cluster, on loopback."""

import os
import socket
import ssl
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.util import find_spec

import pytest

from daskgbm.launching.tls import generate_key, make_security, store_key
from tests.helpers import run_cli

#: Prints the TLS socket classes of the scheduler, the nanny and the worker, and what the user's preload has set.
PRINT_SOCKET_CLASSES = """
import os, ssl, distributed
client = distributed.Client()
get_class = lambda: ssl.SSLContext.sslsocket_class.__name__
print(client.run_on_scheduler(get_class), *client.run(get_class, nanny=True).values(), *client.run(get_class).values())
print(*client.run(os.getenv, "PRELOADED").values())
"""


@pytest.fixture
def connect(tmp_path):
    """Gives a function that returns the scheduler's and the worker's end of a new connection."""
    security = make_security(store_key(generate_key(), tmp_path))
    scheduler_context = security.get_listen_args("scheduler")["ssl_context"]
    worker_context = security.get_connection_args("worker")["ssl_context"]

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread, ExitStack() as stack:

        def connect():
            worker_end = thread.submit(worker_context.wrap_socket, socket.create_connection(server.getsockname()))
            scheduler_end = scheduler_context.wrap_socket(server.accept()[0], server_side=True)
            return stack.enter_context(scheduler_end), stack.enter_context(worker_end.result())

        yield connect


def close_like_dask(connection):
    connection.shutdown(socket.SHUT_RDWR)
    connection.close()


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


@pytest.mark.parametrize("end", [close_like_dask, reset])
@pytest.mark.parametrize("use", [lambda end: end.recv(1), lambda end: end.sendall(bytes(2**24))], ids=["read", "write"])
def test_a_broken_connection_does_not_break_a_healthy_one(connect, end, use):
    healthy, healthy_peer = connect()
    broken, broken_peer = connect()
    end(broken_peer)
    with suppress(OSError):
        use(broken)

    healthy.setblocking(False)
    with pytest.raises(ssl.SSLWantReadError):
        healthy.recv(1)

    healthy.setblocking(True)
    healthy_peer.sendall(b"x")
    assert healthy.recv(1) == b"x"


@pytest.mark.slow
@pytest.mark.parametrize("gpu_ids", ["", "0"], ids=["dask worker", "dask cuda worker"])
def test_every_process_of_a_node_isolates_errors_and_the_users_preloads_still_run(tmp_path, gpu_ids):
    if gpu_ids and not find_spec("dask_cuda"):
        pytest.skip("needs dask-cuda")
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": gpu_ids,
        "DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC": "1",
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr(["import os; os.environ['PRELOADED'] = 'yes'"]),
    }
    key = store_key(generate_key(), tmp_path)
    process = run_cli("node", "--tls-key", key, "--", sys.executable, "-c", PRINT_SOCKET_CLASSES, env=environment)
    assert process.stdout == "_IsolatedSocket _IsolatedSocket _IsolatedSocket\nyes\n", process.stderr
