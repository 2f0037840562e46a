"""The arguments for dask-cloudprovider, and the deletion of machines, which is tested on stand-ins.

Never construct a cloud cluster or a credential here, because both would call metadata hosts.
"""

import asyncio
import inspect
import subprocess
from functools import partial

import dask
import pytest
import xgboost
import yaml
from distributed import Client, Nanny, Scheduler, SpecCluster, Worker
from distributed.deploy.spec import ProcessInterface

from daskgbm import DaskGBMError, InputError
from daskgbm.launching.launchers import cloud_request
from daskgbm.launching.launchers.cloud_request import add_tls_key, build_cloud_request, import_cluster_class
from daskgbm.launching.launchers.cloud_vms import CloudMachines
from daskgbm.launching.tls import generate_key, store_key
from daskgbm.launching.workers import NodeOptions
from tests.helpers import run_cli

COMMON = {"image": "registry.example.com/daskgbm:0.1.0", "gpus_per_node": 2, "bootstrap": False}
SETTINGS = {
    "azure": {
        "location": "westeurope",
        "resource_group": "g",
        "vnet": "v",
        "security_group": "s",
        "vm_size": "Standard_NC80adis_H100_v5",
        "vm_image": {"publisher": "microsoft-dsvm", "offer": "ubuntu-hpc", "sku": "2404", "version": "latest"},
    },
    "aws": {"region": "eu-west-1", "instance_type": "g5.12xlarge", "security_groups": ["sg-1"], "ami": "ami-1"},
    "gcp": {
        "projectid": "p",
        "zone": "z",
        "machine_type": "n1-standard-8",
        "worker_gpu_type": "nvidia-tesla-t4",
        "source_image": "gpu-image",
    },
}


def make_request(provider, **changes):
    """Return the request for three nodes with the settings above, and with these changes to them."""
    settings = COMMON | SETTINGS[provider] | changes
    return build_cloud_request(provider, 3, settings, NodeOptions(memory_limit=2**34))


def get_parameter_names(function):
    return inspect.signature(function).parameters.keys()


@pytest.mark.parametrize("provider", SETTINGS)
def test_arguments_fit_the_real_signatures(provider, tmp_path):
    pytest.importorskip(f"dask_cloudprovider.{provider}", reason="needs the cloud extras")
    request = make_request(provider)
    cluster_class = import_cluster_class(request)
    arguments = add_tls_key(request.arguments, store_key(generate_key(), tmp_path))

    bound = inspect.signature(cluster_class).bind(**arguments)
    passed_to_base_class = bound.kwargs.keys() - get_parameter_names(cluster_class)
    assert passed_to_base_class <= get_parameter_names(cluster_class.__base__)
    assert arguments["scheduler_options"].keys() <= get_parameter_names(Scheduler)
    assert arguments["worker_options"].keys() <= get_parameter_names(Nanny) | get_parameter_names(Worker)

    with pytest.raises(InputError, match=r"no setting 'bootsrap'\. Did you mean 'bootstrap'"):
        import_cluster_class(make_request(provider, bootsrap=False))


def test_worker_options_fit_dask_cuda():
    worker_class = pytest.importorskip("dask_cuda", reason="needs dask-cuda").CUDAWorker
    parameters = get_parameter_names(worker_class) | get_parameter_names(Nanny)
    assert make_request("aws").arguments["worker_options"].keys() <= parameters


def test_machines_have_no_public_address_by_default():
    assert make_request("azure").arguments["public_ingress"] is False
    assert make_request("aws").arguments["use_private_ip"] is True
    assert make_request("gcp").dask_config == {"cloudprovider.gcp.public_ingress": False}
    assert make_request("aws", public=True).arguments["use_private_ip"] is False


def test_the_key_reaches_a_machine_as_a_private_file_and_on_no_command_line(tmp_path, monkeypatch):
    key_on_machine = tmp_path / "vm.pem"
    monkeypatch.setattr(cloud_request, "_VM_KEY", str(key_on_machine))
    key = store_key(generate_key(), tmp_path)
    arguments = add_tls_key(make_request("aws").arguments, key)
    (command,) = yaml.safe_load(f"- {arguments.pop('extra_bootstrap')[0]}")
    subprocess.run(["sh"], input=command, text=True, check=True)

    assert key_on_machine.read_text() == key.read_text()
    assert key_on_machine.stat().st_mode & 0o777 == 0o600
    assert arguments["security"].tls_worker_key == str(key)
    assert f"-v {key_on_machine}:{key}:ro" in arguments["docker_args"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image": None}, "sets 'image'"),
        ({"image": "x'; reboot"}, "cannot be passed"),
        ({"vm_size": "Standard_D4s_v5"}, "NC and ND"),
        ({"public_ingress": True}, "sets 'public_ingress' itself"),
    ],
)
def test_wrong_settings_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        make_request("azure", **changes)


