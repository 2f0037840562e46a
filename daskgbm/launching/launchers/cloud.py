"""Starting a cluster on new virtual machines in Azure, AWS or Google Cloud."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from daskgbm.arguments import read_mapping
from daskgbm.launching.endpoint import Endpoint
from daskgbm.launching.gpu_check import check_worker_gpus
from daskgbm.launching.launchers.base import Launcher, RunningCluster
from daskgbm.launching.launchers.cloud_request import DASHBOARD_ADDRESS, build_cloud_request, import_cluster_class
from daskgbm.launching.launchers.cloud_vms import CloudMachines
from daskgbm.launching.request import LaunchRequest
from daskgbm.storage.locations import Location


class CloudLauncher(Launcher):
    """Creates machines through dask-cloudprovider, which starts Dask on them itself, without ``daskgbm node``.

    `cloud_request` builds the arguments for dask-cloudprovider, and `cloud_vms` creates and deletes the machines.
    """

    accepted_options = ("config",)
    default_timeout = 1200

    def __init__(self, request: LaunchRequest) -> None:
        super().__init__(request)
        settings = _read_settings(request.config)
        self._cloud_request = build_cloud_request(request.on, request.nodes, settings, request.per_node)
        # A dry run works without the cloud's extra. With the extra, it also finds misspelled settings.
        if find_spec("dask_cloudprovider"):
            import_cluster_class(self._cloud_request)

    def describe_nodes(self) -> str:
        return str(self._cloud_request)

    @contextmanager
    def start_nodes(self, key: Path | None) -> Iterator[RunningCluster]:
        with CloudMachines(import_cluster_class(self._cloud_request), self._cloud_request, key) as machines:
            address = machines.start(self.timeout)
            if self._cloud_request.on_gpus:
                check_worker_gpus(address, key, self.request.per_node.device)
            dashboard = f"http://{DASHBOARD_ADDRESS}/status on the scheduler's machine"
            yield RunningCluster(Endpoint(address, key, dashboard), machines.poll_scheduler)


def _read_settings(config: Location | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if config is None:
        return {}
    if isinstance(config, Mapping):
        return config
    return read_mapping(Path(config))
