#!/bin/bash
#SBATCH --nodes=1 --gpus=1 --time=40 --mail-type=FAIL

# The time limit is shorter than Slurm's, so that there is always a verdict.
results=steptrace-$SLURM_JOB_ID
mkdir "$results" || exit
steptrace check ci/baseline -o "$results/run" --time-limit 1800 --markdown "$results/summary.md" -- python train.py
status=$?
steptrace report "$results/run" -o "$results/report.html"
exit $status
