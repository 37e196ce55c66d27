import json

from flexrel_jax.models import attention
from tests.support.commands import TINY, finish, start_two_hosts

CHECKS = ["loss", "gradients", "save and restore", "decoding", "embedding", "largest evaluation"]
FUSED = ["--config.compute.attention_kernel=cudnn"]


def verdicts(report):
    return {check["name"]: check["passed"] for check in report["checks"]}


def test_it_passes_on_two_processes_in_bfloat16(tmp_path):
    hosts = start_two_hosts(
        "check", *TINY, "--config.compute.dtype=bfloat16", "--workdir", tmp_path, "--json", devices=1
    )
    report = json.loads(finish(hosts[0]))
    finish(hosts[1])
    assert verdicts(report) == dict.fromkeys(CHECKS, True)
    assert (report["devices"], report["processes"]) == (2, 2)
    assert report["speed"]["images_per_second"] > 0
    assert not list(tmp_path.iterdir())


def test_a_kernel_that_ignores_its_mask_fails_and_the_way_round_is_named(flexrel, monkeypatch, tmp_path):
    fused = attention.attend_fused
    monkeypatch.setattr(
        attention, "attend_fused", lambda q, kv, mask, memory, kernel: fused(q, kv, None, memory, "xla")
    )
    (tmp_path / "file").touch()
    report = json.loads(flexrel("check", *TINY, *FUSED, "--workdir", tmp_path / "file", "--json", status=1).out)
    checks = {check["name"]: check for check in report["checks"]}
    assert not checks["gradients"]["passed"]
    assert checks["gradients"]["advice"][0] == "--config.compute.attention_kernel=xla"
    assert "--workdir" in checks["save and restore"]["advice"][0]
