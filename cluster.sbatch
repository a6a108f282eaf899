#!/usr/bin/env bash
# One sweep on one Slurm node: sbatch cluster.sbatch SWEEP OUT [more arguments of `ncray run`]
# Activate ncray's environment first. Give your partition and GPUs here, or as arguments of sbatch.
#SBATCH --job-name=ncray
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# The signal comes ten minutes before the time limit. Allow more if an epoch takes longer.
#SBATCH --signal=B:USR1@600
set -u
sweep=${1:?give a sweep and an output folder} out=${2:?give an output folder}
shift 2

time_is_up=false
checkpoint_and_stop() {
  time_is_up=true
  # While the data is still being prepared there is no sweep to ask, and no training to lose.
  ncray stop "$out" 2>/dev/null | grep -q '^Asked' || kill -TERM "$run"
}
trap checkpoint_and_stop USR1

ncray run "$sweep" --local --out "$out" "$@" &
run=$!
# A signal ends `wait` early.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?

# A sweep that has ended by itself, or that its user has stopped, is not queued again.
if $time_is_up && [ "$status" -gt 128 ]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
