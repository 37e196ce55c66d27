"""Make region captions from image-text pairs, with OWL-ViT."""

import argparse
from typing import Any

from flexrel_jax import defaults
from flexrel_jax.cli.arguments import fraction, positive_int, shard

EXAMPLE = "flexrel localize --captions pairs.csv --images photos/ --output localized"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    layouts = "COCO captions, a .csv, .tsv, .jsonl or .tar file, or a folder of tars or of images with .txt files"
    parser.add_argument("--captions", metavar="PATH", help=f"{layouts} (default: --images)")
    parser.add_argument("--images", metavar="DIR", help="where relative image paths start (default: beside PATH)")
    parser.add_argument(
        "--output", required=True, metavar="DIR", help="the folder for the results; run again to carry on"
    )
    parser.add_argument(
        "--model", default=defaults.DETECTOR, help="an OWL-ViT or OWLv2 id or folder (default: %(default)s)"
    )
    parser.add_argument(
        "--threshold", type=fraction, default=0.1, help="keep boxes that score above this (default: 0.1)"
    )
    parser.add_argument(
        "--boxes-per-phrase", type=positive_int, default=1, metavar="N", help="keep a phrase's best N (default: 1)"
    )
    parser.add_argument("--filter", choices=("paper", "strict"), default="paper", help="strict keeps whole phrases")
    parser.add_argument("--word-lists", metavar="DIR", help="files that replace the filter's word lists")
    parser.add_argument(
        "--image-column", metavar="NAME", help="the column of images, if not image, file_name, path or the like"
    )
    parser.add_argument(
        "--text-column", metavar="NAME", help="the column of texts, if not caption, text, alt or the like"
    )
    parser.add_argument("--shard", type=shard, default=(0, 1), metavar="I/N", help="this host's share, 0/N to N-1/N")
    parser.add_argument(
        "--images-per-file", type=positive_int, default=100, metavar="N", help="inputs per output file (default: 100)"
    )


def _print_statistics(report: dict[str, Any]) -> None:
    print(
        f"{report['images']:,} images, {report['boxes_per_image']:.1f} boxes per image, "
        f"{report['captions_per_box']:.1f} captions per box"
    )
    print(
        f"Caption pairs of a box that share a prefix: {report['shared_prefix']:.1%}; "
        f"with the length token: {report['shared_prefix_with_length_token']:.1%}"
    )


def run(args: argparse.Namespace) -> None:
    if not (args.captions or args.images):
        args.parser.error("give --captions")

    from flexrel_jax.curation.localize import Localizer, Settings
    from flexrel_jax.curation.localize_report import finish_shard, write_report
    from flexrel_jax.curation.pairs import open_streams
    from flexrel_jax.curation.phrases import PhraseFilter, WordLists
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path, existing_folder
    from flexrel_jax.pretrained.owl.detector import Detector

    images = existing_folder(args.images, "image folder") if args.images else None
    output = as_path(args.output)
    captions = as_path(args.captions or args.images)
    streams = open_streams(captions, images, args.image_column, args.text_column)
    word_lists = existing_folder(args.word_lists, "folder of word lists") if args.word_lists else None
    phrase_filter = PhraseFilter(WordLists.read(word_lists), strict=args.filter == "strict")
    settings = Settings(args.model, args.threshold, args.boxes_per_phrase, args.images_per_file)
    this_shard, shards = args.shard
    Localizer(settings, phrase_filter, Detector).run(streams, output, this_shard, shards)

    if not finish_shard(output, this_shard, shards):
        print("Wrote this shard. The last one to finish writes the report.")
        return
    report = write_report(output)
    for cause, entry in report["skipped"].items():
        print(f"Skipped {entry['count']:,}: {cause}, such as {entry['examples'][0]}")
    if not report["images"] and shards == 1:  # one host of several may well have had nothing to do
        raise InputError(f"{captions}: gave no regions.")
    _print_statistics(report)
    print(f"Report: {output / 'report.json'}, with lengths.png and contact_sheet.png")
    print(f"Train on it: flexrel train --config regions:train={output} --workdir runs/mine")
