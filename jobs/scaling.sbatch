#!/usr/bin/env bash
# The scaling study, requeued until it is finished. Submit it from the top of the checkout.
#
#     sbatch --ntasks=256 jobs/scaling.sbatch --ranks 16 64 256 [options of tools/benchmarks/scaling.py]
#SBATCH --job-name=hpclss-scaling
#SBATCH --ntasks=64
#SBATCH --exclusive
#SBATCH --time=2:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}
python -m tools.benchmarks.scaling --launcher "srun --kill-on-bad-exit --nodes=1-$SLURM_JOB_NUM_NODES --ntasks" "$@"
status=$?
if [ $status = 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
