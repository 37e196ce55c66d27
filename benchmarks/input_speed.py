"""Images a second from the training input pipeline at 224 px, on one core and on two. For Linux."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.workloads import measure
from flexrel_jax.distributed.environment import prepare_environment

_BATCH, _BATCHES_A_RUN = 64, 8
_ROUNDS = 3  # of one core, then two: a shared machine's speed drifts


def images_per_second(coco: str) -> float:
    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.input_pipeline.batches import training_batches
    from flexrel_jax.input_pipeline.formats.images import load_pixels
    from flexrel_jax.storage.workdir import Workdir
    from flexrel_jax.training.data import TrainingData

    data = TrainingData(ConfigFile(f"flexrel_so400m:data_dir={coco}").load({"tokenizer": "", "model.vocab_size": 8000}))
    with tempfile.TemporaryDirectory() as empty:
        rows = data.rows(data.tokenizer(Workdir(empty)), None, functools.partial(load_pixels, size=224))
    batches = training_batches(rows, range(10**6), _BATCH, range(_BATCH))
    return measure(lambda: [next(batches) for _ in range(_BATCHES_A_RUN)], _BATCH * _BATCHES_A_RUN)["median"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.input_speed", description=__doc__)
    parser.add_argument("coco", help="a COCO folder")
    parser.add_argument("--cores", type=int, help="just this many")
    args = parser.parse_args()
    if args.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
        prepare_environment()
        print(images_per_second(args.coco))
    else:
        command = [sys.executable, "-m", "benchmarks.input_speed", args.coco, "--cores"]
        rounds = [[float(subprocess.check_output([*command, cores])) for cores in "12"] for _ in range(_ROUNDS)]
        one, two = map(statistics.median, zip(*rounds, strict=True))
        print(json.dumps({"one_core": one, "two_cores": two, "ratio": two / one, "rounds": rounds}, indent=2))
