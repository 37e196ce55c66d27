"""The flags that name a dataset. Each is the field of a config's source that has its name."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from flexrel_jax.cli.arguments import comma_list, fraction, positive_int

if TYPE_CHECKING:
    from flexrel_jax.input_pipeline.sources.base import SourceConfig


def add_source(
    parser: argparse.ArgumentParser, flag: str = "--path", about: str = "its folder or file"
) -> argparse._ArgumentGroup:
    """Adds the flags, with `flag` for the dataset's path, and gives their group."""
    group = parser.add_argument_group("the dataset")
    add = group.add_argument
    add(flag, dest="path", default="", metavar="PATH", help=about)
    add("--kind", default="", help="coco, yolo, table, imagefolder, regions, vg ... (default: by its layout)")
    add("--split", default="train", help="the part of the dataset to read (default: train)")
    add("--images", dest="image_folder", default="", metavar="DIR", help="the image folder, if the format implies none")
    add("--annotations", type=comma_list, default=(), metavar="A,B", help="which of its files to read")
    add("--exclude-test-of", default="", metavar="DIR", help="drop this other dataset's test images")
    add("--max-images", type=positive_int, default=0, metavar="N", help="read only the first N images")
    add(
        "--box-format",
        choices=("xyxy", "xywh", "cxcywh"),
        default="",
        help="corners, corner and size, or centre and size (default: the kind's usual one)",
    )
    add(
        "--box-unit",
        choices=("pixels", "fractions", "thousandths"),
        default="",
        help="the boxes' unit (default: the kind's usual one)",
    )
    add("--no-check-boxes", dest="check_boxes", action="store_false", help="take boxes that do not fit their images")
    add("--holdout", type=fraction, default=0.0, metavar="SHARE", help="make this share of the images the split val")
    add("--image-column", default="", metavar="NAME", help="the table's column of images")
    add(
        "--text-column",
        default="",
        metavar="NAME",
        help="the table's column of texts, or the attribute of a CVAT export",
    )
    return group


def source_config(args: argparse.Namespace) -> "SourceConfig":
    from flexrel_jax.input_pipeline.sources.base import SourceConfig

    if not (args.path or args.kind):
        args.parser.error("name a dataset with --path")
    fields = {field.name for field in dataclasses.fields(SourceConfig)}
    given = vars(args) | {"images": args.image_folder}
    try:
        return SourceConfig(**{name: value for name, value in given.items() if name in fields})
    except ValueError as error:
        args.parser.error(str(error))
        raise
