#!/usr/bin/env bash
# Runs a flexrel command with one task for each GPU, and queues itself again at its time limit until the command ends.
#
#   sbatch [--nodes=N ...] launch/slurm.sbatch train --config CONFIG --workdir /shared/run
#
# Submit it with FlexRel's environment active. Flags given to sbatch replace those below.
#SBATCH --job-name=flexrel
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=TERM@300
set -uo pipefail

readonly STOPPED_BY_SIGTERM=143

# Five minutes before the limit, Slurm sends SIGTERM to the tasks and not to this script, and training saves and stops.
# `scancel` signals this script too, which ends it, so a cancelled job stays cancelled.
srun flexrel "$@"
status=$?

# --requeue alone covers preemption and failed nodes, and not the time limit.
if ((status == STOPPED_BY_SIGTERM)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
