#!/usr/bin/env bash
# Runs a flexrel command on every host of a Spot TPU slice, and makes the slice again whenever it is preempted.
#
#   ZONE=us-west4-a launch/tpu.sh train --config CONFIG --workdir gs://bucket/run
#
# Settings come from the environment. The slice is deleted when the command ends, unless KEEP=1.
# If this script is stopped, the job goes on; run it again with the same arguments to go on watching.
set -euo pipefail

: "${ZONE:?set ZONE to the zone of the slice, such as us-west4-a}"
: "${NAME:=flexrel}"
: "${ACCELERATOR:=v5litepod-256}"
: "${RUNTIME:=v2-alpha-tpuv5-lite}"
: "${POLL_SECONDS:=60}"
: "${KEEP:=0}"
readonly MOST_FAILED_STARTS=10
readonly STOPPED_BY_SIGTERM=143

(($#)) || { echo "Give flexrel's arguments, as in: $0 train --config CONFIG --workdir gs://bucket/run" >&2; exit 2; }
arguments=$(printf '%q ' "$@")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

tpu() { gcloud compute tpus tpu-vm "$@" --zone "$ZONE" --quiet; }
on_all_hosts() { tpu ssh "$NAME" --worker all --command "$1"; }

# Prints nothing if there is no such slice, and fails if the question got no answer.
slice_state() { tpu list --filter "name.basename()~^$NAME\$" --format 'value(state)'; }

# The checkout's own files, without what git ignores, such as .venv and runs.
pack_source() {
    cd "$(dirname "$0")/.."
    git ls-files -z --cached --others --exclude-standard | tar --null --files-from - -czf "$scratch/flexrel.tar.gz"
}

write_job() {
    cat >"$scratch/flexrel-job.sh" <<JOB
cd flexrel && ../flexrel-env/bin/flexrel $arguments >>../flexrel.log 2>&1
echo \$? >~/flexrel.status
JOB
}

# requirements.txt pins the versions that were tested, which are those for Python 3.11.
start_job() {
    tpu scp "$scratch/flexrel.tar.gz" "$scratch/flexrel-job.sh" "$NAME:" --worker all &&
        on_all_hosts "pkill -KILL -f '[f]lexrel-env/bin/flexrel'; true" &&
        on_all_hosts "set -e
            rm -rf flexrel flexrel-env && mkdir flexrel && tar -xzf flexrel.tar.gz -C flexrel
            python3 -m pip install --quiet --user uv
            python3 -m uv venv --quiet --python 3.11 flexrel-env
            python3 -m uv pip install --quiet --python flexrel-env -c flexrel/requirements.txt './flexrel[tpu]'" &&
        on_all_hosts "echo running >flexrel.status; nohup bash flexrel-job.sh >/dev/null 2>&1 </dev/null &"
}

# Prints "none", "running" or the exit status, and nothing if the host cannot be reached.
job_status() { tpu ssh "$NAME" --worker 0 --command 'cat flexrel.status 2>/dev/null || echo none' || true; }

finish() {
    on_all_hosts 'tail -n 20 flexrel.log; rm flexrel.status' || true
    [[ $KEEP == 1 ]] || tpu delete "$NAME"
    exit "$1"
}

(pack_source)
write_job
slice_state >/dev/null # a wrong zone or account shows now
failed_starts=0
while true; do
    state=$(slice_state) || state=UNKNOWN
    case $state in
    "")
        echo "Creating the slice $NAME." >&2
        tpu create "$NAME" --accelerator-type "$ACCELERATOR" --version "$RUNTIME" --spot || true # no capacity yet
        ;;
    PREEMPTED | TERMINATED | STOPPED)
        echo "The slice is $state. It will be made again." >&2
        tpu delete "$NAME" || true
        ;;
    READY)
        status=$(job_status)
        case $status in
        running | "") ;;
        none | "$STOPPED_BY_SIGTERM")
            echo "Starting: flexrel $arguments" >&2
            if start_job; then failed_starts=0; else failed_starts=$((failed_starts + 1)); fi
            ((failed_starts < MOST_FAILED_STARTS)) || finish 1
            ;;
        0) finish 0 ;;
        *)
            # The job also fails when another host is preempted, which the slice's state shows a little later.
            sleep "$POLL_SECONDS"
            [[ $(slice_state) != READY ]] || finish "$status"
            ;;
        esac
        ;;
    esac
    sleep "$POLL_SECONDS"
done
