#!/usr/bin/env bash
# A whole analysis without Slurm, started again after each clean stop or lost rank, for as long as it makes progress.
#
#     jobs/mpirun.sh RANKS FILE [--output DIR] [--set a.b.c=VALUE]...
#
# Ctrl-C or SIGTERM stops it cleanly.
ranks=${1:?usage: jobs/mpirun.sh RANKS FILE [OPTIONS]}
shift
exec hpclss supervise --restart -- mpirun -n "$ranks" hpclss "${HPCLSS_COMMAND:-run}" "$@"
