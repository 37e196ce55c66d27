"""A tiny model on drawn scenes of shapes. It downloads nothing, and trains in a few minutes on two cores."""

from collections.abc import Callable

from ml_collections import ConfigDict

from flexrel_jax import base_config, parse_options


def get_config(options: str = "") -> ConfigDict:
    parse_options(options)
    config = base_config()
    config.total_steps = 1500
    config.batch_size = 32
    config.log_steps = 100
    config.ckpt_steps = 500

    config.data.train = {"scenes": {"kind": "scenes", "split": "train"}}
    config.data.eval = {"kind": "scenes", "split": "val", "max_images": 300}
    config.data.max_regions = 10
    config.data.max_region_tokens = 12
    config.data.token_budget = 48
    config.data.style_weights.update(label=4.0, anonymous=4.0)

    config.model.image_size = 48
    config.model.encoder.update(variant="mu/8", width=64, depth=2, heads=2, mlp=256)
    config.model.decoder.update(width=64, depth=2, heads=2, mlp=256)
    config.model.vocab_size = 512
    config.compute.update(scan=False, remat="none")

    config.relational.text_model = "hashed_words_stand_in"  # in place of MiniLM, which is a download
    config.relational.text_tokens = 8

    config.optimizer.learning_rate = 3e-3
    config.optimizer.warmup_steps = 100
    config.optimizer.lr_multipliers = (("encoder/positions", 10.0),)  # relations are learned from positions
    config.eval.retrieval.baselines = ("random",)  # SigLIP too is a download
    config.eval.images_per_device = 32
    return config


def sweep(add: Callable[..., None]) -> None:
    for box_token in ("pooled", "linear"):
        for learning_rate in (1e-3, 3e-3):
            add(model={"box_token": box_token}, optimizer={"learning_rate": learning_rate})
