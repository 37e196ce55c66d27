"""Everything that there is to learn from one GPU, in ten minutes: `flexrel check`, and then the benchmark.

It needs no dataset, no download and no TensorFlow. What does not finish in time is named, and the rest is reported.
"""

import argparse
import json
import sys
import time
from typing import Any

from benchmarks import run, workloads
from benchmarks.processes import Failed, run_module

_RIVALS = ("peer", "packed_peer")
_CHECK = ["--config=flexrel_so400m", "--config.batch_size=16"]
_TINY_CHECK = ["--config=quickstart", "--config.batch_size=4", "--config.model.image_size=16"]
_SHARE_FOR_THE_CHECK = 0.35


def _check(tiny: bool, seconds: float) -> dict[str, Any]:
    print("Running flexrel check", file=sys.stderr, flush=True)
    try:
        finished = run_module("flexrel_jax", "check", *(_TINY_CHECK if tiny else _CHECK), "--json", timeout=seconds)
    except Failed as failure:  # a check that finds a fault still prints its report
        return json.loads(failure.output) if failure.output.strip() else {"passed": False, "error": str(failure)}
    return json.loads(finished.output)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5, help="the time that it may take (default: %(default)s)")
    parser.add_argument("--case", action="append", choices=workloads.CASES, help="only this one; repeatable")
    parser.add_argument("--tiny", action="store_true", help="toy models, to check that everything runs")
    args = parser.parse_args()
    seconds = 60 * args.minutes
    deadline = time.monotonic() + seconds

    check = _check(args.tiny, _SHARE_FOR_THE_CHECK * seconds)
    benchmark = run.run(args.case or list(workloads.CASES), args.tiny, _RIVALS, deadline)
    print(json.dumps({"check": check, "benchmark": benchmark}, indent=2))
    sys.exit(not check["passed"] or bool(benchmark["unfinished"]))


if __name__ == "__main__":
    main()
