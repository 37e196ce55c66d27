"""Small datasets in the layouts that users bring."""

import json

import numpy as np
from PIL import Image


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def noise_image(path, seed=0, size=(80, 40)):
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(256, size=(4, 8, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.NEAREST).save(path)
    return path


def write_coco(root, split="train2017", count=4):
    """80 x 40 images, each with a dog and a caption."""
    images = [{"id": i, "file_name": f"{i}.jpg", "width": 80, "height": 40} for i in range(1, count + 1)]
    for image in images:
        noise_image(root / split / image["file_name"], image["id"])
    boxes = [{"image_id": image["id"], "category_id": 18, "bbox": [8, 10, 32, 20], "iscrowd": 0} for image in images]
    categories = [{"id": 18, "name": "dog"}, {"id": 88, "name": "teddy bear"}]
    captions = [{"image_id": image["id"], "caption": "A dog on the grass."} for image in images]
    instances = {"images": images, "annotations": boxes, "categories": categories}
    write_json(root / f"annotations/instances_{split}.json", instances)
    write_json(root / f"annotations/captions_{split}.json", {"images": images, "annotations": captions})
    return root
