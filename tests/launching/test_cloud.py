"""No cloud cluster and no credential is ever constructed here: both would call metadata hosts."""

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
from daskgbm.launching import cloud
from daskgbm.launching.cloud_vms import CloudMachines
from daskgbm.launching.tls import generate_key, store_key
from daskgbm.launching.workers import NodeOptions
from tests.helpers import run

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


def order_of(provider, **changes):
    return cloud.build_cloud_request(
        provider, 3, COMMON | SETTINGS[provider] | changes, NodeOptions(memory_limit=2**34)
    )


@pytest.mark.parametrize("provider", SETTINGS)
def test_arguments_fit_the_real_signatures(provider, tmp_path):
    pytest.importorskip(f"dask_cloudprovider.{provider}", reason="needs the cloud extras")
    order = order_of(provider)
    found = cloud.cluster_class(order)
    arguments = cloud.with_key(order.arguments, store_key(generate_key(), tmp_path))
    passed_on = inspect.signature(found).bind(**arguments).kwargs.keys() - inspect.signature(found).parameters.keys()
    assert passed_on <= inspect.signature(found.__base__).parameters.keys()
    assert arguments["scheduler_options"].keys() <= inspect.signature(Scheduler).parameters.keys()
    assert arguments["worker_options"].keys() <= {
        *inspect.signature(Nanny).parameters,
        *inspect.signature(Worker).parameters,
    }
    with pytest.raises(InputError, match=r"no setting 'bootsrap'\. Did you mean 'bootstrap'"):
        cloud.cluster_class(order_of(provider, bootsrap=False))


def test_worker_options_fit_dask_cuda():
    worker = pytest.importorskip("dask_cuda", reason="needs dask-cuda").CUDAWorker
    known = {*inspect.signature(worker).parameters, *inspect.signature(Nanny).parameters}
    assert order_of("aws").arguments["worker_options"].keys() <= known


def test_private_unless_asked():
    assert order_of("azure").arguments["public_ingress"] is False
    assert order_of("aws").arguments["use_private_ip"] is True
    assert order_of("gcp").dask_config == {"cloudprovider.gcp.public_ingress": False}
    assert order_of("aws", public=True).arguments["use_private_ip"] is False


def test_the_key_reaches_a_machine_as_a_private_file_and_on_no_command_line(tmp_path, monkeypatch):
    monkeypatch.setattr(cloud, "_VM_KEY", str(on_machine := tmp_path / "vm.pem"))
    key = store_key(generate_key(), tmp_path)
    arguments = cloud.with_key(order_of("aws").arguments, key)
    (command,) = yaml.safe_load(f"- {arguments.pop('extra_bootstrap')[0]}")
    subprocess.run(["sh"], input=command, text=True, check=True)
    assert (on_machine.read_text(), on_machine.stat().st_mode & 0o777) == (key.read_text(), 0o600)
    assert arguments["security"].tls_worker_key == str(key)
    assert f"-v {on_machine}:{key}:ro" in arguments["docker_args"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image": None}, "sets 'image'"),
        ({"image": "x'; reboot"}, "cannot be passed"),
        ({"vm_size": "Standard_D4s_v5"}, "NC and ND"),
        ({"public_ingress": True}, "sets 'public_ingress' itself"),
    ],
)
def test_wrong_settings(changes, message):
    with pytest.raises(InputError, match=message):
        order_of("azure", **changes)


@pytest.mark.parametrize("gpus", [0, 2])
def test_google_gets_both_gpu_counts_as_numbers(gpus):
    """GCPCluster compares them with 0, and their defaults are empty strings."""
    arguments = order_of("gcp", gpus_per_node=gpus).arguments
    assert (arguments["scheduler_ngpus"], arguments["worker_ngpus"]) == (0, gpus)
    assert order_of("gcp", gpus_per_node=gpus, scheduler_ngpus=1).arguments["scheduler_ngpus"] == 1
    with pytest.raises(InputError, match="Take 'ngpus' out"):
        order_of("gcp", ngpus=2)


