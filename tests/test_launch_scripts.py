"""The launch scripts, run against stand-ins for `gcloud`, `srun` and `scontrol`."""

import os
import pathlib
import subprocess
import tarfile

import pytest

pytestmark = pytest.mark.quick
LAUNCH = pathlib.Path(__file__).parents[1] / "launch"
ARGUMENTS = ["train", "--config", "flexrel_so400m:data_dir=gs://bucket/a b", "--config.eval.tasks=()"]

# A slice whose one host has the folder `host` for its home. `preempt` names a file that says to lose the first slice.
GCLOUD = """
verb=$4; echo "$verb" >>"$WORK/verbs"
case $verb in
list) cat "$WORK/state" 2>/dev/null || true ;;
create) echo READY >"$WORK/state"; mkdir "$WORK/host" ;;
delete) rm -r "$WORK/state" "$WORK/host" ;;
scp) cp "$5" "$6" "$WORK/host"; cp "$5" "$WORK" ;;
ssh) cd "$WORK/host" && HOME=$PWD bash -c "$9" ;;
esac
"""
PYTHON = """
echo "$@" >>"$WORK/installed"
mkdir -p flexrel-env/bin && cp "$WORK/bin/flexrel" flexrel-env/bin
"""
FLEXREL = """
printf '%s\\n' "$@" >"$WORK/arguments"
if rm "$WORK/preempt" 2>/dev/null; then echo PREEMPTED >"$WORK/state"; sleep 1; fi
exit "$STATUS"
"""


def run(script, folder, status, **programs):
    (folder / "bin").mkdir()
    for name, text in (programs | {"flexrel": FLEXREL}).items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\n{text}")
        (folder / "bin" / name).chmod(0o755)
    settings = {"WORK": str(folder), "STATUS": str(status), "ZONE": "z", "POLL_SECONDS": "0.05", "SLURM_JOB_ID": "7"}
    environment = os.environ | settings | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    finished = subprocess.run([LAUNCH / script, *ARGUMENTS], env=environment, timeout=60, capture_output=True)
    assert finished.returncode == status, finished.stderr
    assert (folder / "arguments").read_text().splitlines() == ARGUMENTS


@pytest.mark.skipif(not (LAUNCH.parent / ".git").exists(), reason="the script copies a git checkout")
@pytest.mark.parametrize("status", [0, 1])
def test_a_preempted_slice_is_made_again_and_deleted_at_the_end(tmp_path, status):
    (tmp_path / "preempt").touch()
    run("tpu.sh", tmp_path, status, gcloud=GCLOUD, python3=PYTHON, pkill="")
    changes = [verb for verb in (tmp_path / "verbs").read_text().split() if verb in ("create", "delete")]
    assert changes == ["create", "delete"] * 2
    assert "-c flexrel/requirements.txt ./flexrel[tpu]" in (tmp_path / "installed").read_text()
    with tarfile.open(tmp_path / "flexrel.tar.gz") as archive:
        assert archive.getmember("flexrel_jax/input_pipeline").issym()
        assert not any(name.startswith((".venv", ".git/")) for name in archive.getnames())


@pytest.mark.parametrize(("status", "asked"), [(143, ["requeue 7\n"]), (0, []), (1, [])])
def test_slurm_requeues_only_a_job_that_was_stopped(tmp_path, status, asked):
    run("slurm.sbatch", tmp_path, status, srun='"$@"', scontrol='echo "$@" >"$WORK/scontrol"')
    assert [path.read_text() for path in tmp_path.glob("scontrol")] == asked
