"""The options that commands share. Each group is a dataclass whose fields become flags."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from daskgbm.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from daskgbm.data.dataset import Dataset
    from daskgbm.launching.workers import NodeOptions


def flags(panel: str) -> Callable[..., Any]:
    def flag(help: str, *names: str, metavar: str | None = None, **more: Any) -> Any:
        return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **more)

    return flag


_text, _column, _cluster, _node = map(flags, ("Reading", "Columns", "Cluster", "Each node"))


@dataclass(frozen=True)
class Reading:
    format: Annotated[
        Literal["parquet", "csv", "libsvm"] | None, _text("By default each file's first bytes decide.")
    ] = None
    na_value: Annotated[list[str] | None, _text("A CSV cell that means missing.", metavar="TEXT")] = None
    keep_default_na: Annotated[
        bool | None,
        _text("Whether NA, None, null and the like mean missing.", "--keep-default-na/--no-keep-default-na"),
    ] = None
    delimiter: Annotated[str | None, _text(r"The CSV separator, if detection fails; \t is a tab.", metavar="CHAR")] = (
        None
    )
    header: Annotated[bool | None, _text("Whether CSV files name their columns.", "--header/--no-header")] = None
    decimal: Annotated[str, _text("The decimal mark in CSV numbers.", metavar="CHAR")] = "."
    date_format: Annotated[str | None, _text("For CSV dates that are not ISO, as in %d/%m/%Y.", metavar="FORMAT")] = (
        None
    )
    missing: Annotated[float | None, _text("A feature value that means missing.", metavar="NUMBER")] = None
    where: Annotated[str | None, _text('Only the rows of DATA that match, as in "month < 11".', metavar="SQL")] = None
    limit_rows: Annotated[int | None, _text("Only about N rows, from all over the data.", min=1, metavar="N")] = None
    storage_option: Annotated[
        list[str] | None, _text("For fsspec, at every URL. Keep keys in the environment.", metavar="KEY=VALUE")
    ] = None

    @property
    def storage_options(self) -> dict[str, Any]:
        pairs = [setting.partition("=") for setting in self.storage_option or ()]
        if not all(key and equals for key, equals, _ in pairs):
            raise InputError("--storage-option takes KEY=VALUE.")
        # A key that happens to look like a number stays text.
        return {
            key: value_of(text) if text[:1] == "{" or text.lower() in ("true", "false") else text
            for key, _, text in pairs
        }

    def dataset(self, paths: Sequence[str], **columns: Any) -> "Dataset":
        from daskgbm.data.dataset import Dataset

        columns.setdefault("where", self.where)
        return Dataset(
            paths,
            format=self.format,
            missing=self.missing,
            storage_options=self.storage_options,
            na_values=self.na_value or (),
            keep_default_na=self.keep_default_na,
            delimiter="\t" if self.delimiter == r"\t" else self.delimiter,
            header=self.header,
            decimal=self.decimal,
            date_format=self.date_format,
            limit_rows=self.limit_rows,
            **columns,
        )


@dataclass(frozen=True)
class Cluster:
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, _cluster("auto, the default, takes GPUs if it can.")] = (
        None
    )
    workers: Annotated[
        int | None, _cluster("Local workers. By default one for each GPU, or else one.", min=1, metavar="N")
    ] = None
    memory_limit: Annotated[str | None, _cluster("Host memory for each worker, as in 16GiB.", metavar="SIZE")] = None
    device_memory_limit: Annotated[str | None, _cluster("GPU memory for each worker.", metavar="SIZE")] = None
    scratch: Annotated[str | None, _cluster("A folder on each worker's local disk for caches.", metavar="DIR")] = None
    scheduler: Annotated[str | None, _cluster("Use this Dask cluster, and start none.", metavar="ADDRESS")] = None

    def connect(self, device: str) -> AbstractContextManager["Client"]:
        from daskgbm.cluster import local, machine

        address = self.scheduler or local.configured_scheduler()
        if address is None:
            limit = machine.parse_size(self.memory_limit, "--memory-limit")
            return local.local_cluster(device, self.workers, limit, self.scratch, lean=True)
        if self.workers is not None:
            raise InputError(f"--workers starts local workers, but there is a cluster at {address}.")
        return local.connect(address)


@dataclass(frozen=True)
class Predicting:
    keep: Annotated[list[str] | None, _column("An input column to copy.", metavar="COL")] = None
    exclude: Annotated[list[str] | None, _column("No feature, for a model without names.", metavar="COL")] = None
    base_margin: Annotated[list[str] | None, _column("By default, the one that training had.", metavar="COL")] = None
    margin: Annotated[bool, _column("Give margins as the predictions.", "--margin")] = False
    leaves: Annotated[bool, _column("Add each tree's leaf.", "--leaves")] = False
    contribs: Annotated[bool, _column("Add SHAP values.", "--contribs")] = False
    interactions: Annotated[bool, _column("Add SHAP interaction values.", "--interactions")] = False


@dataclass(frozen=True)
class Targets:
    label: Annotated[list[str] | None, _column("A column to predict. LIBSVM has its own.", metavar="COL")] = None
    weight: Annotated[str | None, _column("The column of row weights, in all data.", metavar="COL")] = None
    qid: Annotated[str | None, _column("The column of each row's query, for ranking.", metavar="COL")] = None
    base_margin: Annotated[list[str] | None, _column("A column of starting margins.", metavar="COL")] = None
    label_lower_bound: Annotated[str | None, _column("For survival:aft, in place of a label.", metavar="COL")] = None
    label_upper_bound: Annotated[str | None, _column("Likewise. It may hold inf.", metavar="COL")] = None
    exclude: Annotated[list[str] | None, _column("A column that is no feature.", metavar="COL")] = None

    @property
    def columns(self) -> dict[str, Any]:
        """As arguments of `Dataset`."""
        return {own.name: value for own in dataclasses.fields(Targets) if (value := getattr(self, own.name))}


@dataclass(frozen=True)
class Nodes:
    device: Annotated[Literal["auto", "cpu", "cuda"], _node("auto starts GPU workers where there are GPUs.")] = "auto"
    workers: Annotated[int | None, _node("By default one for each GPU, or else one.", min=1, metavar="N")] = None
    memory_limit: Annotated[str | None, _node("Host memory for each worker, as in 16GiB.", metavar="SIZE")] = None
    scratch: Annotated[str | None, _node("A folder on its local disk for caches.", metavar="DIR")] = None

    def options(self) -> "NodeOptions":
        from daskgbm.launching.launch import node_options

        return node_options(self.device, self.workers, self.memory_limit, self.scratch)


def value_of(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return text


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a dataclass parameter as its fields, and hand the command the dataclass."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)}

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        command(**values)

    flat = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for p in parameters
        for field in (inspect.signature(groups[p.name]).parameters.values() if p.name in groups else [p])
    ]
    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {field.name: field.annotation for field in flat}
    return flattened
