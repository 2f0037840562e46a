"""The doctor's round."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

from distributed import Client

from daskgbm.cluster.channel import WorkerInfo
from daskgbm.cluster.pool import WorkerPool, wait_for_workers
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.diagnosis import gpus, probes
from daskgbm.diagnosis.finding import Finding
from daskgbm.diagnosis.self_test import SelfTest
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.text import format_count, format_list, format_size
from daskgbm.xgb.collective import start_tracker

_ESSENTIAL = ("daskgbm", "xgboost")
_REDUCE_SECONDS = 60
_LITTLE_SPACE, _SLOW_DISK, _SLOW_NETWORK = 10 * 2**30, 50 * 2**20, 20 * 2**20


def run_checks(
    client: Client,
    device: str,
    scratch: str | None,
    spec: DatasetSpec | None,
    self_test: Mapping[str, Any] | None = None,
) -> Generator[Finding, None, None]:
    """Yield the findings as they come. ``self_test`` has the options of its runs, if there is to be a self-test."""
    findings = []
    with closing(_check_cluster(client, device, scratch, spec)) as checks:
        for finding in checks:
            findings.append(finding)
            yield finding
    if self_test is None:
        return
    if any(finding.verdict == "FAIL" for finding in findings):
        yield Finding("FAIL", "self-test", "was not run, because a check has failed", "Mend that failure first.")
        return
    devices = next(finding.devices for finding in findings if finding.devices)
    yield from SelfTest(client, devices[0]["device"], self_test).run()


def _check_cluster(
    client: Client, device: str, scratch: str | None, spec: DatasetSpec | None
) -> Generator[Finding, None, None]:
    members = wait_for_workers(client)
    hosts = {member.host for member in members}
    yield Finding("ok", "cluster", f"{format_count(len(members), 'worker')} on {format_count(len(hosts), 'host')}")
    versions = list(_versions(client, members))
    yield from versions
    if any(finding.verdict == "FAIL" for finding in versions):
        return  # The other checks run daskgbm's own code on the workers.
    with ExitStack() as stack:
        try:
            pool = stack.enter_context(WorkerPool(client, members, scratch))
        except InputError as error:
            yield Finding("FAIL", "scratch", str(error), "Point --scratch at a folder that every worker can write to.")
            pool = stack.enter_context(WorkerPool(client, members))
        devices = [{"worker": member.name, "host": member.host} for member in members]
        on_gpus = device != "cpu"
        if on_gpus:
            facts = pool.run_on_all(probes.gpu, None)
            for member, found, entry in zip(members, facts, devices, strict=True):
                yield from gpus.judge_gpu(member.name, found, wanted=device == "cuda")
                entry.update(asdict(found))
            on_gpus = not any(found.problem for found in facts)
        chosen = "cuda" if on_gpus else "cpu"
        devices = [entry | {"device": chosen} for entry in devices]
        if device == "cuda" and not on_gpus:
            yield Finding("warn", "device", "the workers can train only on cpu", devices=devices)
        else:
            yield Finding("ok", "device", f"the workers can train on {chosen}", devices=devices)
        for member in {member.host: member for member in members}.values():
            if on_gpus:
                yield from gpus.judge_links(member.host, pool.run(probes.links, {member.address: None})[member.address])
            yield _judge_disk(member.host, pool.run(probes.disk, {member.address: None})[member.address])
        if spec is not None:
            yield from _judge_data(members, pool.run_on_all(probes.data, spec))
        if len(members) > 1:
            yield _all_reduce(pool, on_gpus)


def _versions(client: Client, members: list[WorkerInfo]) -> Iterator[Finding]:
    # Nested, so that it travels as code: a worker may not have daskgbm.
    def installed() -> dict[str, str]:
        import importlib
        import sys

        found = {"python": "{}.{}".format(*sys.version_info)}
        for name in ("daskgbm", "xgboost", "dask", "distributed", "numpy", "pyarrow"):
            try:
                found[name] = importlib.import_module(name).__version__
            except Exception:
                found[name] = "none"
        return found

    def gpu_packages() -> dict[str, str]:
        from importlib.metadata import distributions

        prefixes = ("cupy", "cudf", "dask-cuda", "nvidia-nccl", "rmm")
        return {package.name: package.version for package in distributions() if package.name.startswith(prefixes)}

    here, answers = installed(), client.run(installed)
    agreed = dict(here)
    for name, version in here.items():
        others = [
            f"{answers[m.address][name]} on worker {m.name}" for m in members if answers[m.address][name] != version
        ]
        if others:
            del agreed[name]
            remedy = f"Install {name} {version} on every worker, or give all machines one environment or image."
            detail = f"{name} is {version} here, but {', '.join(others)}"
            yield Finding("FAIL" if name in (*_ESSENTIAL, "python") else "warn", "versions", detail, remedy)
    for_gpus = client.run(gpu_packages)
    of_workers = {member.name: answers[member.address] | for_gpus[member.address] for member in members}
    detail = ", ".join(f"{name} {version}" for name, version in agreed.items())
    yield Finding("ok", "versions", detail, versions={"driver": here, "workers": of_workers})


def _judge_disk(host: str, disk: probes.Disk) -> Finding:
    remedy = "Point --scratch at a large local SSD."
    if isinstance(disk.speed, str):
        return Finding("FAIL", "scratch", f"{host} cannot write to {disk.place}: {disk.speed}", remedy)
    detail = f"{host}: {disk.place} ({disk.file_system}) has {format_size(disk.free)} free, and writes {format_size(disk.speed)}/s"
    if disk.file_system in ("tmpfs", "ramfs"):
        return Finding("warn", "scratch", detail, f"That is RAM, which the plan does not count. {remedy}")
    if disk.free < _LITTLE_SPACE or disk.speed < _SLOW_DISK or disk.file_system.startswith(("nfs", "fuse", "cifs")):
        return Finding("warn", "scratch", detail, f"That is little or slow for the disk tier. {remedy}")
    return Finding("ok", "scratch", detail)


def _judge_data(members: list[WorkerInfo], answers: list[list[tuple[str, int]] | str]) -> Iterator[Finding]:
    remedy = "Every worker needs the same files at the same path: use a shared mount, or copy them."
    listings = [answer for answer in answers if not isinstance(answer, str)]
    fullest = max(listings, key=len, default=[])
    for member, answer in zip(members, answers, strict=True):
        if isinstance(answer, str):
            yield Finding(
                "FAIL", "data", f"worker {member.name}: {answer}", remedy if listings else "Mend the path or the file."
            )
        elif odd := sorted({path for path, _ in set(answer) ^ set(fullest)}):
            yield Finding(
                "FAIL", "data", f"worker {member.name} differs from the others in {format_list(odd, 3)}", remedy
            )
    if all(answer == fullest for answer in answers):
        total = format_size(sum(length for _, length in fullest))
        yield Finding("ok", "data", f"every worker reads the {format_count(len(fullest), 'file')} ({total})")


def _all_reduce(pool: WorkerPool, on_gpus: bool) -> Finding:
    members, deadline = pool.workers, time.monotonic() + _REDUCE_SECONDS

    def watch(news: list[Any]) -> None:
        if time.monotonic() > deadline:
            raise DaskGBMError(f"it has not finished within {_REDUCE_SECONDS} s")

    try:
        (rendezvous,) = pool.run(start_tracker, {members[0].address: len(members)}).values()
        jobs = {member.address: (rendezvous, rank, len(members), on_gpus) for rank, member in enumerate(members)}
        seconds = max(pool.run(probes.all_reduce, jobs, watch).values())
    except DaskGBMError as error:
        remedy = "Open all TCP ports between the workers." + " Check NCCL_SOCKET_IFNAME and --shm-size." * on_gpus
        return Finding("FAIL", "all-reduce", str(error), remedy)
    detail = f"{format_size(probes.REDUCED_BYTES)} over {len(members)} workers in {1000 * seconds:.0f} ms"
    detail += ", and their GPUs grew the same trees through NCCL" * on_gpus
    if probes.REDUCED_BYTES / seconds < _SLOW_NETWORK:
        return Finding(
            "warn", "all-reduce", detail, "Each tree level waits for this. Use fewer, larger machines in one zone."
        )
    return Finding("ok", "all-reduce", detail)
