#!/usr/bin/env bash
# A whole analysis, requeued for as long as it makes progress. Options before the script's name override those below.
#
#     sbatch [--ntasks=N --time=T --account=A] jobs/run.sbatch FILE [--output DIR] [--set a.b.c=VALUE]...
#
# HPCLSS_COMMAND picks another command than `run`. With Open MPI, export SLURM_MPI_TYPE=pmix.
#SBATCH --job-name=hpclss
#SBATCH --ntasks=32
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}
export HPCLSS_REQUEUE=$SLURM_JOB_ID  # lets a worker requeue the job, should this script's own host be lost
hpclss supervise -- srun --kill-on-bad-exit hpclss "${HPCLSS_COMMAND:-run}" "$@"
status=$?
if [ $status = 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