@pytest.mark.parametrize("gpus", [0, 2])
def test_google_gets_both_gpu_counts_as_numbers(gpus):
    """GCPCluster compares the counts with 0, and their defaults are empty strings."""
    arguments = make_request("gcp", gpus_per_node=gpus).arguments
    assert (arguments["scheduler_ngpus"], arguments["worker_ngpus"]) == (0, gpus)
    assert make_request("gcp", gpus_per_node=gpus, scheduler_ngpus=1).arguments["scheduler_ngpus"] == 1
    with pytest.raises(InputError, match="Take 'ngpus' out"):
        make_request("gcp", ngpus=2)


@pytest.mark.parametrize(("provider", "image"), [("azure", "vm_image"), ("aws", "ami"), ("gcp", "source_image")])
def test_gpu_machines_need_an_image_that_can_run_this_xgboost(provider, image, monkeypatch, notices):
    def request_with_cuda(cuda_version, **changes):
        monkeypatch.setattr(xgboost, "build_info", lambda: {"CUDA_VERSION": [cuda_version, 0]})
        settings = {name: value for name, value in (COMMON | SETTINGS[provider]).items() if name != "bootstrap"}
        return build_cloud_request(provider, 3, settings | {image: None} | changes, NodeOptions())

    with pytest.raises(InputError, match=f"too old for CUDA 13.* Set {image} to .* bootstrap: false"):
        request_with_cuda(13)

    request_with_cuda(13, bootstrap=True)
    request_with_cuda(13, gpus_per_node=0)
    assert notices.getvalue() == ""

    request_with_cuda(12)
    assert "may get no usable driver" in notices.getvalue()

    request_with_cuda(13, **{image: SETTINGS[provider][image]})
    assert "set bootstrap: false" in notices.getvalue()


def test_an_image_in_dasks_configuration_is_accepted(monkeypatch):
    monkeypatch.setattr(xgboost, "build_info", lambda: {"CUDA_VERSION": [13, 0]})
    settings = {name: value for name, value in (COMMON | SETTINGS["aws"]).items() if name not in ("ami", "bootstrap")}
    with dask.config.set({"cloudprovider.ec2.ami": "ami-1"}):
        assert build_cloud_request("aws", 3, settings, NodeOptions()).on_gpus


def test_a_dry_run_shows_no_secret():
    assert "hunter2" not in str(make_request("gcp", service_account_credentials={"private_key": "hunter2"}))


def test_a_dry_run_prints_the_cluster_class_and_its_arguments(tmp_path):
    (tmp_path / "aws.yml").write_text(yaml.safe_dump(COMMON | SETTINGS["aws"]))
    process = run_cli("launch", "--on", "aws", "--nodes", 3, "--config", tmp_path / "aws.yml", "--dry-run")
    assert process.stdout.startswith("dask_cloudprovider.aws.EC2Cluster(\n")
    assert "worker_class='dask_cuda.CUDAWorker'" in process.stdout


#: Whether each `HangingMachine` would still be billed.
BILLED = {}


class HangingMachine(ProcessInterface):
    """Stands in for a virtual machine that takes a while to be created, and then never comes up."""

    name = "vm"

    def __init__(self, *arguments, **options):
        super().__init__()

    async def start(self):
        await asyncio.sleep(4)
        BILLED[self] = True
        self.address = "tcp://127.0.0.1:1"
        await asyncio.sleep(3600)

    async def close(self):
        # Closing a machine that does not exist yet deletes nothing, so that machine would be billed.
        BILLED[self] = not BILLED.get(self)
        await super().close()


class LoopbackScheduler(Scheduler):
    """A real scheduler, with the attributes of a scheduler's machine."""

    external_address = None
    name = "scheduler"


def make_stand_in_cluster(scheduler_class, worker_class, /, asynchronous, n_workers, **arguments):
    """Take the place of a provider's cluster class, which also changes Dask's global configuration."""
    dask.config.set({"distributed.comm.require-encryption": False})
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {index: {"cls": worker_class, "options": options} for index in range(n_workers)}
    return SpecCluster(workers, {"cls": scheduler_class, "options": options}, asynchronous=asynchronous)


@pytest.mark.parametrize("scheduler_class", [HangingMachine, LoopbackScheduler])
@pytest.mark.slow
def test_a_timeout_deletes_the_machines_that_exist_or_are_being_created(scheduler_class, notices):
    cluster_class = partial(make_stand_in_cluster, scheduler_class, HangingMachine)
    machines = CloudMachines(cluster_class, make_request("aws"), key=None)
    with pytest.raises(DaskGBMError, match="6 workers did not all join within 3 s"), machines:
        machines.start(timeout=3)

    assert BILLED
    assert not any(BILLED.values())
    assert notices.getvalue() == ""


def test_a_cluster_that_comes_up_is_torn_down_and_leaves_dasks_settings_alone():
    setting_before = dask.config.get("distributed.comm.require-encryption")
    cluster_class = partial(make_stand_in_cluster, LoopbackScheduler, Worker)
    with CloudMachines(cluster_class, make_request("aws", gpus_per_node=0), key=None) as machines:
        address = machines.start(timeout=60)
        with Client(address, set_as_default=False) as client:
            assert len(client.nthreads()) == 3

    with pytest.raises(OSError, match="Timed out"):
        Client(address, timeout=1)
    assert dask.config.get("distributed.comm.require-encryption") == setting_before
