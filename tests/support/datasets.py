"""Small datasets in the layouts that users bring."""

import json

import numpy as np
from PIL import Image

from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_checked_source
from flexrel_jax.input_pipeline.support.skips import SkipReport


def read_source(path, skips=None, **fields):
    return open_checked_source(SourceConfig(path=str(path), **fields), skips or SkipReport())


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def noise_image(path, seed=0, size=(80, 40)):
    """Writes an image of 8 x 4 blocks of random colours."""
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(256, size=(4, 8, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(path)
    return path


def write_coco(root, split="train2017", count=4):
    """Writes a COCO folder of 80 x 40 images, each with a dog and a caption."""
    images = []
    boxes = []
    captions = []
    for image_id in range(1, count + 1):
        file_name = f"{image_id}.jpg"
        noise_image(root / split / file_name, seed=image_id)
        images.append({"id": image_id, "file_name": file_name, "width": 80, "height": 40})
        boxes.append({"image_id": image_id, "category_id": 18, "bbox": [8, 10, 32, 20], "iscrowd": 0})
        captions.append({"image_id": image_id, "caption": "A dog on the grass."})
    categories = [{"id": 18, "name": "dog"}, {"id": 88, "name": "teddy bear"}]
    instances = {"images": images, "annotations": boxes, "categories": categories}
    write_json(root / f"annotations/instances_{split}.json", instances)
    write_json(root / f"annotations/captions_{split}.json", {"images": images, "annotations": captions})
    return root
