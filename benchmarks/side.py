"""Times one side on one case, in this process, and prints JSON. `benchmarks.run` starts it."""

import argparse
import dataclasses
import gc
import importlib
import json
import resource
from collections.abc import Sequence
from typing import Any

from benchmarks import workloads
from benchmarks.processes import resident_bytes
from flexrel_jax.distributed.environment import prepare_environment

_MODULES = {"flexrel": "benchmarks.ours", "literal": "benchmarks.ours"}
_MODULES |= {"peer": "benchmarks.peer", "packed_peer": "benchmarks.packed_peer"}


def time_side(
    side: str, case_name: str, tiny: bool, sizes: Sequence[int] = (), one_size: bool = False
) -> dict[str, Any]:
    """Times each batch size until one runs out of memory, and gives the fastest one's result."""
    module = importlib.import_module(_MODULES[side])
    library = importlib.import_module("benchmarks.peer" if side.endswith("peer") else "benchmarks.ours")
    device, _ = library.device()
    on_gpu = device != "cpu"
    if case_name == workloads.MATRIX_PRODUCT:
        size = 8192 if on_gpu else 2048
        return {"device": device, **workloads.measure(library.matrix_product(size), 2 * size**3, tiny)}

    case = workloads.CASES[case_name]
    config = workloads.model_config(on_gpu, tiny)
    if side == "literal":
        config = dataclasses.replace(config, attention="literal")
    options = {"compiled": not tiny} if side.endswith("peer") else {}
    if not sizes:
        allowed = workloads.batch_sizes(side, case_name, on_gpu)
        sizes = allowed[:1] if tiny else allowed
    if one_size:
        sizes = [sizes[len(sizes) // 2]]

    results: list[dict[str, Any]] = []
    for images in sizes:
        gc.collect()
        try:
            timing = workloads.measure(module.build(config, case, images, **options), images * case.regions, tiny)
        except library.OutOfMemory:
            if not results:
                raise
            break
        _, peak_on_device = library.device()
        peak_bytes = peak_on_device or resident_bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        results.append({"device": device, "images": images, "peak_bytes": peak_bytes, **timing})
    fastest = max(results, key=lambda result: result["median"])
    return fastest | {"tried": {result["images"]: result["median"] for result in results}}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.side", description=__doc__)
    parser.add_argument("side", choices=workloads.SIDES)
    parser.add_argument("case", choices=[*workloads.CASES, workloads.MATRIX_PRODUCT])
    parser.add_argument("--images", type=int, nargs="+", default=(), help="batch sizes to try, smallest first")
    parser.add_argument("--one-size", action="store_true", help="try only the middle one of them")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    prepare_environment()  # both sides get the same allocator settings
    print(json.dumps(time_side(args.side, args.case, args.tiny, args.images, args.one_size)))


if __name__ == "__main__":
    main()
