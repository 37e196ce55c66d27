"""LoRA on SmolVLM-256M, sized for two CPU cores.

--config flexrel_256m:data_dir=DIR[,stage=N][,objects=FILE][,init_from=MODEL][,on=SET]

data_dir   holds the folders flickr, coco, coco_yolo, objects and refcocog, which docs/backbone.md describes
stage      1 (the default); 2 trains on further photographs, and 3 on the length alone. Give init_from the stage before
objects    in place of objects/train.jsonl, the captions that `python -m flexrel_jax.curation.grow_labels` makes of it
init_from  another SmolVLM, or a FlexRel model that was built on one
on         what to evaluate on: coco (the default), objects, refcocog or flickr
"""

import pathlib
from typing import Any

from ml_collections import ConfigDict

from flexrel_jax import InputError, base_config, model_settings, parse_options
from flexrel_jax.input_pipeline.vocabulary import SPECIAL_TOKEN_COUNT, SpecialTokens

BACKBONE = "HuggingFaceTB/SmolVLM-256M-Instruct"
MOSAICS = "flexrel_jax.input_pipeline.sources.mosaics:read_mosaics"
ENDING_LOSS = "flexrel_jax.training.losses:ending_margin_loss"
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
    given = parse_options(options, data_dir=".", stage=1, objects="", init_from=BACKBONE, on="coco")
    if given.on not in EVALUATIONS:
        raise InputError(f"on={given.on}: choose from {', '.join(EVALUATIONS)}.")
    if given.stage not in (1, 2, 3):
        raise InputError(f"stage={given.stage}: choose 1, 2 or 3.")
    config = base_config()
    config.batch_size = 4
    config.log_steps = 10
    config.ckpt_steps = 100

    def photographs(kind: str, path: str, count: int, weight: float) -> dict[str, object]:
        return {"kind": kind, "path": path, "max_images": count, "weight": weight}

    def mosaics(kind: str, path: str, count: int, weight: float, **more: object) -> dict[str, object]:
        options = {"of": kind, "labels_as_captions": kind == "yolo", **more}
        return photographs(MOSAICS, path, count, weight) | {"options": options}

    flickr = f"{given.data_dir}/flickr"
    coco = f"{given.data_dir}/coco"
    coco_yolo = f"{given.data_dir}/coco_yolo"
    objects = given.objects or f"{given.data_dir}/objects/train.jsonl"
    object_texts = {} if given.objects else {"more_texts": OBJECT_CAPTIONS}

    if given.stage == 1:
        config.data.train = {
            "flickr": photographs("flickr", flickr, 100, weight=0.6),
            "flickr_mosaics": mosaics("flickr", flickr, 450, weight=3.7),
            "coco": photographs("coco_phrases", coco, 450, weight=2.7),
            "coco_yolo": mosaics("yolo", coco_yolo, 220, weight=1.4),
            "objects": mosaics("regions", objects, 140, weight=1.6, **object_texts),
        }
    else:
        config.data.train = {
            "flickr_mosaics": mosaics("flickr", flickr, 180, weight=3.6, leave_out=450),
            "coco": photographs("coco_phrases", coco, 60, weight=0.9),
            "coco_mosaics": mosaics("coco_phrases", coco, 130, weight=2.7),
            "coco_yolo": mosaics("yolo", coco_yolo, 60, weight=1.0, leave_out=220),
            "objects": mosaics("regions", objects, 140, weight=1.8, **object_texts),
        }
    config.data.update(max_regions=17, max_region_tokens=32, token_budget=128)
    config.data.style_weights.update(label=1.5, anonymous=0.3)
    config.relational.update(queries=6, text_tokens=32, weight=0.4)

    config.update(init_from=given.init_from, model=model_settings(given.init_from))
    config.model.lora_rank = config.model.lora_rank or 8
    config.compute.remat = "matmuls"

    config.optimizer.frozen = ("(encoder|projection|tokens|norm|caption_head)/.*", "decoder/.*/(kernel|scale)")
    config.optimizer.lr_multipliers = (("decoder/.*", 1.0), (".*/embedding", 10.0), (".*", 2.0))
    config.optimizer.warmup_steps = 20
    if given.stage == 1:
        config.total_steps = 680
        config.optimizer.learning_rate = 8e-4
        config.optimizer.frozen += ("head_countdown/.*",)
    elif given.stage == 2:
        config.total_steps = 300
        config.optimizer.learning_rate = 5e-4
        config.optimizer.lr_multipliers = (("head_countdown/.*", 30.0), *config.optimizer.lr_multipliers)
    else:
        config.total_steps = 120
        config.optimizer.update(
            learning_rate=0.015, warmup_steps=5, frozen=("(?!head_countdown/).*",), lr_multipliers=()
        )
        config.relational.weight = 0.0
        config.data.style_weights.anonymous = 0.1
        end = SpecialTokens.starting_at(config.model.vocab_size - SPECIAL_TOKEN_COUNT).end
        config.extra_losses = {"ending": {"path": ENDING_LOSS, "options": {"end": end, "margin": 6.0}}}

    source, tasks = EVALUATIONS[given.on]
    config.data.eval = source | {"path": f"{given.data_dir}/{source['path']}"}
    config.eval.update(tasks=tasks, longest_length=12, images_per_device=1)
    return config
