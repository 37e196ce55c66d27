"""A small decoder on frozen SigLIP-B/16, for regions files: your own boxes, or the output of `flexrel localize`.

--config regions:train=FILE_OR_FOLDER[,eval=FILE_OR_FOLDER][,init_from=MODEL]

init_from  fine-tunes that model, with its architecture and tokenizer, at a lower learning rate;
           on a pretrained backbone, only LoRA and FlexRel's own weights are trained
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, model_settings, parse_options


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, train="", eval="", init_from="")
    config = _fine_tuning(given.init_from) if given.init_from else load_config("coco_small")
    config.data.train = {"regions": {"kind": "regions", "path": given.train}}
    config.data.eval = {"kind": "regions", "path": given.eval}
    config.data.update(max_region_tokens=96, style_weights={"label": 1.0, "anonymous": 1.0})
    config.relational.text_tokens = 96
    config.eval.dense_captioning.lengths = ()
    if not given.eval:
        config.eval.tasks = ()
    return config


def _fine_tuning(model: str) -> ConfigDict:
    settings = model_settings(model)
    if settings["backbone"]["name"]:
        config = load_config(f"flexrel_256m:init_from={model}")
        config.total_steps = 150
    else:
        config = load_config("coco_small")
        config.update(init_from=model, model=settings, total_steps=300)
    config.optimizer.update(learning_rate=3e-4, warmup_steps=20)
    return config
