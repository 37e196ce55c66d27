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


def _in_own_process(side: str, case: str, tiny: bool) -> dict[str, Any]:
    print(f"Timing {side} {case}", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "benchmarks.side", side, case, *(["--tiny"] if tiny else [])]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=pathlib.Path(__file__).parents[1])
    if done.returncode:
        sys.exit(f"error: {side} failed on {case}, with exit status {done.returncode}.")
    return json.loads(done.stdout.splitlines()[-1])


def run(cases: list[str], tiny: bool) -> dict[str, Any]:
    ceiling, peer_ceiling = (_in_own_process(side, workloads.MATRIX_PRODUCT, tiny) for side in ("flexrel", "peer"))
    results = {case: {side: _in_own_process(side, case, tiny) for side in workloads.SIDES} for case in cases}
    devices = {own["device"] for sides in results.values() for own in sides.values()}
    if "cpu" in devices and len(devices) > 1:
        sys.exit(f"error: the sides ran on different devices ({devices}). Install CUDA builds of both JAX and PyTorch.")
    config, utilisation = workloads.model_config(ceiling["device"] != "cpu", tiny), {}
    for case in (case for case in cases if workloads.CASES[case].trains):
        regions = workloads.CASES[case].regions
        an_image = training_flops(config, "trained", 1, regions, regions * workloads.REGION_TOKENS)
        utilisation[case] = an_image * results[case]["flexrel"]["median"] / regions / ceiling["median"]

    def ratios(rival: str) -> dict[str, float]:
        return {case: sides["flexrel"]["median"] / sides[rival]["median"] for case, sides in results.items()}

    return {
        "device": ceiling["device"],
        "speedup": ratios("peer"),
        "speedup_over_literal": ratios("literal"),
        "utilisation": utilisation,
        "ceiling_flops": ceiling,
        "peer_ceiling_flops": peer_ceiling,
        "regions_per_second": results,
    }


def _print(report: dict[str, Any]) -> None:
    ours, theirs = (report[key]["median"] / 1e12 for key in ("ceiling_flops", "peer_ceiling_flops"))
    print(f"{report['device']}: a large matrix product reaches {ours:.3g} TFLOP/s in JAX, and {theirs:.3g} in PyTorch")
    for case, sides in report["regions_per_second"].items():
        used = f", at {report['utilisation'][case]:.0%} of JAX's ceiling" if case in report["utilisation"] else ""
        print(f"\n{case}: {report['speedup'][case]:.2f} times the peer{used}")
        for side, own in sides.items():
            speed = "{median:9,.1f} regions/s ({lowest:,.1f} to {highest:,.1f}), batch {images}".format(**own)
            print(f"  {side:8}{speed}, compiled in {own['compile_seconds']:.0f} s, {own['peak_bytes'] / 2**30:.1f} GiB")


if __name__ == "__main__":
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
