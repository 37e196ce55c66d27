import dataclasses
import json

import numpy as np
import pytest
import torch

from benchmarks import gpu, ours, packed_peer, peer, workloads
from flexrel_jax.models.config import FLOAT32, TowerSize
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import describe_weights

TINY = workloads.model_config(on_gpu=False, tiny=True)


@pytest.mark.parametrize("rival", [peer.Peer, packed_peer.PackedPeer])
def test_each_peer_is_the_same_size(rival):
    config = workloads.model_config(on_gpu=False)
    our_size = sum(weight.value.size for weight in describe_weights(FlexRel(config, FLOAT32)).values())
    assert sum(weight.numel() for weight in rival(config).parameters()) == pytest.approx(our_size, rel=0.006)


@pytest.mark.parametrize("side", [ours, peer, packed_peer])
def test_each_side_really_trains_and_writes_every_token(side):
    def build(case):
        arguments = (TINY, workloads.CASES[case], 2)
        return ours.build(*arguments) if side is ours else side.build(*arguments, compiled=False)

    step = build("train_48")
    assert step() > step()
    written = np.asarray(build("decode")()).reshape(2 * 64, -1)[:, -workloads.DECODED_TOKENS :]
    assert written.shape[1] == workloads.DECODED_TOKENS and (side is not ours or written.min() > 1)


def test_the_packed_peers_cache_writes_what_its_packed_pass_predicts():
    pixels, boxes, tokens = peer.random_batch(TINY, workloads.CASES["train_8"], images=2)
    model = packed_peer.PackedPeer(dataclasses.replace(TINY, decoder=TowerSize(32, 2, 2, 64)))
    with torch.no_grad():
        written = model.decode(pixels, boxes, tokens[:, :1])
        states = model.text_states(pixels, boxes, torch.cat([tokens[:, :1], written[:, :-1]], dim=1))
    assert torch.equal(model.head(states[:, 1:]).argmax(-1), written)


def test_the_gpu_command_reports_what_ran_out_of_time(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["gpu", "--tiny", "--minutes=0", "--case=decode"])
    with pytest.raises(SystemExit, match="True"):
        gpu.main()
    report = json.loads(capsys.readouterr().out)
    assert "ran out of time" in report["check"]["error"]
    assert len(report["benchmark"]["unfinished"]) == 5
