"""Build the environment and submit the pipeline. Needs azure-ai-ml, azure-identity and `az login`."""

import argparse
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from azure.ai.ml import MLClient, load_environment, load_job
from azure.ai.ml.entities import Environment, PipelineJob

HERE = Path(__file__).resolve().parent
#: What the Dockerfile needs. Azure ML would otherwise upload the whole checkout, with its virtual environments.
BUILD_FILES = ("pyproject.toml", "README.md", "LICENSE", "deploy/docker/Dockerfile")


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("subscription", "resource-group", "workspace", "compute", "label"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("train", "valid", "run", "tls-key"):
        parser.add_argument(f"--{name}", required=True, metavar="URI", help="azureml://datastores/NAME/paths/...")
    parser.add_argument(
        "--cpu-compute", help="a CPU cluster that quantizes the data. Without it, that step is left out"
    )
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--params", type=Path, default=HERE / "params.yml")
    return parser.parse_args(arguments)


def build_pipeline(options: argparse.Namespace) -> PipelineJob:
    """Load pipeline.yml, with the options in place of its example values."""
    overrides = {
        "inputs.train.path": options.train,
        "inputs.valid.path": options.valid,
        "inputs.tls_key.path": options.tls_key,
        "inputs.params.path": str(options.params.resolve()),
        "inputs.label": options.label,
        "inputs.rounds": options.rounds,
        "outputs.run.path": options.run,
        "settings.default_compute": f"azureml:{options.compute}",
        "jobs.train.resources.instance_count": options.nodes,
    }
    if options.cpu_compute:
        overrides["jobs.quantize.compute"] = f"azureml:{options.cpu_compute}"
    else:
        overrides |= {
            "jobs.train.inputs.data": "${{parent.inputs.train}}",
            "jobs.train.inputs.valid": "${{parent.inputs.valid}}",
            "jobs.train.inputs.label": "${{parent.inputs.label}}",
        }

    pipeline = load_job(HERE / "pipeline.yml", params_override=[{key: value} for key, value in overrides.items()])
    if not options.cpu_compute:
        del pipeline.jobs["quantize"]
    return pipeline


def build_environment(context: Path) -> Environment:
    """Copy what the Dockerfile needs into the empty folder ``context``, and load environment.yml to build there."""
    root = HERE.parents[1]
    shutil.copytree(root / "daskgbm", context / "daskgbm", ignore=shutil.ignore_patterns("__pycache__"))
    for name in BUILD_FILES:
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, context / name)
    return load_environment(HERE / "environment.yml", params_override=[{"build.path": str(context)}])


def main() -> None:
    from azure.identity import AzureCliCredential

    options = parse_options()
    client = MLClient(AzureCliCredential(), options.subscription, options.resource_group, options.workspace)
    with tempfile.TemporaryDirectory() as context:
        client.environments.create_or_update(build_environment(Path(context)))
    print(client.jobs.create_or_update(build_pipeline(options)).studio_url)


if __name__ == "__main__":
    main()
