"""Times one side on one case, in this process, and prints JSON. `benchmarks.run` starts it."""

import argparse
import dataclasses
import gc
import importlib
import json
import resource
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks import workloads
from flexrel_jax.distributed.environment import prepare_environment


def _peak_resident_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024  # Linux counts in KiB


def time_side(side: str, case_name: str, tiny: bool, sizes: Sequence[int] = ()) -> dict[str, Any]:
    """Times each batch size until one runs out of memory, and gives the fastest one's result."""
    module = importlib.import_module("benchmarks.peer" if side == "peer" else "benchmarks.ours")
    device, _ = module.device()
    on_gpu = device != "cpu"
    if case_name == workloads.MATRIX_PRODUCT:
        size = 8192 if on_gpu else 2048
        return {"device": device, **workloads.measure(module.matrix_product(size), 2 * size**3, tiny)}

    case = workloads.CASES[case_name]
    config = workloads.model_config(on_gpu, tiny)
    if side == "literal":
        config = dataclasses.replace(config, attention="literal")
    options = {"compiled": not tiny} if side == "peer" else {}
    if not sizes:
        allowed = workloads.batch_sizes(side, case_name, on_gpu)
        sizes = allowed[:1] if tiny else allowed

    results: list[dict[str, Any]] = []
    for images in sizes:
        gc.collect()
        try:
            timing = workloads.measure(module.build(config, case, images, **options), images * case.regions, tiny)
        except module.OutOfMemory:
            if not results:
                raise
            break
        _, peak_on_device = module.device()
        peak_bytes = peak_on_device or _peak_resident_bytes()
        results.append({"device": device, "images": images, "peak_bytes": peak_bytes, **timing})
    fastest = max(results, key=lambda result: result["median"])
    return fastest | {"tried": {result["images"]: result["median"] for result in results}}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.side", description=__doc__)
    parser.add_argument("side", choices=workloads.SIDES)
    parser.add_argument("case", choices=[*workloads.CASES, workloads.MATRIX_PRODUCT])
    parser.add_argument("--images", type=int, nargs="+", default=(), help="batch sizes to try, smallest first")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    prepare_environment()  # both sides get the same allocator settings
    print(json.dumps(time_side(args.side, args.case, args.tiny, args.images)))


if __name__ == "__main__":
    main()
