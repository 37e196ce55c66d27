"""Report the memory and time that a run would take on a TPU slice that is not here."""

import argparse
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from flexrel_jax.cli import config_flags
from flexrel_jax.cli.arguments import fraction, positive_int
from flexrel_jax.distributed.environment import prepare_to_compile_only

if TYPE_CHECKING:
    from flexrel_jax.preflight.plan import Plan

EXAMPLE = "flexrel plan --config flexrel_so400m --topology v5e:16x16"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    config_flags.add_config(parser)
    parser.add_argument("--topology", required=True, help="the slice, such as v5e:16x16, v5p:4x4x4 or v6e:16x16")
    parser.add_argument("--slices", type=positive_int, default=1, metavar="N", help="that many such slices")
    parser.add_argument(
        "--utilisation", type=fraction, default=0.4, help="the share of peak FLOP/s to assume (default: 0.4)"
    )
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")


def _gib(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 2**30:.2f} GiB"


def _duration(days: float | None) -> str:
    if days is None:
        return "unknown"
    return f"{days:.1f} days" if days >= 1 else f"{24 * days:.1f} hours"


def run(args: argparse.Namespace) -> None:
    if not args.utilisation:
        args.parser.error("--utilisation must be above 0")
    prepare_to_compile_only()

    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.preflight.plan import plan
    from flexrel_jax.preflight.slices import tpu_slice

    config = ConfigFile(args.config).load(args.overrides)
    hardware = tpu_slice(config, args.topology, args.slices)
    print(f"Planning for {hardware.name}. With the TPU compiler, that takes some minutes.", file=sys.stderr)
    result = plan(config, hardware, args.utilisation)
    if args.json:
        print(json.dumps(dataclasses.asdict(result), indent=2))
    else:
        _print_plan(result, config.total_steps)


def _print_plan(result: "Plan", steps: int) -> None:
    collectives = ", ".join(f"{count} {name}" for name, count in sorted(result.collectives.items()))
    mesh = " x ".join(f"{size} {axis}" for axis, size in result.mesh.items())
    epochs = [f"{name} unknown" if count is None else f"{name} {count:,.1f}" for name, count in result.epochs.items()]
    estimate = " (an estimate)" if result.memory_is_estimated else ""
    lines = {
        "Slice": f"{result.topology}: {result.devices} chips as {mesh}, batch {result.batch_size}",
        "Fits": f"{'yes' if result.fits else 'NO'}{estimate}",
        "Memory per chip": f"{_gib(result.memory_bytes_per_device)} of {_gib(result.memory_limit_bytes)}{estimate}",
        "Evaluation": f"{_gib(result.evaluation_bytes_per_device)} per chip{estimate}",
        "State per chip": f"{_gib(result.state_bytes_per_device)} (replicated: {_gib(result.state_bytes_replicated)})",
        "Collectives": collectives or "-",
        "FLOPs per step": f"{result.flops_per_step:.3g}",
        "Time": f"{_duration(result.days)} for {steps:,} steps, assuming {result.utilisation:.0%} utilisation",
        "Chip-hours": "unknown" if result.days is None else f"{24 * result.days * result.devices:,.0f}",
        "Epochs": ", ".join(epochs) or "-",
    }
    for label, value in lines.items():
        print(f"{label:17}{value}")
    for change in result.advice:
        print(f"{'Try':17}{change}")
    if result.memory_is_estimated:
        print("\nMemory is estimated from shapes. For the compiler's own figures, run: pip install '.[tpu]'")
