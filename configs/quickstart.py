"""A tiny model on drawn scenes of shapes. It downloads nothing, and trains in a few minutes on two cores."""

from collections.abc import Callable

from ml_collections import ConfigDict

from flexrel_jax import base_config, parse_options
from flexrel_jax.config.recipes import wanted_recipe


def get_config(options: str = "") -> ConfigDict:
    parse_options(options)
    config = base_config()
    config.recipe = wanted_recipe()
    config.total_steps = 2000
    config.batch_size = 32
    config.log_steps = 100
    config.ckpt_steps = 500

    config.data.train = {"scenes": {"kind": "scenes", "split": "train"}}
    config.data.eval = {"kind": "scenes", "split": "val", "max_images": 300}
    config.data.max_regions = 10
    config.data.max_region_tokens = 12
    config.data.token_budget = 80

    config.model.image_size = 48
    config.model.encoder.update(variant="mu/8", width=64, depth=2, heads=2, mlp=256)
    config.model.decoder.update(width=64, depth=2, heads=2, mlp=256)
    config.model.vocab_size = 512
    config.compute.update(scan=False, remat="none")

    config.relational.text_model = "hashed_words_stand_in"  # in place of MiniLM, which is a download
    config.relational.text_tokens = 8
    config.relational.weight = 0.05  # any more, and its gradient drowns that of the words about a neighbour

    config.optimizer.learning_rate = 3e-3
    config.optimizer.warmup_steps = 100
    config.optimizer.update(b2=0.99, clip_norm=0.3)
    # Relations are learned from the patches' positions, and sizes from small differences between corners.
    config.optimizer.lr_multipliers = (("encoder/positions", 10.0), ("box_token/corners/kernel", 30.0))
    config.optimizer.decay_multipliers = (("box_token/corners/kernel", 0.0), (".*/kernel", 1.0))
    config.eval.tasks += ("caption_truth",)
    config.eval.retrieval.baselines = ("random",)  # SigLIP too is a download
    config.eval.images_per_device = 32
    if config.recipe == 1:
        _as_first_released(config)
    return config


def _as_first_released(config: ConfigDict) -> None:
    """Goes back to the settings of release 0.1.0, with which its runs resume."""
    config.total_steps = 1500
    config.data.token_budget = 48
    config.data.style_weights.update(label=4.0, anonymous=4.0)
    config.relational.weight = 1.0
    config.optimizer.update(b2=0.95, clip_norm=1.0, lr_multipliers=(("encoder/positions", 10.0),))
    config.optimizer.decay_multipliers = ((".*/kernel", 1.0),)
    config.eval.tasks = config.eval.tasks[:-1]


def sweep(add: Callable[..., None]) -> None:
    for box_token in ("pooled", "linear"):
        for learning_rate in (1e-3, 3e-3):
            add(model={"box_token": box_token}, optimizer={"learning_rate": learning_rate})
