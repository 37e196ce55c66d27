"""Check that a config computes the right thing on these devices and hosts. It needs no dataset."""

import argparse
import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flexrel_jax.cli import config_flags

if TYPE_CHECKING:
    from flexrel_jax.preflight.findings import Report

EXAMPLE = "flexrel check --config flexrel_so400m"
_STDOUT = 1
_STDERR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    config_flags.add_config(parser)
    parser.add_argument("--workdir", metavar="DIR", help="where to try a checkpoint (default: a temporary folder)")
    parser.add_argument("--json", action="store_true", help="print a report to attach to a bug")
    config_flags.add_hosts(parser)


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.distributed import processes
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.preflight.check import check

    config = ConfigFile(args.config).load(args.overrides)
    with _quiet_stdout(), processes.joined(args.coordinator, args.num_processes, args.process_id):
        report = check(config, as_path(args.workdir or tempfile.gettempdir()))
    if processes.is_lead():
        print(json.dumps(dataclasses.asdict(report), indent=2) if args.json else _as_text(report))
    return 0 if report.passed else 1


@contextlib.contextmanager
def _quiet_stdout() -> Iterator[None]:
    """Sends to stderr what libraries print, as Gloo and NCCL do when they connect, so that the report stands alone."""
    real_stdout = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        yield
    finally:
        os.dup2(real_stdout, _STDOUT)
        os.close(real_stdout)


def _as_text(report: "Report") -> str:
    mesh = " x ".join(f"{size} {axis}" for axis, size in report.mesh.items())
    lines = [
        f"{report.devices} x {report.device_kind} in {report.processes} process(es), as {mesh}",
        f"{report.dtype}, {report.attention_kernel} attention, batch {report.batch_size}",
    ]
    if report.batch_size < report.config_batch_size:
        lines.append(f"The config's batch of {report.config_batch_size} is for more devices, and was not tried.")
    lines.append("")
    for finding in report.checks:
        lines.append(f"{'ok' if finding.passed else 'FAILED':8}{finding.name:20}{finding.detail}")
        if finding.advice:
            lines.append(f"{'':8}Try {', or else '.join(finding.advice)}")
    if speed := report.speed:
        rates = f"{speed.images_per_second:,.1f} images per second, at {speed.utilisation:.0%} utilisation"
        lines.append(f"\nA train step takes {speed.seconds_per_step:.3g} s: {rates}.")
    return "\n".join(lines)
