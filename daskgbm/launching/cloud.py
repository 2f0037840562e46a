"""What to ask dask-cloudprovider for, on Azure, AWS and Google Cloud."""

import base64
import inspect
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import dask

from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.launching.tls import make_security
from daskgbm.launching.workers import NodeOptions, worker_environment
from daskgbm.text import did_you_mean, format_list

#: Each provider's class, and the settings without which it fails late or picks something unfit.
PROVIDERS = {
    "azure": ("AzureVMCluster", ("location", "resource_group", "vnet", "security_group", "vm_size")),
    "aws": ("EC2Cluster", ("region", "instance_type", "security_groups")),
    "gcp": ("GCPCluster", ("projectid", "zone", "machine_type")),
}
#: The settings that name each provider's machine image. The first is the usual one.
_MACHINE_IMAGES = {"azure": ("vm_image", "marketplace_plan"), "aws": ("ami",), "gcp": ("source_image",)}
#: Where dask-cloudprovider looks for them in Dask's configuration.
_CONFIG_SECTIONS = {"azure": "azure.azurevm", "aws": "ec2", "gcp": "gcp"}
#: On the cloud machine, outside its container.
_VM_KEY = "/etc/daskgbm-tls-key.pem"
# dask-cloudprovider pastes these values, unquoted, into a shell command inside YAML.
_PASTEABLE = re.compile(r"[\w/][\w./:@-]*", re.ASCII)
_SECRET = re.compile("credential|password|secret|token|extra_vm_options")


@dataclass(frozen=True)
class CloudRequest:
    """What to ask a provider for. Making one contacts nothing, whereas constructing a cluster looks for credentials."""

    provider: str
    arguments: dict[str, Any]
    dask_config: dict[str, Any]
    workers: int
    on_gpus: bool

    def __str__(self) -> str:
        arguments = "".join(
            f"    {name}={'...' if _SECRET.search(name) else value!r},\n" for name, value in self.arguments.items()
        )
        settings = "".join(f"\nwith the Dask setting {name}={value}" for name, value in self.dask_config.items())
        return f"dask_cloudprovider.{self.provider}.{PROVIDERS[self.provider][0]}(\n{arguments}){settings}"


def build_cloud_request(provider: str, nodes: int, settings: Mapping[str, Any], options: NodeOptions) -> CloudRequest:
    own = dict(settings)
    if missing := [name for name in ("image", "gpus_per_node", *PROVIDERS[provider][1]) if own.get(name) in (None, "")]:
        raise InputError(f"--on {provider} needs a --config file that sets {format_list(missing)}.")
    image, gpus, public = own.pop("image"), own.pop("gpus_per_node"), own.pop("public", False)
    if type(gpus) is not int or gpus < 0 or not isinstance(public, bool):
        raise InputError("gpus_per_node must be a whole number, and public true or false.")
    if options.workers is not None or (options.device == "cuda" and not gpus):
        raise InputError("In a cloud, gpus_per_node decides the workers: one for each GPU, or one for the CPUs.")
    if gpus and provider == "azure" and not re.search("_N[CD]", str(own["vm_size"]).upper()):
        raise InputError("dask-cloudprovider sets up GPUs only for Azure's NC and ND sizes.")
    on_gpus = gpus > 0 and options.device != "cpu"
    worker_options = {"local_directory": "/scratch", "dashboard_address": "127.0.0.1:0", "death_timeout": 600}
    arguments = {
        "n_workers": nodes,
        "docker_image": _pasteable(image),
        "docker_args": f"--shm-size=4g -v {_pasteable(options.scratch or '/mnt/daskgbm')}:/scratch",
        "worker_class": "dask_cuda.CUDAWorker" if on_gpus else "dask.distributed.Nanny",
        "worker_options": worker_options | ({"memory_limit": options.memory_limit} if options.memory_limit else {}),
        # If the launcher is killed outright, this is what stops the machines.
        "scheduler_options": {"dashboard_address": "127.0.0.1:8787", "idle_timeout": "1h"},
        "auto_shutdown": True,
        "env_vars": worker_environment(),
        **{"azure": {"public_ingress": public}, "aws": {"use_private_ip": not public}, "gcp": {}}[provider],
        **({"worker_ngpus": gpus} if provider == "gcp" and gpus and "worker_gpu_type" in own else {}),
    }
    if gpus and provider == "gcp" and "worker_ngpus" not in arguments:
        raise InputError("--on gcp needs worker_gpu_type in its --config file, such as nvidia-tesla-t4.")
    if taken := set(own) & {*arguments, "security", "extra_bootstrap", "asynchronous", "debug"}:
        raise InputError(f"daskgbm sets {format_list(sorted(taken))} itself. Take that out of the --config file.")
    if on_gpus:
        _check_machine_image(provider, own)
    defaults = _gcp_gpu_counts(own, gpus) if provider == "gcp" else {}
    config = _dask_config(provider, own, public)
    return CloudRequest(provider, defaults | own | arguments, config, nodes * (gpus if on_gpus else 1), on_gpus)


