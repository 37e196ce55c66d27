"""Times FlexRel against a PyTorch peer: at full size on a GPU, and at a quarter of the widths on a CPU."""

import argparse
import importlib.util
import json
import pathlib
import subprocess
import sys
from typing import Any

from benchmarks import workloads
from flexrel_jax.training.flops import training_flops

Timing = dict[str, Any]  # what `benchmarks.side` prints


def _in_new_process(side: str, case: str, tiny: bool) -> Timing:
    """Times one side apart from the others, since JAX and PyTorch each keep the GPU memory that they have used."""
    print(f"Timing {side} {case}", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "benchmarks.side", side, case]
    if tiny:
        command.append("--tiny")
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=pathlib.Path(__file__).parents[1])
    if done.returncode:
        sys.exit(f"error: {side} failed on {case}, with exit status {done.returncode}.")
    return json.loads(done.stdout.splitlines()[-1])


def _utilisation(case: str, regions_per_second: float, ceiling: Timing, tiny: bool) -> float:
    """Gives our training FLOP/s as a share of what a large matrix product reaches on the same device."""
    config = workloads.model_config(on_gpu=ceiling["device"] != "cpu", tiny=tiny)
    regions = workloads.CASES[case].regions
    flops_per_image = training_flops(config, "trained", 1, regions, regions * workloads.REGION_TOKENS)
    return flops_per_image * regions_per_second / regions / ceiling["median"]


def run(cases: list[str], tiny: bool) -> dict[str, Any]:
    """Times every side on each case, and compares them."""
    ceiling = _in_new_process("flexrel", workloads.MATRIX_PRODUCT, tiny)
    peer_ceiling = _in_new_process("peer", workloads.MATRIX_PRODUCT, tiny)
    results = {}
    devices = set()
    for case in cases:
        results[case] = {side: _in_new_process(side, case, tiny) for side in workloads.SIDES}
        devices |= {timing["device"] for timing in results[case].values()}
    if "cpu" in devices and len(devices) > 1:
        sys.exit(f"error: the sides ran on different devices ({devices}). Install CUDA builds of both JAX and PyTorch.")

    utilisation = {}
    for case in cases:
        if workloads.CASES[case].trains:
            utilisation[case] = _utilisation(case, results[case]["flexrel"]["median"], ceiling, tiny)

    def speedups_over(rival: str) -> dict[str, float]:
        return {case: sides["flexrel"]["median"] / sides[rival]["median"] for case, sides in results.items()}

    return {
        "device": ceiling["device"],
        "speedup": speedups_over("peer"),
        "speedup_over_literal": speedups_over("literal"),
        "utilisation": utilisation,
        "ceiling_flops": ceiling,
        "peer_ceiling_flops": peer_ceiling,
        "regions_per_second": results,
    }


def _print(report: dict[str, Any]) -> None:
    ours = report["ceiling_flops"]["median"] / 1e12
    theirs = report["peer_ceiling_flops"]["median"] / 1e12
    print(f"{report['device']}: a large matrix product reaches {ours:.3g} TFLOP/s in JAX, and {theirs:.3g} in PyTorch")
    for case, sides in report["regions_per_second"].items():
        used = f", at {report['utilisation'][case]:.0%} of JAX's ceiling" if case in report["utilisation"] else ""
        print(f"\n{case}: {report['speedup'][case]:.2f} times the peer{used}")
        for side, timing in sides.items():
            speed = "{median:9,.1f} regions/s ({lowest:,.1f} to {highest:,.1f}), batch {images}".format(**timing)
            peak_gib = timing["peak_bytes"] / 2**30
            print(f"  {side:8}{speed}, compiled in {timing['compile_seconds']:.0f} s, {peak_gib:.1f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.run", description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--case", action="append", choices=workloads.CASES, help="only this one; repeatable")
    parser.add_argument("--tiny", action="store_true", help="a toy model, to check that everything runs")
    args = parser.parse_args()
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        sys.exit("error: the peer needs the bench extra: pip install '.[bench]'")
    report = run(args.case or list(workloads.CASES), args.tiny)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)


if __name__ == "__main__":
    main()
