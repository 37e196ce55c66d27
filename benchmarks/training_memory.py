"""The temporary memory of the full model's train step with 48 regions per image, by XLA's analysis for one device."""

import argparse
import json

import jax

from benchmarks.workloads import REGION_TOKENS
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.training.program import TrainProgram

_REGIONS = 48


def temporary_bytes(images: int, dtype: str) -> int:
    settings = {"batch_size": images, "compute.dtype": dtype}
    settings |= {"data.max_regions": _REGIONS, "data.token_budget": _REGIONS * REGION_TOKENS}
    config = ConfigFile("flexrel_so400m").load(settings)
    program = TrainProgram(config, meshes.replica_mesh(jax.devices()[:1]), relational=True)
    analysis = program.compile().memory_analysis()
    assert analysis is not None
    return analysis.temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training_memory", description=__doc__)
    parser.add_argument("--images", type=int, default=16, help="on the device; a v5e pod of 256 chips gives each 16")
    parser.add_argument("--dtype", default="bfloat16", choices=("bfloat16", "float32"))
    args = parser.parse_args()
    print(json.dumps({"images": args.images, "temporary_bytes": temporary_bytes(args.images, args.dtype)}))


if __name__ == "__main__":
    main()
