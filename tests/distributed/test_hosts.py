import os
import signal
import subprocess
import sys

import pytest
from jax._src import hardware_utils

from flexrel_jax.distributed import environment, processes
from flexrel_jax.distributed.gpus import Seat, share_of_gpus
from flexrel_jax.input_pipeline.support.errors import InputError
from tests.support.commands import free_port, run_python

FOUR = ["0", "1", "2", "3"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("seats", "shares"),
    [
        ([("a", FOUR), ("b", FOUR)], [[0, 1, 2, 3], [0, 1, 2, 3]]),
        ([("a", FOUR), ("b", FOUR), ("a", FOUR), ("b", FOUR)], [[0, 1], [0, 1], [2, 3], [2, 3]]),
        ([("a", ["2"]), ("a", ["3"])], [[0], [0]]),
        ([("a", ["0"]), ("a", ["0"])], [[], []]),
    ],
)
def test_processes_of_a_host_share_out_its_gpus(seats, shares):
    seats = [Seat(*seat) for seat in seats]
    assert [list(share_of_gpus(seats, process)) for process in range(len(seats))] == shares


@pytest.mark.quick
def test_a_host_with_tpu_chips_joins_its_slice_or_says_why_it_cannot(monkeypatch):
    joins = []
    monkeypatch.setattr(hardware_utils, "num_available_tpu_chips_and_device_id", lambda: (4, None))
    monkeypatch.setattr(processes.jax.distributed, "initialize", lambda: joins.append(True))
    monkeypatch.setattr(environment, "_is_installed", lambda package: package == "libtpu")
    with processes.joined(None, None, None):
        assert joins

    monkeypatch.setattr(environment, "_is_installed", lambda package: False)
    monkeypatch.setattr(type(processes.jax.config), "values", {"jax_platforms": None})
    with pytest.raises(InputError, match="has TPU chips"), processes.joined(None, None, None):
        pass


SIGNALS = """
import itertools, signal, sys, time
from flexrel_jax.distributed import processes, stopping

with processes.joined(sys.argv[1], 1, 0):
    with stopping.TrainingStop() as stop:
        signal.raise_signal(signal.SIGTERM)
        for step in itertools.takewhile(lambda step: not stop.is_due(step), itertools.count()):
            time.sleep(0.05)
    print("training stopped", flush=True)
    signal.raise_signal(signal.SIGTERM)
    print("ignored")
"""


def test_in_a_job_sigterm_stops_training_at_a_step_and_anything_else_at_once():
    command = [sys.executable, "-c", SIGNALS, f"127.0.0.1:{free_port()}"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (finished.stdout, finished.returncode) == ("training stopped\n", -signal.SIGTERM)


MASKS = """
import jax, numpy as np
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.models.config import ComputeConfig
from tests.support.models import pixels, random_model

kernel = jax.nn.dot_product_attention

def like_cudnn(queries, keys, values, mask, implementation):
    if mask is not None:
        jax.debug.inspect_array_sharding(mask, callback=lambda sharding: print(sharding.shard_shape(mask.shape)[0]))
    return kernel(queries, keys, values, mask=mask)

jax.nn.dot_product_attention = like_cudnn
predictor = Predictor(random_model()[1], ComputeConfig("float32", "cudnn"))
from flexrel_jax.models import attention
attention._cudnn_supports = lambda queries, current, memory: queries.shape[1] == 1
predictor.embed(predictor.scene(pixels(4)), [np.array([[0, 0, 1, 1.0]])] * 4)
"""


def test_each_device_gives_the_fused_kernel_the_masks_of_its_own_rows():
    four_devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    assert set(run_python(MASKS, env=os.environ | four_devices).split()) == {"1"}
