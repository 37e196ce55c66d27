"""Score image generators on analogies: the same logic as the input, in a different look."""

import argparse

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli.model_argument import add_model

EXAMPLE = "flexrel analogies manifest.csv --output analogies"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "manifest", metavar="MANIFEST", help="a table with the columns input, instruction, output and generator"
    )
    parser.add_argument("--output", required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument("--lpips", action="store_true", help="also report LPIPS, with the lpips package")
    parser.add_argument(
        "--siglip", default=defaults.SIGLIP, metavar="MODEL", help="embeds the images (default: %(default)s)"
    )
    parser.add_argument(
        "--dinov2", default=defaults.DINOV2, metavar="MODEL", help="compares looks (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> None:
    from tabulate import tabulate

    from flexrel_jax.evaluation import analogies
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    manifest = as_path(args.manifest)
    output = as_path(args.output)
    skips = SkipReport()
    rows = analogies.read_manifest(manifest, skips)
    measures = analogies.measures(flexrel_jax.load(args.model), args.siglip, args.dinov2, args.lpips)
    summaries = analogies.run_benchmark(rows, manifest.parent, measures, output, skips)

    table = []
    for generator, summary in summaries.items():
        cells = ["{mean:.3f} ± {deviation:.3f}".format(**summary[name]) for name in measures]
        table.append([generator, summary["pairs"], summary["copies"], *cells])
    print(tabulate(table, ["generator", "pairs", "copies", *measures]))
    print(f"\nresults.json, pairs.csv and similarity_space.png are in {output}")
