"""Times the included model against `transformers`' SmolVLM-256M on each box's crop, with as many tokens written."""

import argparse
import itertools
import json
import pathlib
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

import flexrel_jax
from benchmarks.processes import Finished, run_module
from benchmarks.workloads import measure, processor_name
from flexrel_jax.defaults import MODEL

PHOTO = pathlib.Path(flexrel_jax.__file__).parent / "demo/photos/coffee.jpg"
WORDS = 8
_CUP = (170, 15, 412, 305)
_GRID = [(x, y, x + 200, y + 160) for x, y in itertools.product(range(0, 400, 100), range(0, 240, 60))]
BOXES = {"one_box": [_CUP], "sixteen_boxes": [_CUP, *_GRID[1:]]}
_COLD_STARTS = 3


def _timed(caption: Callable[[Image.Image], object]) -> dict[str, Any]:
    """Times a function on the photograph, with fresh noise each time, so that no side can reuse what it has encoded."""
    pixels = np.array(Image.open(PHOTO).convert("RGB"))
    rng = np.random.default_rng()

    def on_a_new_image() -> object:
        pixels[-1] = rng.integers(256, size=pixels[-1].shape)  # the last row is outside every box
        return caption(Image.fromarray(pixels))

    return measure(on_a_new_image, items=1)


def time_flexrel() -> dict[str, Any]:
    """Times each case in this process. Also counts the tokens of its longest caption, with the one that ends it."""
    from flexrel_jax.storage.any_model import read_tokenizer

    model = flexrel_jax.load()
    tokenizer = read_tokenizer(MODEL)
    timings = {}
    for case, boxes in BOXES.items():
        captions = model.caption(PHOTO, boxes, length=WORDS)
        tokens = 1 + max(len(tokenizer.encode(caption.caption).tokens) for caption in captions)
        timing = _timed(lambda image: model.caption(image, boxes, length=WORDS))  # noqa: B023
        timings[case] = timing | {"tokens": tokens}
    return timings


def time_peer(tokens: list[int]) -> dict[str, Any]:
    """Times each case in this process, with that many tokens written for every crop."""
    from benchmarks.crop_and_caption import CropCaptioner, crop

    peer = CropCaptioner()
    timings = {}
    for (case, boxes), count in zip(BOXES.items(), tokens, strict=True):
        timing = _timed(lambda image: peer.caption([crop(image, box) for box in boxes], count, count))  # noqa: B023
        timings[case] = timing | {"tokens": count}
    return timings


def _cold_starts(tokens: int) -> dict[str, list[Finished]]:
    """Runs each side's whole process in turn. The first round, which may fill caches, does not count."""
    box = ",".join(map(str, _CUP))
    runs: dict[str, list[Finished]] = {"flexrel": [], "peer": []}
    for _ in range(1 + _COLD_STARTS):
        runs["flexrel"].append(run_module("flexrel_jax", "caption", PHOTO, "--box", box, "--length", WORDS))
        offline = {"HF_HUB_OFFLINE": "1"}  # so that the peer is not timed waiting for the network
        runs["peer"].append(run_module("benchmarks.crop_and_caption", PHOTO, box, tokens, environment=offline))
    return {side: finished[1:] for side, finished in runs.items()}


def run() -> dict[str, Any]:
    print("Timing FlexRel", file=sys.stderr)
    warm = {"flexrel": run_module(__spec__.name, "--side=flexrel")}
    tokens = [timing["tokens"] for timing in warm["flexrel"].result.values()]
    print("Timing the peer", file=sys.stderr)
    warm["peer"] = run_module(__spec__.name, "--side=peer", "--tokens", *tokens)
    print("Timing whole processes", file=sys.stderr)
    cold = _cold_starts(tokens[0])

    seconds = {}
    peak_bytes = {}
    for side, finished in warm.items():
        seconds[side] = {case: 1 / timing["median"] for case, timing in finished.result.items()}
        seconds[side]["cold_start"] = statistics.median(process.seconds for process in cold[side])
        cold_peak = max(process.peak_bytes for process in cold[side])
        peak_bytes[side] = {"cold_start": cold_peak, "sixteen_boxes": finished.peak_bytes}
    return {
        "processor": processor_name(),
        "speedup": {case: seconds["peer"][case] / ours for case, ours in seconds["flexrel"].items()},
        "seconds": seconds,
        "peak_bytes": peak_bytes,
        "tokens": dict(zip(BOXES, tokens, strict=True)),
    }


def _print(report: dict[str, Any]) -> None:
    print(report["processor"])
    for case, speedup in report["speedup"].items():
        ours, theirs = (by_case[case] for by_case in report["seconds"].values())
        print(f"{case:15}{speedup:5.2f} times the peer's speed: {ours:.2f} s against {theirs:.2f} s")
    for case in ("cold_start", "sixteen_boxes"):
        ours, theirs = (by_case[case] / 1e9 for by_case in report["peak_bytes"].values())
        print(f"Peak memory, {case}: {ours:.2f} GB against {theirs:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shipped", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--side", choices=("flexrel", "peer"), help="time only this side, in this process")
    parser.add_argument("--tokens", type=int, nargs=2, default=[10, 12], help="what the peer writes in each case")
    args = parser.parse_args()
    if args.side:
        print(json.dumps(time_flexrel() if args.side == "flexrel" else time_peer(args.tokens)))
    elif args.json:
        print(json.dumps(run(), indent=2))
    else:
        _print(run())


if __name__ == "__main__":
    main()
