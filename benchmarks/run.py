"""Times FlexRel against two PyTorch peers: at full size on a GPU, and at a quarter of the widths on a CPU."""

import argparse
import importlib.util
import json
import sys
import time
from collections.abc import Sequence
from typing import Any

from benchmarks import workloads
from benchmarks.processes import Failed, run_module
from flexrel_jax.training.flops import training_flops

Timing = dict[str, Any]  # what `benchmarks.side` prints

_SPEEDUP_KEYS = {"peer": "speedup", "packed_peer": "speedup_over_packed_peer", "literal": "speedup_over_literal"}


class _Timer:
    """Times sides one by one. With a deadline, each tries one batch size, and a failure does not end the run."""

    def __init__(self, tiny: bool, deadline: float | None) -> None:
        self._tiny = tiny
        self._deadline = deadline
        self.unfinished: list[str] = []

    def time(self, side: str, case: str) -> Timing | None:
        print(f"Timing {side} {case}", file=sys.stderr, flush=True)
        arguments = [side, case, *(["--tiny"] if self._tiny else [])]
        if self._deadline is None:
            return run_module("benchmarks.side", *arguments).result
        try:
            seconds_left = self._deadline - time.monotonic()
            return run_module("benchmarks.side", *arguments, "--one-size", timeout=seconds_left).result
        except Failed as failure:
            self.unfinished.append(str(failure))
            return None


def _utilisation(case: str, regions_per_second: float, ceiling: Timing, tiny: bool) -> float:
    """Gives our training FLOP/s as a share of what a large matrix product reaches on the same device."""
    config = workloads.model_config(on_gpu=ceiling["device"] != "cpu", tiny=tiny)
    regions = workloads.CASES[case].regions
    flops_per_image = training_flops(config, "trained", 1, regions, regions * workloads.REGION_TOKENS)
    return flops_per_image * regions_per_second / regions / ceiling["median"]


def run(
    cases: Sequence[str], tiny: bool, rivals: Sequence[str] = tuple(_SPEEDUP_KEYS), deadline: float | None = None
) -> dict[str, Any]:
    """Times FlexRel and its rivals on each case, and compares them. `deadline` is on the clock of `time.monotonic`."""
    timer = _Timer(tiny, deadline)
    ceiling = timer.time("flexrel", workloads.MATRIX_PRODUCT)
    results: dict[str, dict[str, Timing]] = {}
    for case in cases:
        results[case] = {side: timing for side in ("flexrel", *rivals) if (timing := timer.time(side, case))}
    peer_ceiling = timer.time("peer", workloads.MATRIX_PRODUCT)
    devices = {timing["device"] for sides in results.values() for timing in sides.values()}
    if "cpu" in devices and len(devices) > 1:
        sys.exit(f"error: the sides ran on different devices ({devices}). Install CUDA builds of both JAX and PyTorch.")

    ours = {case: sides["flexrel"]["median"] for case, sides in results.items() if "flexrel" in sides}
    utilisation = {}
    for case, speed in ours.items():
        if ceiling and workloads.CASES[case].trains:
            utilisation[case] = _utilisation(case, speed, ceiling, tiny)

    def speedups_over(rival: str) -> dict[str, float]:
        return {case: speed / results[case][rival]["median"] for case, speed in ours.items() if rival in results[case]}

    return {
        "device": ceiling and ceiling["device"],
        "processor": workloads.processor_name(),
        **{_SPEEDUP_KEYS[rival]: speedups_over(rival) for rival in rivals},
        "utilisation": utilisation,
        "ceiling_flops": ceiling,
        "peer_ceiling_flops": peer_ceiling,
        "regions_per_second": results,
        "unfinished": timer.unfinished,
    }


def _print(report: dict[str, Any]) -> None:
    ours = report["ceiling_flops"]["median"] / 1e12
    theirs = report["peer_ceiling_flops"]["median"] / 1e12
    print(f"{report['device']}, on a host with an {report['processor']}")
    print(f"A large matrix product reaches {ours:.3g} TFLOP/s in JAX, and {theirs:.3g} in PyTorch")
    for case, sides in report["regions_per_second"].items():
        used = f", at {report['utilisation'][case]:.0%} of JAX's ceiling" if case in report["utilisation"] else ""
        over_packed = report["speedup_over_packed_peer"][case]
        print(
            f"\n{case}: {report['speedup'][case]:.2f} times the peer and {over_packed:.2f} times the packed one{used}"
        )
        for side, timing in sides.items():
            speed = "{median:9,.1f} regions/s ({lowest:,.1f} to {highest:,.1f}), batch {images}".format(**timing)
            peak_gib = timing["peak_bytes"] / 2**30
            print(f"  {side:12}{speed}, compiled in {timing['compile_seconds']:.0f} s, {peak_gib:.1f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.run", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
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
