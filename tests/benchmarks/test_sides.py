import numpy as np
import pytest

from benchmarks import ours, peer, workloads
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import describe_weights

TINY = workloads.model_config(on_gpu=False, tiny=True)


def test_the_peer_is_the_same_size():
    config = workloads.model_config(on_gpu=False)
    our_size = sum(weight.value.size for weight in describe_weights(FlexRel(config, FLOAT32)).values())
    assert sum(weight.numel() for weight in peer.Peer(config).parameters()) == pytest.approx(our_size, rel=0.005)


@pytest.mark.parametrize("side", ["ours", "peer"])
def test_each_side_really_trains_and_writes_every_token(side):
    def build(case):
        arguments = (TINY, workloads.CASES[case], 2)
        return ours.build(*arguments) if side == "ours" else peer.build(*arguments, compiled=False)

    step = build("train_48")
    assert step() > step()
    written = np.asarray(build("decode")()).reshape(2 * 64, -1)[:, -workloads.DECODED_TOKENS :]
    assert written.shape[1] == workloads.DECODED_TOKENS and (side == "peer" or written.min() > 1)
