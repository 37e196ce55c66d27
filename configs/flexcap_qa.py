"""Our version of FlexCap's fine-tune before question answering: 25k steps on detection and caption sets.

--config flexcap_qa:data_dir=COCO,vg_dir=VISUAL_GENOME,init_from=MODEL[,prepared]

The mixture is our choice: COCO's labels and whole-image captions, and Visual Genome's regions and objects. The
learning rate and the resolution are those of the Visual Genome fine-tune. VQAv2 and OK-VQA ask about COCO's val2014
images, so of COCO only train2014 is used. Visual Genome holds some val2014 images all the same.

With `prepared`, both folders are the output of `flexrel prepare`, which must have been given those choices.
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, parse_options
from flexrel_jax.config.prepared_data import use_prepared


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, data_dir="", vg_dir="", init_from="", prepared=False)
    config = load_config(f"flexcap_vg:vg_dir={given.vg_dir},init_from={given.init_from}")
    config.total_steps = 25_000
    config.data.train.vg.update(annotations=("regions", "objects"), exclude_test_of=given.data_dir)
    config.data.train.coco = {"kind": "coco", "path": given.data_dir, "split": "train2014"}
    config.data.train.coco.exclude_test_of = given.vg_dir
    use_prepared(config, given.prepared)
    return config
