"""The requests that dask-cloudprovider would send for daskgbm's arguments, built offline by each cloud's real SDK.

No cluster and no credential is constructed, and nothing is sent. Only single machines are constructed, with the
options that their cluster would pass them.
"""

import asyncio
import base64
import json
import shlex
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import dask
import pytest
import yaml
from distributed.cli import dask_scheduler, dask_spec

from daskgbm.launching.launchers.cloud_request import add_tls_key
from daskgbm.launching.tls import generate_key, store_key
from tests.launching.test_cloud import make_request

vmcluster = pytest.importorskip("dask_cloudprovider.generic.vmcluster", reason="needs the cloud extras")


class CapturedRequest(Exception):
    """Carries a request out of the code that was about to send it."""


def capture(request=None, **fields):
    """Take the place of a function that sends a request."""
    raise CapturedRequest(request or fields)


def intercept_request(function, *arguments):
    """Call the function, and return the request that it hands to `capture`."""
    with pytest.raises(CapturedRequest) as caught:
        function(*arguments)
    return caught.value.args[0]


def make_cluster_stand_in(**attributes):
    """Return what a machine needs of its cluster. dask-cloudprovider's real code renders the cloud-init text."""

    async def call_async(function, *arguments):
        return function(*arguments)

    cluster = SimpleNamespace(uuid="test", debug=False, protocol="tls", _log=str, call_async=call_async, **attributes)
    for name in ("render_process_cloud_init", "render_cloud_init", "get_tags"):
        setattr(cluster, name, partial(getattr(vmcluster.VMCluster, name), cluster))
    return cluster


@pytest.fixture
def arguments_for(tmp_path):
    """A function that returns all arguments of a request's cluster, including those for a TLS key."""
    return lambda request: add_tls_key(request.arguments, store_key(generate_key(), tmp_path))


def select_machine_options(arguments, *names):
    """Return the arguments that every cluster passes to a worker's machine, together with the named arguments."""
    common = ("docker_image", "docker_args", "extra_bootstrap", "env_vars", "worker_class", "worker_options")
    return {name: arguments[name] for name in (*common, "bootstrap", *names)} | {"gpu_instance": True}


def find_docker_command(cloud_init):
    commands = yaml.safe_load(cloud_init)["runcmd"]
    return shlex.split(next(command for command in commands if command.startswith("docker run")))


def assert_starts_gpu_workers(cloud_init):
    assert "ubuntu-drivers" not in cloud_init
    words = find_docker_command(cloud_init)
    assert {"--gpus=all", "--shm-size=4g", "registry.example.com/daskgbm:0.1.0"} <= set(words)
    parsed = dask_spec.main.make_context("spec", words[words.index("distributed.cli.dask_spec") + 1 :])
    assert json.loads(parsed.params["spec"])["cls"] == "dask_cuda.CUDAWorker"


def test_azure_gets_its_settings_under_properties(arguments_for):
    azurevm = pytest.importorskip("dask_cloudprovider.azure.azurevm")
    from azure.core.pipeline.policies import SansIOHTTPPolicy

    def serialize(client_class, operations, parameters):
        offline = {"base_url": "https://127.0.0.1:1", "authentication_policy": SansIOHTTPPolicy()}
        client = client_class("no credential", "subscription", raw_request_hook=capture, **offline)
        request = intercept_request(getattr(client, operations).begin_create_or_update, "g", "name", parameters)
        return json.loads(request.http_request.body)["properties"]

    def create_interface(group, name, parameters):
        interfaces.append(parameters)
        return SimpleNamespace(result=lambda: SimpleNamespace(id="nic"))

    interfaces = []
    arguments = arguments_for(make_request("azure"))
    network = SimpleNamespace(
        network_security_groups=SimpleNamespace(get=lambda group, name: SimpleNamespace(id=name)),
        network_interfaces=SimpleNamespace(begin_create_or_update=create_interface),
    )
    machines = SimpleNamespace(begin_create_or_update=lambda group, name, parameters: capture(parameters))
    cluster = make_cluster_stand_in(
        resource_group="g", network_client=network, compute_client=SimpleNamespace(virtual_machines=machines)
    )
    options = select_machine_options(
        arguments, "location", "vnet", "security_group", "vm_size", "vm_image", "auto_shutdown"
    )
    worker = azurevm.AzureVMWorker("tls://10.0.0.1:8786", cluster, {}, subnet="subnet", disk_size=50, **options)
    parameters = intercept_request(asyncio.run, worker.create_vm())

    machine = serialize(azurevm.ComputeManagementClient, "virtual_machines", parameters)
    assert machine["hardwareProfile"] == {"vmSize": "Standard_NC80adis_H100_v5"}
    assert machine["storageProfile"]["imageReference"] == arguments["vm_image"]
    assert_starts_gpu_workers(base64.b64decode(machine["osProfile"]["customData"]).decode())
    interface = serialize(azurevm.NetworkManagementClient, "network_interfaces", interfaces[0])
    assert interface["networkSecurityGroup"]["id"] == "s"
    assert [entry["properties"] for entry in interface["ipConfigurations"]] == [{"subnet": {"id": "subnet"}}]


