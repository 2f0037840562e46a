"""What segments and default checkpoints add to one plain xgboost.train call. Exits with 1 from 3% on."""

import argparse
import statistics
import sys
import time
from pathlib import Path

import tables
import xgboost
from distributed import Client

import daskgbm
from daskgbm.cluster.local import local_cluster
from daskgbm.training.worker import rank

ROUNDS, PARAMS = 1000, {"objective": "binary:logistic", "max_depth": 6, "eta": 0.05}
TIMES = "daskgbm-benchmark-times"


def instrument(client: Client, plain_first: bool) -> None:
    """Make the rank time its rounds, and a plain call on the very same matrix before or after them."""

    def on_worker(dask_worker: object) -> None:
        ours = vars(dask_worker).setdefault("daskgbm-benchmark-boost", rank._boost)

        def both(context: rank.WorkerContext, job: rank.RankJob, matrices: rank.Matrices) -> None:
            params, times = PARAMS | {"nthread": job.shard.worker.threads}, {}
            calls = {
                "plain": lambda: xgboost.train(params, matrices[0], ROUNDS),
                "ours": lambda: ours(context, job, matrices),
            }
            for name in sorted(calls, reverse=plain_first):
                start_time = time.perf_counter()
                calls[name]()
                times[name] = time.perf_counter() - start_time
            vars(dask_worker)[TIMES] = times

        rank._boost = both

    client.run(on_worker)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    data, ratios = daskgbm.Dataset(tables.write_numbers(options.folder, options.rows, 50), label="label"), []
    with local_cluster("cpu") as client:
        for repeat in range(options.repeats):
            instrument(client, plain_first=bool(repeat % 2))
            daskgbm.train(client, PARAMS | {"device": "cpu"}, data, ROUNDS, out=options.folder / "run", overwrite=True)
            (times,) = client.run(lambda dask_worker: vars(dask_worker)[TIMES]).values()
            ratios.append(times["ours"] / times["plain"])
            print(f"plain {times['plain']:.1f} s, daskgbm {times['ours']:.1f} s: {ratios[-1]:.3f}", flush=True)
    print(f"Median ratio: {statistics.median(ratios):.3f}")
    return int(statistics.median(ratios) >= 1.03)


if __name__ == "__main__":
    sys.exit(main())
