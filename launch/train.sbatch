#!/bin/bash
# Trains on a Slurm allocation, and goes on after a pre-emption or the time limit:
#     sbatch --nodes=4 --gres=gpu:8 launch/train.sbatch --config attention56-cifar10 --base-batch 1024
# Submit it with resattn's environment active, from a folder that all nodes see.
#SBATCH --job-name=resattn
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@120

# The job's number survives requeueing, so the same line starts the run and resumes it.
resattn launch --max-restarts 3 -- resattn train --save-dir "runs/slurm-$SLURM_JOB_ID" --resume last "$@" &
launcher=$!
trap 'kill -TERM $launcher' TERM

# A signal interrupts `wait`, which then has to be asked again.
while wait $launcher; status=$?; kill -0 $launcher 2>/dev/null; do :; done

# Stopped and saved. scancel sends the same signal as a warning of the end, but the job is then no longer running.
# Neither is one that is pre-empted without warning, which Slurm requeues by itself.
if [ $status -eq 75 ] && [ "$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T)" = RUNNING ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