def _gcp_gpu_counts(settings: Mapping[str, Any], gpus: int) -> dict[str, int]:
    """dask-cloudprovider's defaults for these are empty strings, which it then compares with 0."""
    if gpus and (clashing := sorted(settings.keys() & {"ngpus", "gpu_type"})):
        raise InputError(
            f"gpus_per_node and worker_gpu_type decide the GPUs. Take {format_list(clashing)} out of the file."
        )
    return {} if settings.get("ngpus") else {"scheduler_ngpus": 0, "worker_ngpus": 0}


def _dask_config(provider: str, settings: Mapping[str, Any], public: bool) -> dict[str, Any]:
    """Return what dask-cloudprovider takes only from Dask's configuration."""
    if provider == "gcp":
        return {"cloudprovider.gcp.public_ingress": public}
    if provider == "azure" and any(str(key).endswith("id") for key in settings.get("vm_image") or ()):
        # The given image is merged into the default one, and Azure takes either an id or a publisher's offer.
        return {"cloudprovider.azure.azurevm.vm_image": {}}
    return {}


def _check_machine_image(provider: str, settings: Mapping[str, Any]) -> None:
    """Refuse GPU machines that would be billed and could not train, and warn of those that may not."""
    import xgboost

    if "bootstrap" in settings:  # The user has decided how the machines get their driver.
        return
    names = _MACHINE_IMAGES[provider]
    advice = (
        f"Set {names[0]} to an image with the NVIDIA driver, Docker and the NVIDIA Container Toolkit, "
        "and set bootstrap: false."
    )
    cuda_version = xgboost.build_info().get("CUDA_VERSION", [0])[0]
    if any(settings.get(name) or _is_configured(provider, name) for name in names):
        notice("Warning: each machine will install Docker and a driver. If its image has both, set bootstrap: false.")
    elif cuda_version >= 13:
        raise InputError(
            f"The default machine image on {provider} is too old for CUDA {cuda_version}, which XGBoost "
            f"{xgboost.__version__} needs. {advice} To try the default all the same, set bootstrap: true."
        )
    else:
        notice(f"Warning: the default machine image on {provider} is old, and may get no usable driver. {advice}")


def _is_configured(provider: str, name: str) -> bool:
    """Return whether the user's own Dask configuration changes one of dask-cloudprovider's settings."""
    key = f"cloudprovider.{_CONFIG_SECTIONS[provider]}.{name}"
    defaults = dask.config.merge(*dask.config.defaults)
    return bool(dask.config.get(key, None) != dask.config.get(key, None, config=defaults))


def with_key(arguments: Mapping[str, Any], key: Path | None) -> dict[str, Any]:
    """Given a key itself, dask-cloudprovider would put it on command lines. So it gets a path, valid everywhere."""
    if key is None:
        return {**arguments, "security": False}
    encoded = base64.b64encode(key.read_bytes()).decode()
    # printf is built into the shell, so the key is no process's argument.
    write = f"(umask 077 && printf %s {encoded} | base64 -d > {shlex.quote(_VM_KEY)})"
    docker_args = f"{arguments['docker_args']} -v {_VM_KEY}:{_pasteable(str(key))}:ro"
    return {
        **arguments,
        "security": make_security(key),
        "extra_bootstrap": [json.dumps(write)],
        "docker_args": docker_args,
    }


def cluster_class(order: CloudRequest) -> Any:
    """The provider's class, if it knows every argument: it would find a misspelt one only after signing in."""
    try:
        found = getattr(import_module(f"dask_cloudprovider.{order.provider}"), PROVIDERS[order.provider][0])
    except ImportError as error:
        raise InputError(f'--on {order.provider} needs an extra: pip install ".[{order.provider}]".') from error
    known = {name for base in found.__mro__[:2] for name in inspect.signature(base.__init__).parameters} - {"kwargs"}
    for name in order.arguments.keys() - known:
        raise InputError(f"{found.__name__} has no setting {name!r}.{did_you_mean(name, known)}")
    return found


def _pasteable(value: object) -> str:
    if not isinstance(value, str) or not _PASTEABLE.fullmatch(value):
        raise InputError(f"{value!r} cannot be passed to a cloud machine: use only letters, digits and _ . / : @ -")
    return value
