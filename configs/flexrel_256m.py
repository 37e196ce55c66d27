"""The shipped model: LoRA on SmolVLM-256M, trained on two CPU cores.

--config flexrel_256m:data_dir=DIR[,init_from=MODEL]

data_dir   holds the folders flickr, coco, coco_yolo and objects, which docs/backbone.md describes
init_from  another SmolVLM, or a FlexRel model that was built on one
"""

from ml_collections import ConfigDict

from flexrel_jax import base_config, model_settings, parse_options

BACKBONE = "HuggingFaceTB/SmolVLM-256M-Instruct"
MOSAICS = "flexrel_jax.input_pipeline.sources.mosaics:read_mosaics"


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, data_dir=".", init_from=BACKBONE)
    config = base_config()
    config.total_steps = 550
    config.batch_size = 2
    config.log_steps = 10
    config.ckpt_steps = 110

    def photographs(kind: str, path: str, count: int, weight: float) -> dict[str, object]:
        return {"kind": kind, "path": f"{given.data_dir}/{path}", "max_images": count, "weight": weight}

    def mosaics(kind: str, path: str, count: int, weight: float) -> dict[str, object]:
        options = {"of": kind, "labels_as_captions": kind != "flickr"}
        return photographs(MOSAICS, path, count, weight) | {"options": options}

    config.data.train = {
        "flickr": photographs("flickr", "flickr", 60, weight=2),
        "flickr_mosaics": mosaics("flickr", "flickr", 100, weight=3),
        "coco": photographs("coco_phrases", "coco", 90, weight=2.4),
        "coco_yolo": mosaics("yolo", "coco_yolo", 70, weight=1.6),
        "objects": mosaics("regions", "objects/train.jsonl", 70, weight=1),
    }
    config.data.eval = {"kind": "coco", "path": f"{given.data_dir}/coco", "split": "val", "max_images": 100}
    config.data.update(max_regions=18, max_region_tokens=32, token_budget=112)
    config.data.style_weights.update(label=1.5, anonymous=0.3)
    config.relational.update(queries=3, text_tokens=32, weight=0.3)

    config.update(init_from=given.init_from, model=model_settings(given.init_from))
    config.model.lora_rank = config.model.lora_rank or 8
    config.compute.remat = "none"

    config.optimizer.frozen = ("(encoder|projection|tokens|norm|caption_head)/.*", "decoder/.*/(kernel|scale)")
    config.optimizer.update(learning_rate=5e-4, warmup_steps=20)
    config.optimizer.lr_multipliers = (("decoder/.*", 1.0), (".*/embedding", 10.0), (".*", 2.0))

    config.eval.tasks = ("region_classification", "length_compliance")
    return config
