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


def time_side(side: str, case_name: str, tiny: bool, sizes: Sequence[int] = ()) -> dict[str, Any]:
    module = importlib.import_module("benchmarks.peer" if side == "peer" else "benchmarks.ours")
    name = module.device()[0]
    on_gpu = name != "cpu"
    if case_name == workloads.MATRIX_PRODUCT:
        size = 8192 if on_gpu else 2048
        return {"device": name, **workloads.measure(module.matrix_product(size), 2 * size**3, tiny)}

    case, config = workloads.CASES[case_name], workloads.model_config(on_gpu, tiny)
    tried: list[dict[str, Any]] = []
    config = dataclasses.replace(config, attention="literal") if side == "literal" else config
    options = {"compiled": not tiny} if side == "peer" else {}
    for images in sizes or workloads.batch_sizes(side, case_name, on_gpu)[: 1 if tiny else None]:
        gc.collect()
        try:
            result = workloads.measure(module.build(config, case, images, **options), images * case.regions, tiny)
        except module.OutOfMemory:
            if not tried:
                raise
            break
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        tried.append({"device": name, "images": images, "peak_bytes": module.device()[1] or resident, **result})
    return max(tried, key=lambda result: result["median"]) | {"tried": {r["images"]: r["median"] for r in tried}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.side", description=__doc__)
    parser.add_argument("side", choices=workloads.SIDES)
    parser.add_argument("case", choices=[*workloads.CASES, workloads.MATRIX_PRODUCT])
    parser.add_argument("--images", type=int, nargs="+", default=(), help="batch sizes to try, smallest first")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    prepare_environment()  # both sides get the same allocator settings
    print(json.dumps(time_side(args.side, args.case, args.tiny, args.images)))
