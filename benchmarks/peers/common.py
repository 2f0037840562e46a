"""What the peers' programs share: their arguments, their cluster and their Dask DataFrame."""

import argparse
from pathlib import Path
from typing import Any


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--depth", type=int, default=8)
    parser.add_argument("--eta", type=float, default=0.3)
    parser.add_argument("--subsample", type=float, default=1, help="the share of the rows that each tree grows on")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--host-share", type=float, help="of the cache, on a GPU")
    return parser.parse_args()


def build_xgboost_params(options: argparse.Namespace) -> dict[str, Any]:
    tuning = {"max_depth": options.depth, "eta": options.eta, "subsample": options.subsample}
    return {"objective": "binary:logistic", "device": options.device, **tuning}


def list_files(folder: Path) -> list[Path]:
    """Return the files in the order of their numbers, so that part-10 comes after part-9."""
    return sorted(folder.iterdir(), key=lambda path: int(path.stem.rpartition("-")[2]))


def read_category_dtypes(folder: Path) -> dict[str, Any]:
    """Return the dtype of each text column. The first file has every category, which saves the peers a pass."""
    import pandas
    import pyarrow.parquet as pq

    first_file = list_files(folder)[0]
    text_columns = [field.name for field in pq.read_schema(first_file) if field.type == "string"]
    frame = pandas.read_parquet(first_file, columns=text_columns)
    return {name: pandas.CategoricalDtype(sorted(frame[name].unique())) for name in text_columns}


def read_file(path: Path, dtypes: dict[str, Any]) -> Any:
    import pandas

    frame = pandas.read_parquet(path)
    return frame.astype(dtypes) if dtypes else frame


def open_lazy_frame(folder: Path) -> Any:
    import dask.dataframe

    # With read_parquet, Dask fuses the reads of X and of y differently, and xgboost.dask refuses them.
    dtypes = read_category_dtypes(folder)
    meta = read_file(list_files(folder)[0], dtypes).iloc[:0].copy()
    return dask.dataframe.from_map(read_file, list_files(folder), dtypes=dtypes, meta=meta)


def start_client(options: argparse.Namespace) -> Any:
    """Start a cluster whose workers may use all of their cores. By default, Dask limits OpenMP to one thread."""
    import dask
    from distributed import Client

    threads = max(1, dask.system.cpu_count() // options.workers)
    dask.config.set({"distributed.nanny.pre-spawn-environ.OMP_NUM_THREADS": threads})
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    if options.device == "cpu":
        return Client(n_workers=options.workers, threads_per_worker=threads, **local)
    from dask_cuda import LocalCUDACluster

    return Client(LocalCUDACluster(**local))
