"""FlexCap's pre-training as published: literal attention, the linear box token, and nothing that FlexRel adds.

--config flexcap_pretrain:localized=DATASET[,data_dir=COCO]

localized  the output of `flexrel localize`, after `flexrel prepare`
data_dir   COCO, for evaluation alone
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, parse_options


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, localized="", data_dir="")
    config = load_config("flexrel_so400m")
    config.data.train = {"localized": {"kind": "tfds", "path": given.localized}}
    config.data.eval.path = given.data_dir
    config.data.shuffle_block = 256 if "://" in given.localized else 0

    config.model.update(attention="literal", box_token="linear", styles=False, predicts_length=False, countdown=False)
    config.relational.weight = 0.0

    config.eval.tasks = ("region_classification_sampled", "length_compliance") if given.data_dir else ()
    config.eval.update(image_caption_length=10, region_caption_length=4, dense_captioning={"lengths": (4,)})
    return config
