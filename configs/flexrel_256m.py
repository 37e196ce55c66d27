"""LoRA on SmolVLM-256M, sized for two CPU cores.

--config flexrel_256m:data_dir=DIR[,objects=FILE][,init_from=MODEL][,on=SET]

data_dir   holds the folders flickr, coco, coco_yolo, objects and refcocog, which docs/backbone.md describes
objects    in place of objects/train.jsonl, the captions that `python -m flexrel_jax.curation.grow_labels` makes of it
init_from  another SmolVLM, or a FlexRel model that was built on one
on         what to evaluate on: coco (the default), objects, refcocog or flickr
"""

import pathlib
from typing import Any

from ml_collections import ConfigDict

from flexrel_jax import InputError, base_config, model_settings, parse_options

BACKBONE = "HuggingFaceTB/SmolVLM-256M-Instruct"
MOSAICS = "flexrel_jax.input_pipeline.sources.mosaics:read_mosaics"
OBJECT_CAPTIONS = str(pathlib.Path(__file__).with_name("flexrel_256m_captions.jsonl"))  # model-labelled
# Each set's source, with a path inside data_dir, and its tasks.
EVALUATIONS: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "coco": (
        {"kind": "coco", "path": "coco", "split": "val", "max_images": 100},
        ("region_classification", "length_compliance"),
    ),
    "objects": ({"kind": "regions", "path": "objects/val.jsonl"}, ("region_classification",)),
    "refcocog": ({"kind": "regions", "path": "refcocog/val.jsonl"}, ("region_captioning",)),
    "flickr": (
        {"kind": "flickr", "path": "flickr", "split": "test"},
        ("region_captioning", "colour_naming", "relational_analogy"),
    ),
}


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, data_dir=".", objects="", init_from=BACKBONE, on="coco")
    if given.on not in EVALUATIONS:
        raise InputError(f"on={given.on}: choose from {', '.join(EVALUATIONS)}.")
    config = base_config()
    config.total_steps = 680
    config.batch_size = 4
    config.log_steps = 10
    config.ckpt_steps = 170

    def photographs(kind: str, path: str, count: int, weight: float) -> dict[str, object]:
        return {"kind": kind, "path": path, "max_images": count, "weight": weight}

    def mosaics(kind: str, path: str, count: int, weight: float, **more: str) -> dict[str, object]:
        options = {"of": kind, "labels_as_captions": kind == "yolo", **more}
        return photographs(MOSAICS, path, count, weight) | {"options": options}

    objects = given.objects or f"{given.data_dir}/objects/train.jsonl"
    object_texts = {} if given.objects else {"more_texts": OBJECT_CAPTIONS}

    config.data.train = {
        "flickr": photographs("flickr", f"{given.data_dir}/flickr", 100, weight=0.6),
        "flickr_mosaics": mosaics("flickr", f"{given.data_dir}/flickr", 450, weight=3.7),
        "coco": photographs("coco_phrases", f"{given.data_dir}/coco", 450, weight=2.7),
        "coco_yolo": mosaics("yolo", f"{given.data_dir}/coco_yolo", 220, weight=1.4),
        "objects": mosaics("regions", objects, 140, weight=1.6, **object_texts),
    }
    config.data.update(max_regions=17, max_region_tokens=32, token_budget=128)
    config.data.style_weights.update(label=1.5, anonymous=0.3)
    config.relational.update(queries=6, text_tokens=32, weight=0.4)

    config.update(init_from=given.init_from, model=model_settings(given.init_from))
    config.model.lora_rank = config.model.lora_rank or 8
    config.compute.remat = "matmuls"

    config.optimizer.frozen = ("(encoder|projection|tokens|norm|caption_head)/.*", "decoder/.*/(kernel|scale)")
    config.optimizer.update(learning_rate=8e-4, warmup_steps=20)
    config.optimizer.lr_multipliers = (("decoder/.*", 1.0), (".*/embedding", 10.0), (".*", 2.0))

    source, tasks = EVALUATIONS[given.on]
    config.data.eval = source | {"path": f"{given.data_dir}/{source['path']}"}
    config.eval.update(tasks=tasks, longest_length=12, images_per_device=1)
    return config
