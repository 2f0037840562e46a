"""Checking that the driver and all workers have the same versions of Python and of the main packages."""

from collections.abc import Sequence

from distributed import Client

from daskgbm.cluster.pool import WorkerInfo
from daskgbm.diagnosis.finding import Finding

#: A difference in these is a failure. A difference in another package is a warning.
_MUST_AGREE = ("daskgbm", "xgboost", "python")


def check_versions(client: Client, workers: Sequence[WorkerInfo]) -> list[Finding]:
    """Return a finding for each package that differs somewhere, and a last finding that lists the other packages."""

    # The probes are nested, so that they are pickled by value and also run on a worker that lacks daskgbm.
    def probe_versions() -> dict[str, str]:
        import importlib
        import sys

        versions = {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}
        for name in ("daskgbm", "xgboost", "dask", "distributed", "numpy", "pyarrow"):
            try:
                versions[name] = importlib.import_module(name).__version__
            except Exception:
                versions[name] = "none"
        return versions

    def probe_gpu_packages() -> dict[str, str]:
        from importlib.metadata import distributions

        prefixes = ("cupy", "cudf", "dask-cuda", "nvidia-nccl", "rmm")
        return {package.name: package.version for package in distributions() if package.name.startswith(prefixes)}

    driver_versions = probe_versions()
    versions_by_address = client.run(probe_versions)
    gpu_packages_by_address = client.run(probe_gpu_packages)

    findings = []
    agreeing = []
    for package, version in driver_versions.items():
        differences = [
            f"{versions_by_address[worker.address][package]} on worker {worker.name}"
            for worker in workers
            if versions_by_address[worker.address][package] != version
        ]
        if differences:
            findings.append(_report_differences(package, version, differences))
        else:
            agreeing.append(f"{package} {version}")

    worker_versions = {
        worker.name: versions_by_address[worker.address] | gpu_packages_by_address[worker.address] for worker in workers
    }
    all_versions = {"driver": driver_versions, "workers": worker_versions}
    return [*findings, Finding("ok", "versions", ", ".join(agreeing), versions=all_versions)]


def _report_differences(package: str, driver_version: str, differences: Sequence[str]) -> Finding:
    detail = f"{package} is {driver_version} here, but {', '.join(differences)}"
    remedy = f"Install {package} {driver_version} on every worker, or give all machines one environment or image."
    return Finding("FAIL" if package in _MUST_AGREE else "warn", "versions", detail, remedy)