def test_an_azure_image_by_id_is_not_mixed_with_the_default_image():
    pytest.importorskip("dask_cloudprovider.azure")
    with dask.config.set(make_request("azure", vm_image={"id": "/images/mine"}).dask_config):
        assert dask.config.get("cloudprovider.azure.azurevm.vm_image") == {}


def test_aws_validates_the_request_for_an_instance(arguments_for):
    ec2 = pytest.importorskip("dask_cloudprovider.aws.ec2")
    from botocore import loaders, model, validate

    arguments = arguments_for(make_request("aws"))
    session = SimpleNamespace(create_client=lambda *_, **__: nullcontext(SimpleNamespace(run_instances=capture)))
    options = select_machine_options(arguments, "region", "instance_type", "security_groups", "ami", "use_private_ip")
    options |= {"vpc": "vpc-1", "subnet_id": "subnet-1", "filesystem_size": 100, "enable_detailed_monitoring": False}
    cluster = make_cluster_stand_in(boto_session=session)
    worker = ec2.EC2Worker("tls://10.0.0.1:8786", cluster, {}, instance_tags={}, volume_tags={}, **options)
    request = intercept_request(asyncio.run, worker.create_vm())

    service = model.ServiceModel(loaders.Loader().load_service_model("ec2", "service-2"))
    validate.validate_parameters(request, service.operation_model("RunInstances").input_shape)
    assert (request["ImageId"], request["NetworkInterfaces"][0]["AssociatePublicIpAddress"]) == ("ami-1", False)
    assert len(request["UserData"].encode()) < 16 * 2**10  # The most that EC2 takes.
    assert_starts_gpu_workers(request["UserData"])


def test_google_gets_an_instance_with_its_accelerators(arguments_for):
    instances = pytest.importorskip("dask_cloudprovider.gcp.instances")
    from googleapiclient import discovery, discovery_cache, http

    request = make_request("gcp")
    arguments = arguments_for(request)
    cluster = make_cluster_stand_in(scheduler_internal_ip="10.0.0.1", scheduler_port=8786)
    options = select_machine_options(arguments, "projectid", "zone", "machine_type", "source_image", "auto_shutdown")
    options |= {"ngpus": arguments["worker_ngpus"], "gpu_type": arguments["worker_gpu_type"], "instance_labels": {}}
    with dask.config.set(request.dask_config):
        worker = instances.GCPWorker("", cluster=cluster, config=dask.config.get("cloudprovider.gcp"), **options)
        worker.cloud_init = cluster.render_process_cloud_init(worker)
        settings = worker.create_gcp_config()

    description = json.loads(discovery_cache.get_static_doc("compute", "v1"))
    compute = discovery.build_from_document(description, http=http.HttpMock())
    body = json.loads(compute.instances().insert(project="p", zone="z", body=settings).body)
    assert body.keys() <= description["schemas"]["Instance"]["properties"].keys()
    assert body["guestAccelerators"] == [
        {"acceleratorCount": 2, "acceleratorType": "projects/p/zones/z/acceleratorTypes/nvidia-tesla-t4"}
    ]
    assert "accessConfigs" not in body["networkInterfaces"][0]
    assert_starts_gpu_workers(body["metadata"]["items"][-1]["value"])


def test_dask_accepts_the_command_line_of_the_schedulers_machine():
    machine_class = type("Machine", (vmcluster.SchedulerMixin, vmcluster.VMInterface), {})
    machine_class.cluster = property(lambda self: SimpleNamespace(uuid="test"), lambda self, value: None)
    machine = machine_class(scheduler_options=make_request("aws").arguments["scheduler_options"])

    words = shlex.split(machine.command)
    parsed = dask_scheduler.main.make_context("scheduler", words[words.index("distributed.cli.dask_scheduler") + 1 :])
    assert (parsed.params["idle_timeout"], parsed.params["preload_argv"]) == ("1h", ())
