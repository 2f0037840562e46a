#!/bin/bash
# Submit this script from a shell in which daskgbm is on the PATH. Its arguments are those of daskgbm train:
#   sbatch --gpus-per-node=2 deploy/slurm/train.sbatch /shared/train --label label --out /shared/runs/a
#SBATCH --job-name=daskgbm
#SBATCH --nodes=3
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
# The job continues when a node fails, and resumes from its run folder when it is requeued.
#SBATCH --no-kill
#SBATCH --requeue
# A minute before the time limit, training saves its rounds and ends.
#SBATCH --signal=B:TERM@60

exec daskgbm launch --on slurm --nodes "$SLURM_JOB_NUM_NODES" -- daskgbm train "$@"
