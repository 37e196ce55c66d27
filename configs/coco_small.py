"""A small decoder on frozen SigLIP-B/16, for a COCO folder. It trains on two cores in about an hour.

--config coco_small:data_dir=/path/to/coco[,max_images=3000][,slow_tasks][,prepared]

slow_tasks  also evaluates, on 20 images, the paper's region classification and open-ended detection
prepared    says that data_dir is the output of `flexrel prepare`
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from flexrel_jax import base_config, parse_options
from flexrel_jax.config.prepared_data import use_prepared


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, data_dir="", max_images=3000, slow_tasks=False, prepared=False)
    config = base_config()
    config.total_steps = 1500
    config.batch_size = 16
    config.log_steps = 50
    config.ckpt_steps = 250

    coco = {"kind": "coco", "path": given.data_dir, "max_images": given.max_images}
    config.data.train = {"coco": {**coco, "split": "train"}}
    config.data.eval = {**coco, "split": "val"}
    use_prepared(config, given.prepared)
    config.data.max_regions = 48
    config.data.max_region_tokens = 32
    config.data.token_budget = 192
    config.data.style_weights.update(label=3.0, anonymous=0.5)

    config.encoder_weights = "google/siglip-base-patch16-224"
    config.model.encoder.variant = "B/16"
    config.model.decoder.update(width=256, depth=3, heads=4, mlp=1024)
    config.model.vocab_size = 2048
    config.compute.update(scan=False, remat="none")

    config.relational.text_tokens = 32
    config.relational.weight = 0.2

    config.optimizer.frozen = ("encoder/.*",)
    config.optimizer.learning_rate = 1.5e-3
    config.optimizer.warmup_steps = 100
    config.optimizer.weight_decay = 0.1

    config.eval.tasks += ("image_captioning", "region_captioning", "dense_captioning")
    config.eval.dense_captioning.lengths = (7,)  # chosen on validation images, where longer ones gained little
    config.eval.slow_task_images = 20
    if given.slow_tasks:
        config.eval.tasks += ("region_classification_sampled", "open_ended_detection")
    return config


def sweep(add: Callable[..., None]) -> None:
    """Ablations, each one change from the first run."""
    add()
    add(model={"box_token": "linear"})
    for weight in (0.0, 1.0):
        add(relational={"weight": weight})
    # Literal attention runs the decoder over the patches once a region, so both modes get the same few regions.
    for attention in ("shared", "literal"):
        add(model={"attention": attention}, data={"max_regions": 4})
