"""FlexCap's pre-training: literal attention, the linear box token, and nothing that FlexRel adds.

--config flexcap_pretrain:localized=DATASET[,data_dir=COCO][,prepared]

localized  the output of `flexrel localize`, after `flexrel prepare`
data_dir   COCO, for evaluation alone
prepared   says that data_dir is the output of `flexrel prepare` too
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, parse_options
from flexrel_jax.config.prepared_data import use_prepared


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, localized="", data_dir="", prepared=False)
    config = load_config("flexrel_so400m:localized=DATASET")  # for the paper's schedule; the data is named below
    config.data.train = {"localized": {"kind": "tfds", "path": given.localized}}
    config.data.eval.path = given.data_dir
    config.data.shuffle_block = 256 if "://" in given.localized else 0
    use_prepared(config, given.prepared)

    config.model.update(attention="literal", box_token="linear", styles=False, predicts_length=False, countdown=False)
    config.relational.weight = 0.0

    config.eval.tasks = ("region_classification_sampled", "length_compliance") if given.data_dir else ()
    config.eval.update(image_caption_length=10, region_caption_length=4, dense_captioning={"lengths": (4,)})
    return config
