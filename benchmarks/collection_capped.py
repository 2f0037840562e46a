"""Train from a lazy Dask DataFrame several times the size of a memory cap. Exits with 1 unless it ends unharmed."""

import argparse
import sys
from pathlib import Path

import tables
from measure import measure

MIB = 2**20


def program(folder: Path, memory_limit: int) -> None:
    """An xgboost.dask program with its last two calls renamed, on a cluster with Dask's own defaults."""
    import dask.dataframe
    from distributed import Client, LocalCluster

    import daskgbm

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder.parent}
    with LocalCluster(n_workers=1, memory_limit=memory_limit, **local) as cluster, Client(cluster) as client:
        df = dask.dataframe.read_parquet(f"{folder}/*.parquet")
        X, y = df[df.columns.difference(["label"])], df["label"]
        dtrain = daskgbm.Dataset(X, label=y)
        params = {"objective": "binary:logistic", "tree_method": "gpu_hist", "predictor": "gpu_predictor"}
        params |= {"sampling_method": "gradient_based", "subsample": 0.1}
        out = daskgbm.train(client, params, dtrain, num_boost_round=10, evals=[(dtrain, "train")])
    print(str(out.plan).partition("\n\ncolumn")[0], f"\nlogloss {out['history']['train']['logloss'][-1]:.4f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the scratch files: about 12 GB")
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--cap", type=int, default=2048, help="MiB for the whole process tree; 0 for none")
    parser.add_argument("--memory-limit", type=int, default=1500, help="MiB for the worker")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    data = tables.written_numbers(options.folder, options.rows, 200)
    if options.inside:
        program(data, options.memory_limit * MIB)
        return 0
    tables.evict(data)
    outcome = measure([sys.executable, *sys.argv, "--inside"], options.folder / "log", cap=options.cap * MIB or None)
    peaks = f"peak {outcome.whole_tree // MIB} MiB, worker {outcome.largest_process // MIB} MiB"
    print(outcome.output, f"{outcome.seconds:.0f} s, {peaks}, {outcome.kills} killed for memory", sep="\n")
    return int(outcome.status != 0 or outcome.kills > 0)


if __name__ == "__main__":
    sys.exit(main())
