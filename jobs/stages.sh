#!/usr/bin/env bash
# Submit the mocks, the grid, and the fit with its report as dependent jobs of different sizes, and print their numbers.
#
#     [MOCK_RANKS=N GRID_RANKS=N FIT_RANKS=N] jobs/stages.sh FILE [--output DIR] [--set a.b.c=VALUE]...
#
# sbatch takes the rest from its own variables, such as SBATCH_ACCOUNT, SBATCH_PARTITION and SBATCH_TIMELIMIT.
set -euo pipefail

hpclss check "$@" >&2
after=
for stage in "mocks:${MOCK_RANKS:-128}" "grid:${GRID_RANKS:-48}" "run:${FIT_RANKS:-24}"; do
    job=$(HPCLSS_COMMAND=${stage%%:*} sbatch --parsable --export=ALL --job-name="hpclss-${stage%%:*}" \
        --ntasks="${stage#*:}" ${after:+"--dependency=afterok:$after"} --kill-on-invalid-dep=yes \
        "$(dirname "$0")/run.sbatch" "$@")
    after=${job%%;*}
    echo "${stage%%:*} $after"
done
