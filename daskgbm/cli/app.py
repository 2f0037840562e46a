"""The commands. They import XGBoost and Dask only when they run, so that ``--help`` is instant."""

import io
import json
import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import daskgbm
from daskgbm.cli import clusters
from daskgbm.cli.config import Config
from daskgbm.cli.flag_names import list_flags, rewrite_warnings_and_notices, spell_as_flags
from daskgbm.cli.options import Cluster, Predicting, Reading, Targets, with_groups
from daskgbm.cli.training import Training
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.startup import import_lean
from daskgbm.text import format_count


class _Commands(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        """As plain text: importing Typer's panels would take as long as all the rest."""
        self.rich_markup_mode = None
        super().format_help(ctx, formatter)


app = typer.Typer(
    cls=_Commands,
    help="Train XGBoost on tables too big for GPU memory and for RAM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Data = Annotated[list[str], typer.Argument(help="Parquet, CSV or LIBSVM files, folders or globs.", metavar="DATA...")]
Saved = Annotated[str, typer.Argument(help="A run folder or a model file.", metavar="RUN_OR_MODEL")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"daskgbm {daskgbm.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


@app.command()
@with_groups
def train(
    data: Data,
    out: Annotated[str, typer.Option(help="The run folder to write.", metavar="RUN")],
    training: Training,
    reading: Reading,
    cluster: Cluster,
    overwrite: Overwrite = False,
    mlflow: Annotated[
        bool | None, typer.Option("--mlflow/--no-mlflow", help="Log to MLflow. By default, in Azure ML jobs.")
    ] = None,
) -> None:
    """Train a model into a run folder. The same command again resumes it."""
    import_lean()
    from daskgbm.reporting.progress import summarize_result
    from daskgbm.run_folder.names import MODEL
    from daskgbm.storage.remote import redact
    from daskgbm.training.driver.run import OutputOptions, run_training

    request = training.request(data, reading, cluster)
    outputs = OutputOptions(out, overwrite, reading.storage_options, mlflow, show_plan=True)
    result = run_training(request, cluster.connect(request.params.device), outputs)
    added = result.booster.num_boosted_rounds() - (request.init_model.rounds if request.init_model else 0)
    print(summarize_result(added, result.plan.rows, result.history))
    print(f"Model: {redact(out).rstrip('/')}/{MODEL}")


@app.command(short_help="Show what training would take.")
@with_groups
def plan(
    data: Data,
    training: Training,
    reading: Reading,
    cluster: Cluster,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as one JSON object.")] = False,
    out: Annotated[str | None, typer.Option(hidden=True)] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", hidden=True)] = False,
    mlflow: Annotated[bool | None, typer.Option("--mlflow/--no-mlflow", hidden=True)] = None,
) -> None:
    """Survey the data, and show its columns and what training would take. Takes the options of train."""
    import_lean()
    from daskgbm.planning.plan import plan_to_json
    from daskgbm.reporting.progress import ProgressDisplay
    from daskgbm.training.driver.controller import Driver

    request = training.request(data, reading, cluster)
    with cluster.connect(request.params.device) as client, ProgressDisplay() as display:
        planned = Driver(client, request, display).plan()
    print(json.dumps(plan_to_json(planned), indent=1) if as_json else planned)


@app.command()
@with_groups
def predict(
    model: Saved,
    data: Data,
    out: Annotated[str, typer.Option(help="The folder to write Parquet files to.", metavar="DIR")],
    columns: Predicting,
    reading: Reading,
    cluster: Cluster,
    overwrite: Overwrite = False,
    config: Config = None,
) -> None:
    """Score every row on the workers. The sorted names of the files give the input's order."""
    import_lean()
    from daskgbm.cli.inputs import list_inputs
    from daskgbm.data.dataset import column_names, get_spec
    from daskgbm.model.scorer import OutputKinds
    from daskgbm.prediction import from_files
    from daskgbm.prediction.request import PredictRequest
    from daskgbm.prediction.writer import PredictionWriter
    from daskgbm.reporting.progress import ProgressDisplay
    from daskgbm.run_folder.loading import load_booster
    from daskgbm.storage.remote import redact

    booster = load_booster(model, reading.storage_options)
    inputs = list_inputs(model, data, config, reading.storage_options)
    output = PredictionWriter(out, reading.storage_options, overwrite=overwrite, inputs=inputs)
    wanted = OutputKinds(columns.margin, columns.leaves, columns.contribs, columns.interactions)
    asked = PredictRequest(booster, column_names(columns.keep or ()), wanted, cluster.device or "auto")
    dataset = reading.dataset(data, exclude=columns.exclude or (), base_margin=columns.base_margin or None)
    with output.claim(), cluster.connect(asked.device) as client, ProgressDisplay() as display:
        rows = output.write(client, from_files.plan_prediction(client, get_spec(dataset, "DATA"), asked), display)
    print(f"Wrote predictions for {format_count(rows, 'row')} to {redact(out)}")


@app.command()
@with_groups
def evaluate(
    model: Saved,
    data: Data,
    targets: Targets,
    reading: Reading,
    cluster: Cluster,
    metric: Annotated[list[str] | None, typer.Option(help="By default, the usual ones.", metavar="NAME")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object of names and values.")] = False,
    out: Annotated[str | None, typer.Option(help="Also write that object to this file.", metavar="FILE")] = None,
    config: Config = None,
) -> None:
    """Compute a model's metrics over all rows. The label is the model's own, unless one is given."""
    import_lean()
    from daskgbm.cli.inputs import list_inputs
    from daskgbm.data.dataset import get_spec
    from daskgbm.evaluation.request import EvalRequest
    from daskgbm.evaluation.run import run_evaluation
    from daskgbm.reporting.progress import ProgressDisplay
    from daskgbm.run_folder.folder import replace_non_finite
    from daskgbm.run_folder.loading import load_booster
    from daskgbm.run_folder.overlap import refuse_overlap
    from daskgbm.storage.locations import absolute_location
    from daskgbm.storage.store import Store

    spec = get_spec(reading.dataset(data, **targets.columns), "DATA")
    metrics = [name.strip() for listed in metric or () for name in listed.split(",")]
    question = EvalRequest.build(load_booster(model, reading.storage_options), spec, metrics, cluster.device or "auto")
    folder, _, name = absolute_location(out or "").rpartition("/")
    if store := out and Store(folder or "/", reading.storage_options):
        store.require_writable()
        if store.local and store.system.isdir(store.path(name)):
            raise InputError(f"--out takes a file, and {out} is a folder.")
        if store.local and os.path.exists(store.path(name)) and not os.path.isfile(store.path(name)):
            raise InputError(f"--out would replace {out}, which is a device or a pipe. To print JSON, use --json.")
        refuse_overlap(folder or "/", [name], list_inputs(model, data, config, reading.storage_options))
    with cluster.connect(question.device) as client, ProgressDisplay() as display:
        found = run_evaluation(client, question, cluster.scratch and absolute_location(cluster.scratch), display)
    text, width = json.dumps(replace_non_finite(found)), max(map(len, found))
    print(text if as_json else "\n".join(f"{metric:{width}}  {value:.6g}" for metric, value in found.items()))
    if store:
        store.write(name, text.encode())


@app.command(short_help="Train on a table larger than the workers' memory.")
def demo(
    scratch: Annotated[str | None, typer.Option(help="Where to put the table and the caches.", metavar="DIR")] = None,
) -> None:
    """Write a table larger than the workers' memory, train on it, and remove it again."""
    from daskgbm.cli.demo import run_demo

    run_demo(scratch)


app.command()(clusters.launch)
app.command()(clusters.node)
app.command(short_help="Check this machine, or a cluster.")(clusters.doctor)


def _spell(message: str) -> str:
    return spell_as_flags(message, list_flags(app))


def main() -> None:
    """Exits with 2 for wrong input, 1 for any other failure, and 130 if interrupted."""
    rewrite_warnings_and_notices(_spell)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        app(prog_name="daskgbm")
    except DaskGBMError as error:
        print(f"Error: {_spell(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
