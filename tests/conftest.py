import io
import logging
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from daskgbm.cluster.local import local_cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """``pytest -m gpu`` imports only the GPU tests, so that it needs none of the other tests' packages."""
    tests = Path(__file__).parent
    if config.option.markexpr == "gpu" and tests in collection_path.parents:
        return not collection_path.is_relative_to(tests / "gpu") or None
    return None


def _leftovers(dask_worker):
    threads = [thread.name for thread in threading.enumerate() if thread.name.startswith("daskgbm")]
    return threads + [str(path) for path in Path(dask_worker.local_directory).glob("daskgbm*")]


@pytest.fixture(scope="session")
def _clusters():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def cluster_of(_clusters):
    """Gives a client of so many real worker processes, and checks that the test leaves nothing on them."""
    stack, clients = _clusters
    used = set()

    def client(workers):
        if workers not in clients:
            clients[workers] = stack.enter_context(local_cluster("cpu", workers))
        used.add(clients[workers])
        return clients[workers]

    yield client
    for one in used:
        deadline = time.monotonic() + 10
        while any((left := one.run(_leftovers)).values()):
            assert time.monotonic() < deadline, left
            time.sleep(0.05)


@pytest.fixture
def client(cluster_of):
    return cluster_of(2)


@pytest.fixture
def trio(cluster_of, monkeypatch):
    """Three workers with one thread each, whose batches have a few dozen rows."""
    monkeypatch.setattr("daskgbm.planning.memory.cpu_batch_rows", lambda row_bytes, ram: 37)
    monkeypatch.setattr("daskgbm.planning.memory.batch_bytes", lambda ram: 2000)
    return cluster_of(3)


@pytest.fixture
def notices():
    """What daskgbm tells the user. A local cluster would silence caplog along with Dask's own handlers."""
    handler = logging.StreamHandler(io.StringIO())
    logging.getLogger("daskgbm").addHandler(handler)
    yield handler.stream
    logging.getLogger("daskgbm").removeHandler(handler)
