"""Writes small datasets in the layout of Flickr30k Entities."""

from tests.support.datasets import noise_image


def write_flickr_image(root, image_id, sentences, boxes, split="train"):
    """Adds an image to a split. `boxes` lists (entity, xmin, ymin, xmax, ymax), 1-based in a frame of 200 x 100."""
    noise_image(root / "flickr30k-images" / f"{image_id}.jpg")
    objects = [
        f"<object><name>{entity}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        "</bndbox></object>"
        for entity, x0, y0, x1, y1 in boxes
    ]
    size = "<size><width>200</width><height>100</height></size>"
    without_box = "<object><name>99</name><nobndbox>0</nobndbox><scene>1</scene></object>"
    files = {
        f"Annotations/{image_id}.xml": f"<annotation>{size}{''.join(objects)}{without_box}</annotation>",
        f"Sentences/{image_id}.txt": "\n".join(sentences) + "\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    with (root / f"{split}.txt").open("a") as ids:
        ids.write(f"{image_id}\n")
