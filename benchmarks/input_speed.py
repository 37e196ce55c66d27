"""Images a second from the training input pipeline at 224 px, on one core and on two. For Linux."""

import argparse
import contextlib
import functools
import json
import os
import pathlib
import statistics
import tempfile

from benchmarks.processes import run_module
from benchmarks.workloads import measure
from flexrel_jax.distributed.environment import prepare_environment
from flexrel_jax.input_pipeline.support.workers import usable_cores

_SETTINGS = {"tokenizer": "", "model.vocab_size": 8000, "relational.weight": 0}  # so that nothing is downloaded
_BATCH = 64
_BATCHES_PER_RUN = 16
_ROUNDS = 3  # of one core, then two: a shared machine's speed drifts


def images_per_second(coco: str) -> float:
    """Times the training batches of the COCO folder `coco`, on the cores that this process may use."""
    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.input_pipeline.batches import RowBuilder, training_batches
    from flexrel_jax.input_pipeline.formats.images import load_pixels
    from flexrel_jax.storage.workdir import Workdir
    from flexrel_jax.training.data import TrainingData
    from flexrel_jax.training.row_workers import RowRecipe, RowWorkers

    config = ConfigFile(f"flexrel_so400m:data_dir={coco}").load(_SETTINGS)
    data = TrainingData(config)
    with tempfile.TemporaryDirectory() as empty:
        tokenizer = data.tokenizer(Workdir(empty))
    load_image = functools.partial(load_pixels, size=224)
    workers = usable_cores()
    with contextlib.ExitStack() as stack:
        builder: RowBuilder = data.rows(tokenizer, None, load_image)
        if workers > 1:
            recipe = RowRecipe.of(config, data, tokenizer, load_image)
            builder = stack.enter_context(RowWorkers(recipe, workers, data.skips))
        batches = training_batches(builder, range(10**6), _BATCH, range(_BATCH), workers)
        return measure(lambda: [next(batches) for _ in range(_BATCHES_PER_RUN)], _BATCH * _BATCHES_PER_RUN)["median"]


def _in_new_process(coco: str, cores: int) -> float:
    return run_module("benchmarks.input_speed", pathlib.Path(coco).resolve(), f"--cores={cores}").result


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.input_speed", description=__doc__)
    parser.add_argument("coco", help="a COCO folder")
    parser.add_argument("--cores", type=int, help="just this many")
    args = parser.parse_args()
    if args.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
        prepare_environment()
        print(images_per_second(args.coco))
        return
    rounds = [(_in_new_process(args.coco, 1), _in_new_process(args.coco, 2)) for _ in range(_ROUNDS)]
    one_core = statistics.median(one for one, _ in rounds)
    two_cores = statistics.median(two for _, two in rounds)
    report = {"one_core": one_core, "two_cores": two_cores, "ratio": two_cores / one_core, "rounds": rounds}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
