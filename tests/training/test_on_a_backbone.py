"""A user's boxes fine-tune a pretrained backbone, which is then exported, loaded, asked and fine-tuned again."""

import json
import shutil

import pytest

import flexrel_jax
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.storage.any_model import read_model, read_starting_model
from tests.support.commands import losses


def test_from_a_backbone_to_a_small_export(tiny_smolvlm, photos, flexrel, tmp_path):
    backbone = shutil.copytree(tiny_smolvlm, tmp_path / "backbone")
    lines = [{"image": str(photo), "regions": [{"box": [0, 0, 99, 99], "caption": photo.stem}]} for photo in photos]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, lines)))
    config = f"regions:train={tmp_path / 'mine.jsonl'},init_from={backbone}"
    short = ["--config.total_steps=40", "--config.log_steps=1", "--config.optimizer.learning_rate=0.02"]
    run = tmp_path / "run"
    flexrel("train", "--config", config, *short, "--workdir", run)
    assert losses(run)[-1] < losses(run)[0] - 1

    export = tmp_path / "export"
    flexrel("export", run, export, "--trained-only")
    stored = read_safetensors(export / "model.safetensors").keys()
    published = read_starting_model(str(backbone)).weights.keys()
    assert stored & published == {"special_tokens/embedding", "special_head/kernel"}
    assert "decoder/layers/mlp/up/lora_b" in stored
    assert read_model(str(export)).fingerprint == read_model(str(run)).fingerprint

    (caption,) = flexrel_jax.load(export).caption(photos[0], [0, 0, 99, 99], length=2, exact=True)
    assert len(caption.caption.split()) == 2
    asked = flexrel("ask", export, photos[0], "What?")
    assert "not the paper's method" in asked.err
    assert asked.out.strip()

    with (backbone / "tokenizer.json").open("a") as file:
        file.write(" ")
    assert "is not the file that" in flexrel("caption", export, photos[0], status=1).err


def test_relsims_config_tunes_a_backbone_with_lora(tiny_smolvlm):
    config = ConfigFile(f"relsim:train=a,test=b,images=c,init_from={tiny_smolvlm}").load({})
    assert config.model.lora_rank == 8
    assert config.model.image_size == 24
    assert config.optimizer.frozen


def test_a_backbone_alone_is_not_a_model(tiny_smolvlm):
    with pytest.raises(flexrel_jax.InputError, match="init_from"):
        flexrel_jax.load(tiny_smolvlm)
