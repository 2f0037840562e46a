"""Train from a lazy Dask DataFrame several times the size of a memory cap. Exits with 1 on a failure or a kill."""

import argparse
import sys
from pathlib import Path

import tables
from measure import MIB, measure


def train_from_frame(folder: Path, memory_limit: int) -> None:
    """Run an xgboost.dask program with its last two calls renamed, on a cluster with Dask's own defaults."""
    import dask.dataframe
    from distributed import Client, LocalCluster

    import daskgbm

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder.parent}
    with LocalCluster(n_workers=1, memory_limit=memory_limit, **local) as cluster, Client(cluster) as client:
        df = dask.dataframe.read_parquet(f"{folder}/*.parquet")
        X = df[df.columns.difference(["label"])]
        y = df["label"]
        dtrain = daskgbm.Dataset(X, label=y)
        params = {"objective": "binary:logistic", "tree_method": "gpu_hist", "predictor": "gpu_predictor"}
        params |= {"sampling_method": "gradient_based", "subsample": 0.1}
        result = daskgbm.train(client, params, dtrain, num_boost_round=10, evals=[(dtrain, "train")])

    plan_without_columns = str(result.plan).partition("\n\ncolumn")[0]
    print(plan_without_columns, f"\nlogloss {result['history']['train']['logloss'][-1]:.4f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the scratch files: about 12 GB")
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--cap", type=int, default=2048, help="MiB for the whole process tree; 0 for none")
    parser.add_argument("--memory-limit", type=int, default=1500, help="MiB for the worker")
    # The script runs itself with this flag, as the process that is measured.
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    data = tables.write_numbers(options.folder, options.rows, 200)
    if options.inside:
        train_from_frame(data, options.memory_limit * MIB)
        return 0

    tables.evict_from_page_cache(data)
    outcome = measure([sys.executable, *sys.argv, "--inside"], options.folder / "log", cap=options.cap * MIB or None)
    peaks = f"peak {outcome.tree_peak_bytes // MIB} MiB, worker {outcome.process_peak_bytes // MIB} MiB"
    print(outcome.output, f"{outcome.seconds:.0f} s, {peaks}, {outcome.oom_kills} killed for memory", sep="\n")
    return int(outcome.status != 0 or outcome.oom_kills > 0)


if __name__ == "__main__":
    sys.exit(main())