@pytest.mark.parametrize(("provider", "image"), [("azure", "vm_image"), ("aws", "ami"), ("gcp", "source_image")])
def test_gpu_machines_need_an_image_that_can_run_this_xgboost(provider, image, monkeypatch, notices):
    def order_with(cuda, **changes):
        monkeypatch.setattr(xgboost, "build_info", lambda: {"CUDA_VERSION": [cuda, 0]})
        settings = {name: value for name, value in (COMMON | SETTINGS[provider]).items() if name != "bootstrap"}
        return cloud.build_cloud_request(provider, 3, settings | {image: None} | changes, NodeOptions())

    with pytest.raises(InputError, match=f"too old for CUDA 13.* Set {image} to .* bootstrap: false"):
        order_with(13)
    order_with(13, bootstrap=True)
    order_with(13, gpus_per_node=0)
    assert notices.getvalue() == ""
    order_with(12)
    assert "may get no usable driver" in notices.getvalue()
    order_with(13, **{image: SETTINGS[provider][image]})
    assert "set bootstrap: false" in notices.getvalue()


def test_an_image_in_dasks_configuration_counts(monkeypatch):
    monkeypatch.setattr(xgboost, "build_info", lambda: {"CUDA_VERSION": [13, 0]})
    settings = {name: value for name, value in (COMMON | SETTINGS["aws"]).items() if name not in ("ami", "bootstrap")}
    with dask.config.set({"cloudprovider.ec2.ami": "ami-1"}):
        assert cloud.build_cloud_request("aws", 3, settings, NodeOptions()).on_gpus


def test_a_dry_run_shows_no_secret():
    assert "hunter2" not in str(order_of("gcp", service_account_credentials={"private_key": "hunter2"}))


def test_a_dry_run(tmp_path):
    (tmp_path / "aws.yml").write_text(yaml.safe_dump(COMMON | SETTINGS["aws"]))
    done = run("launch", "--on", "aws", "--nodes", 3, "--config", tmp_path / "aws.yml", "--dry-run")
    assert done.stdout.startswith("dask_cloudprovider.aws.EC2Cluster(\n")
    assert "worker_class='dask_cuda.CUDAWorker'" in done.stdout


class Machine(ProcessInterface):
    """Stands in for a virtual machine that takes a while to be created, and then never comes up."""

    name, billed = "vm", {}

    def __init__(self, *arguments, **options):
        super().__init__()

    async def start(self):
        await asyncio.sleep(4)
        self.billed[self], self.address = True, "tcp://127.0.0.1:1"
        await asyncio.sleep(3600)

    async def close(self):
        self.billed[self] = not self.billed.get(self)
        await super().close()


class LoopbackScheduler(Scheduler):
    external_address, name = None, "scheduler"


def stand_in(scheduler, worker, asynchronous, n_workers, **arguments):
    dask.config.set({"distributed.comm.require-encryption": False})
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {i: {"cls": worker, "options": options} for i in range(n_workers)}
    return SpecCluster(workers, {"cls": scheduler, "options": options}, asynchronous=asynchronous)


@pytest.mark.parametrize("scheduler", [Machine, LoopbackScheduler])
def test_the_deadline_tears_down_what_was_made_or_is_being_made(scheduler, notices):
    machines = CloudMachines(partial(stand_in, scheduler, Machine), order_of("aws"), None)
    with pytest.raises(DaskGBMError, match="6 workers did not all join within 3 s"), machines:
        machines.start(timeout=3)
    assert Machine.billed
    assert (any(Machine.billed.values()), notices.getvalue()) == (False, "")


def test_a_cluster_that_comes_up_is_torn_down_and_leaves_dasks_settings_alone():
    before, order = dask.config.get("distributed.comm.require-encryption"), order_of("aws", gpus_per_node=0)
    with (
        CloudMachines(partial(stand_in, LoopbackScheduler, Worker), order, None) as machines,
        Client(address := machines.start(timeout=60), set_as_default=False) as client,
    ):
        assert len(client.nthreads()) == 3
    with pytest.raises(OSError, match="Timed out"):
        Client(address, timeout=1)
    assert dask.config.get("distributed.comm.require-encryption") == before
