"""FlexCap's Visual Genome fine-tune at 448 px, evaluated by dense captioning on DenseCap's test split.

--config flexcap_vg:vg_dir=VISUAL_GENOME,init_from=MODEL[,prepared]

The architecture is that of MODEL, so this also fine-tunes a `flexrel_so400m` run. With `prepared`, vg_dir is the
output of `flexrel prepare`, with the splits train and test.
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, model_settings, parse_options
from flexrel_jax.config.prepared_data import use_prepared


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, vg_dir="", init_from="", prepared=False)
    config = load_config("flexcap_pretrain")
    if given.init_from:
        config.update(init_from=given.init_from, model=model_settings(given.init_from), tokenizer="")
    config.model.image_size = 448
    config.total_steps = 60_000
    config.microbatches = 4  # the paper gives no batch size for this stage; pre-training's is kept
    config.optimizer.update(learning_rate=1e-6, warmup_steps=1000)

    config.data.train = {"vg": {"kind": "vg", "path": given.vg_dir}}
    config.data.eval = {"kind": "vg", "path": given.vg_dir, "split": "test"}
    use_prepared(config, given.prepared)
    config.eval.tasks = ("dense_captioning", "region_captioning")
    return config
