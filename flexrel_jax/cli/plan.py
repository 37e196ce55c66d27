"""Compile the train step for a TPU slice that is not here, and report its memory and time."""

import argparse
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from flexrel_jax.cli import config_flags
from flexrel_jax.cli.arguments import fraction, positive_int
from flexrel_jax.distributed.environment import prepare_to_compile_only

if TYPE_CHECKING:
    from flexrel_jax.training.plan import Plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    config_flags.add_config(parser)
    parser.add_argument("--topology", required=True, help="such as v5e:16x16, v5p:4x4x4 or v6e:16x16")
    parser.add_argument("--slices", type=positive_int, default=1, metavar="N", help="that many such slices")
    parser.add_argument("--utilisation", type=fraction, default=0.4, help="the share of peak FLOP/s to assume (0.4)")
    parser.add_argument("--json", action="store_true")


def _gib(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 2**30:.2f} GiB"


def run(args: argparse.Namespace) -> None:
    if not args.utilisation:
        args.parser.error("--utilisation must be above 0")
    prepare_to_compile_only()

    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.training.plan import plan, slice_devices

    config = ConfigFile(args.config).load(args.overrides)
    devices = slice_devices(args.topology, args.slices)
    name = args.topology if args.slices == 1 else f"{args.slices} x {args.topology}"
    print(f"Compiling for {name}; the full model takes a few minutes.", file=sys.stderr)
    result = plan(config, name, devices, args.utilisation)
    if args.json:
        print(json.dumps(dataclasses.asdict(result), indent=2))
    else:
        _print_plan(result, config.total_steps)


def _print_plan(result: "Plan", steps: int) -> None:
    collectives = ", ".join(f"{count} {name}" for name, count in sorted(result.collectives.items()))
    mesh = " x ".join(f"{size} {axis}" for axis, size in result.mesh.items())
    days = "unknown" if result.days is None else f"{result.days:.1f} days"
    lines = {
        "Slice": f"{result.topology}: {result.devices} chips as {mesh}, batch {result.batch_size}",
        "Fits": "yes" if result.fits else "NO",
        "Memory a chip": f"{_gib(result.memory_bytes_per_device)} of {_gib(result.memory_limit_bytes)}",
        "State a chip": f"{_gib(result.state_bytes_per_device)} (replicated: {_gib(result.state_bytes_replicated)})",
        "Collectives": collectives or "-",
        "FLOPs a step": f"{result.flops_per_step:.3g}",
        "Time": f"{days} for {steps:,} steps, assuming {result.utilisation:.0%} utilisation",
    }
    for label, value in lines.items():
        print(f"{label:15}{value}")
    for change in result.advice:
        print(f"{'Try':15}{change}")
