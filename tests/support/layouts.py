"""Writes the same labelled boxes in each layout that labelling tools export, and in any box format."""

import csv
import json
from typing import NamedTuple

import numpy as np
import pyarrow.parquet

from tests.support.datasets import noise_image, write_json


class Labelled(NamedTuple):
    path: object
    size: tuple
    corners: np.ndarray  # in pixels
    labels: list

    def numbers(self, box_format):
        x0, y0, x1, y1 = self.corners.T
        columns = {
            "xyxy": (x0, y0, x1, y1),
            "xywh": (x0, y0, x1 - x0, y1 - y0),
            "cxcywh": ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0),
        }[box_format.layout]
        scale = {"pixels": np.array(self.size * 2), "fractions": 1, "thousandths": 1000}[box_format.unit]
        return (np.stack(columns, axis=1) / (self.size * 2) * scale).tolist()

    def rows(self, box_format):
        return zip(self.numbers(box_format), self.labels, strict=True)


def random_images(folder, count=12, size=(320, 240)):
    rng = np.random.default_rng(0)
    images = []
    for number in range(count):
        corners = np.sort(rng.uniform(size=(5, 2, 2)), axis=1).reshape(5, 4) * (size * 2)
        labels = rng.choice(["dog", "teddy bear", "no"], 5).tolist()
        images.append(Labelled(noise_image(folder / f"{number:02d}.jpg", number, size), size, corners, labels))
    return images


def _link(images, folder):
    folder.mkdir(parents=True)
    for image in images:
        (folder / image.path.name).symlink_to(image.path)


def _classes(images):
    return sorted({label for image in images for label in image.labels})


def _coco(images, box_format, prefix=""):
    classes = _classes(images)
    content = {"images": [], "annotations": [], "categories": [{"id": n, "name": c} for n, c in enumerate(classes)]}
    for number, image in enumerate(images):
        width, height = image.size
        content["images"].append(
            {"id": number, "file_name": prefix + image.path.name, "width": width, "height": height}
        )
        for box, label in image.rows(box_format):
            content["annotations"].append({"image_id": number, "bbox": box, "category_id": classes.index(label)})
    return content


def label_studio(root, images, box_format):
    _link(images, root / "images")
    write_json(root / "result.json", _coco(images, box_format, prefix="/label-studio/data/media/upload/1/"))
    return root


def roboflow(root, images, box_format):
    _link(images, root / "train")
    write_json(root / "train/_annotations.coco.json", _coco(images, box_format))
    return root


def cvat(root, images, box_format):
    _link(images, root / "images/default")
    write_json(root / "annotations/instances_default.json", _coco(images, box_format))
    return root


def lvis(root, images, box_format):
    _link(images, root / "val2017")
    content = _coco(images, box_format, prefix="http://images.invalid/val2017/")
    for image in content["images"]:
        image["coco_url"] = image.pop("file_name")
    for category in content["categories"]:
        category.update(name=category["name"].replace(" ", "_"), synset="")
    return write_json(root / "lvis_v1_val.json", content)


def yolo(root, images, box_format):
    _link(images, root / "train/images")
    (root / "train/labels").mkdir()
    classes = _classes(images)
    (root / "data.yaml").write_text(f"train: ../train/images\nnames: [{', '.join(classes)}]\n")
    for image in images:
        lines = [" ".join(map(str, [classes.index(label), *box])) for box, label in image.rows(box_format)]
        (root / "train/labels" / f"{image.path.stem}.txt").write_text("\n".join(lines))
    return root


def _table_rows(images, box_format):
    for image in images:
        for box, label in image.rows(box_format):
            yield {"filename": image.path.name, "class": label, **dict(zip("xywh", box, strict=True))}


def _delimited(path, images, box_format, delimiter):
    _link(images, path.parent / "images")
    rows = list(_table_rows(images, box_format))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def csv_table(root, images, box_format):
    return _delimited(root / "boxes.csv", images, box_format, ",")


def tsv_table(root, images, box_format):
    return _delimited(root / "boxes.tsv", images, box_format, "\t")


def parquet_table(root, images, box_format):
    _link(images, root)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(_table_rows(images, box_format))), root / "b.parquet")
    return root / "b.parquet"


def _write_lines(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def image_folder(root, images, box_format):
    _link(images, root / "train")
    entries = []
    for image in images:
        objects = {"bbox": image.numbers(box_format), "category": image.labels}
        entries.append({"file_name": image.path.name, "objects": objects})
    _write_lines(root / "train/metadata.jsonl", entries)
    return root


def regions_file(root, images, box_format):
    _link(images, root)
    entries = []
    for image in images:
        regions = [{"box": box, "caption": label, "style": "label"} for box, label in image.rows(box_format)]
        entries.append({"image": image.path.name, "regions": regions})
    _write_lines(root / "mine.jsonl", entries)
    return root / "mine.jsonl"


WRITERS = [label_studio, roboflow, cvat, lvis, yolo, csv_table, tsv_table, parquet_table, image_folder, regions_file]
