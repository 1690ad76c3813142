#!/usr/bin/env bash
# A whole analysis without Slurm, started again after each clean stop until it is finished.
#
#     jobs/mpirun.sh RANKS FILE [--output DIR] [--set a.b.c=VALUE]...
#
# Ctrl-C or SIGTERM stops it cleanly. They are passed on as SIGUSR1, since Open MPI's mpirun answers them with a kill.
ranks=${1:?usage: jobs/mpirun.sh RANKS FILE [OPTIONS]}
shift
stopping= launcher=
trap 'stopping=yes; kill -USR1 $launcher 2>/dev/null' INT TERM HUP USR1

while [ -z "$stopping" ]; do
    set -m  # a process group of its own, out of reach of the terminal's Ctrl-C
    mpirun -n "$ranks" hpclss "${HPCLSS_COMMAND:-run}" "$@" </dev/null &
    launcher=$!
    set +m
    while kill -0 $launcher 2>/dev/null; do wait $launcher; done  # a signal ends a wait early
    wait $launcher
    status=$?
    if [ $status != 75 ]; then exit $status; fi
done
exit 75
