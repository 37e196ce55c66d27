"""A small decoder on frozen SigLIP-B/16, or a fine-tune, for your own boxes in any layout that docs/data.md lists.

--config regions:train=FILE_OR_FOLDER[,eval=FILE_OR_FOLDER][,init_from=MODEL]

init_from  fine-tunes that model, with its architecture and tokenizer, at a lower learning rate;
           on a pretrained backbone, only LoRA and FlexRel's own weights are trained
holdout    evaluates on this share of train's images, such as 0.1, and trains on the rest
kind, images, box_format, box_unit, check_boxes, text_column
           are those fields of both sources
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, model_settings, parse_options


def get_config(options: str = "") -> ConfigDict:
    how_to_read = {"kind": "", "images": "", "box_format": "", "box_unit": "", "check_boxes": True, "text_column": ""}
    given = parse_options(options, train="", eval="", init_from="", holdout=0.0, **how_to_read)
    config = _fine_tuning(given.init_from) if given.init_from else load_config("coco_small")

    def source(path: str, split: str) -> dict[str, object]:
        fields = {name: getattr(given, name) for name in how_to_read}
        if not path:
            fields["kind"] = "regions"  # the path may yet come from a --config flag
        return fields | {"path": path, "split": split, "holdout": 0.0 if given.eval else given.holdout}

    config.data.train = {"regions": source(given.train, "train")}
    config.data.eval = source(given.eval or (given.train if given.holdout else ""), "val")
    config.data.update(max_region_tokens=96, style_weights={"label": 1.0, "anonymous": 1.0})
    config.relational.text_tokens = 96
    config.eval.dense_captioning.lengths = ()
    if not (given.eval or given.holdout):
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
