"""A job for `chaos` to disturb: a ``daskgbm`` command, or trials on prepared data.

The job prints each stage as it begins and each round as it ends, so that the kills can be spread over the stages.
"""

import sys
from pathlib import Path

from daskgbm.startup import import_lean

#: The lines for `chaos` begin with this.
PREFIX = "chaos: "
#: Each trial on prepared data has one of these depths, and a run folder of its own.
TRIAL_DEPTHS = (3, 4)


def print_progress() -> None:
    from daskgbm.reporting.progress import ProgressDisplay

    begin, boosted = ProgressDisplay.begin, ProgressDisplay.boosted

    def print_stage(display: ProgressDisplay, stage: str, total: int) -> None:
        print(f"{PREFIX}{stage}", file=sys.stderr, flush=True)
        begin(display, stage, total)

    def print_round(display: ProgressDisplay, *arguments: object) -> None:
        print(f"{PREFIX}round", file=sys.stderr, flush=True)
        boosted(display, *arguments)

    ProgressDisplay.begin, ProgressDisplay.boosted = print_stage, print_round


def run_trials(data: str, out: str, tier: str, workers: str, rounds: str, checkpoint_every: str) -> None:
    import daskgbm
    from daskgbm.cluster.local import local_cluster

    params = {"objective": "binary:logistic", "device": "cpu"}
    dataset = daskgbm.Dataset(data, label="label")
    options = {"checkpoint_every": int(checkpoint_every), "verbose_eval": False}
    with (
        local_cluster("cpu", int(workers), lean=True) as client,
        daskgbm.prepare(client, params, dataset, evals=[(dataset, "valid")], tier=tier) as prepared,
    ):
        for depth in TRIAL_DEPTHS:
            trial_params = params | {"max_depth": depth}
            daskgbm.train(client, trial_params, prepared, int(rounds), out=Path(out, f"depth-{depth}"), **options)


if __name__ == "__main__":
    import_lean()
    print_progress()
    if sys.argv[1] == "trials":
        run_trials(*sys.argv[2:])
    else:
        from daskgbm.cli.app import main

        main()
