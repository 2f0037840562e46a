"""Running the doctor's checks in order, on the driver."""

from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from distributed import Client

from daskgbm.cluster.pool import WorkerPool, wait_for_workers
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.diagnosis.allreduce import check_allreduce
from daskgbm.diagnosis.data_access import check_data_access
from daskgbm.diagnosis.finding import Finding
from daskgbm.diagnosis.gpus import check_devices, check_peer_links
from daskgbm.diagnosis.scratch_disk import check_scratch_disk
from daskgbm.diagnosis.self_test import SelfTest
from daskgbm.diagnosis.versions import check_versions
from daskgbm.errors import InputError
from daskgbm.text import format_count


def run_checks(
    client: Client,
    *,
    device: str,
    scratch: str | None,
    dataset: DatasetSpec | None,
    self_test_options: Mapping[str, Any] | None,
) -> Generator[Finding, None, None]:
    """Yield each finding as soon as it is known.

    If there is a ``dataset``, every worker must be able to read it. The self-test runs only if there are
    ``self_test_options``, which are passed to its trainings.
    """
    findings = []
    with closing(_check_cluster(client, device, scratch, dataset)) as cluster_findings:
        for finding in cluster_findings:
            findings.append(finding)
            yield finding

    if self_test_options is None:
        return
    if any(finding.is_failure for finding in findings):
        yield Finding("FAIL", "self-test", "was not run, because a check has failed", "Fix that failure first.")
        return
    yield from SelfTest(client, _get_usable_device(findings), self_test_options).run()


def _check_cluster(
    client: Client, device: str, scratch: str | None, dataset: DatasetSpec | None
) -> Generator[Finding, None, None]:
    workers = wait_for_workers(client)
    worker_by_host = {worker.host: worker for worker in workers}
    size = f"{format_count(len(workers), 'worker')} on {format_count(len(worker_by_host), 'host')}"
    yield Finding("ok", "cluster", size)

    version_findings = check_versions(client, workers)
    yield from version_findings
    if any(finding.is_failure for finding in version_findings):
        return  # The other checks run daskgbm's own code on the workers.

    with ExitStack() as stack:
        try:
            pool = stack.enter_context(WorkerPool(client, workers, scratch))
        except InputError as error:
            remedy = "Point `scratch=` at a folder that every worker can write to."
            yield Finding("FAIL", "scratch", str(error), remedy)
            pool = stack.enter_context(WorkerPool(client, workers))

        device_findings = check_devices(pool, device)
        yield from device_findings
        on_gpus = _get_usable_device(device_findings) == "cuda"

        for worker in worker_by_host.values():
            if on_gpus:
                yield from check_peer_links(pool, worker)
            yield check_scratch_disk(pool, worker)
        if dataset is not None:
            yield from check_data_access(pool, dataset)
        if len(workers) > 1:
            yield check_allreduce(pool, on_gpus)


def _get_usable_device(findings: list[Finding]) -> str:
    """Return the device that `check_devices` has chosen for all workers: ``cpu`` or ``cuda``."""
    devices = next(finding.devices for finding in findings if finding.devices)
    return str(devices[0]["device"])
