"""The full model, with FlexCap's pre-training schedule.

--config flexrel_so400m:data_dir=/path/to/coco[,prepared=gs://bucket/dataset][,faithful=true]

data_dir  a COCO folder: evaluated on, and trained on unless `prepared` is given
prepared  a dataset made by `flexrel prepare`
faithful  FlexCap as published: literal attention, the linear box token, and no relational loss
"""

from ml_collections import ConfigDict

from flexrel_jax import base_config, parse_options

SIGLIP = "google/siglip-so400m-patch14-224"


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, data_dir="", prepared="", faithful=False)
    config = base_config()
    config.total_steps = 400_000
    config.batch_size = 4096
    config.log_steps = 100
    config.ckpt_steps = 1000
    config.keep_every_steps = 50_000

    kind, path = ("tfds", given.prepared) if given.prepared else ("coco", given.data_dir)
    config.data.train = {"main": {"kind": kind, "path": path, "split": "train"}}
    config.data.eval = {"kind": "coco", "path": given.data_dir, "split": "val"}
    config.data.shuffle_block = 256 if "://" in path else 0
    config.data.max_regions = 8
    config.data.max_region_tokens = 32
    config.data.token_budget = 128

    config.encoder_weights = config.tokenizer = SIGLIP
    config.model.image_size = 224
    config.model.encoder.variant = "So400m/14"
    config.model.decoder.update(width=768, depth=12, heads=12, mlp=3072)
    if given.faithful:
        config.model.update(attention="literal", box_token="linear")
        config.relational.weight = 0.0

    config.optimizer.learning_rate = 1.6e-4
    config.optimizer.warmup_steps = 10_000
    config.optimizer.weight_decay = 0.05
    return config
