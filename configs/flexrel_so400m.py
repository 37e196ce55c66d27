"""The full model, on a mixture of Visual Genome and COCO.

--config flexrel_so400m:data_dir=COCO[,vg_dir=VISUAL_GENOME][,localized=DATASET][,prepared]

Source     Weight  What it gives
vg              2  region descriptions, attributes, and relationships as anonymous captions; DenseCap's training split
coco            1  class labels and whole-image captions, with regions and anonymous captions if the folder has them
localized       3  the output of `flexrel localize`, after `flexrel prepare`

Each of the first two leaves out the other's test images. With `prepared`, both folders are the output of `flexrel
prepare`. Evaluation is on COCO.

With `localized` the schedule is FlexCap's 400,000 steps, which are meant for millions of images. Without it, the run
takes 4,000 steps with random crops, about 140 passes over Visual Genome, and evaluates every 1,000.
"""

from ml_collections import ConfigDict

from flexrel_jax import base_config, parse_options
from flexrel_jax.config.prepared_data import use_prepared
from flexrel_jax.config.recipes import wanted_recipe

SIGLIP = "google/siglip-so400m-patch14-224"


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, data_dir="", vg_dir="", localized="", prepared=False)
    config = base_config()
    config.recipe = wanted_recipe()
    config.batch_size = 4096
    config.log_steps = 100
    config.ckpt_steps = 1000
    if given.localized or config.recipe == 1:
        config.update(total_steps=400_000, keep_every_steps=50_000)
        config.optimizer.warmup_steps = 10_000
    else:
        config.update(total_steps=4000, keep_every_steps=1000, eval_steps=1000)
        config.optimizer.warmup_steps = 400
        config.data.smallest_crop = 0.6

    config.data.train = {"coco": {"kind": "coco", "path": given.data_dir, "exclude_test_of": given.vg_dir}}
    if given.vg_dir:
        vg = {"kind": "vg", "path": given.vg_dir, "annotations": ("regions", "attributes", "anonymous")}
        config.data.train.vg = {**vg, "exclude_test_of": given.data_dir, "weight": 2.0}
    config.data.eval = {"kind": "coco", "path": given.data_dir, "split": "val"}
    if given.localized:
        config.data.train.localized = {"kind": "tfds", "path": given.localized, "weight": 3.0}
    config.data.shuffle_block = 256 if "://" in options else 0
    use_prepared(config, given.prepared)
    config.data.max_regions = 8
    config.data.max_region_tokens = 32
    config.data.token_budget = 128

    config.encoder_weights = SIGLIP
    config.tokenizer = SIGLIP
    config.model.image_size = 224
    config.model.encoder.variant = "So400m/14"
    config.model.decoder.update(width=768, depth=12, heads=12, mlp=3072)
    config.relational.text_tokens = 32

    config.optimizer.learning_rate = 1.6e-4
    config.optimizer.weight_decay = 0.05
    config.eval.tasks += ("image_captioning", "region_classification_sampled")
    return config
