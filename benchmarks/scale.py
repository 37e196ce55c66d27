"""Time and memory on generated inputs of real size, and of a tenth of it. Each runs in its own process."""

import argparse
import json
import pathlib
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from flexrel_jax.distributed.environment import prepare_environment
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.skips import SkipReport

Work = Callable[[], object]
RNG = np.random.default_rng(0)
_WORDS = np.array([f"word{number}" for number in range(3000)])


def _regions(count: int) -> list[tuple[list[int], str]]:
    boxes = np.hstack([RNG.integers(0, 400, (count, 2)), RNG.integers(20, 300, (count, 2))]).tolist()
    return list(zip(boxes, map(" ".join, RNG.choice(_WORDS, (count, 5)).tolist()), strict=True))


def visual_genome(folder: pathlib.Path, images: int) -> Work:
    """Reads 50 regions an image."""
    from flexrel_jax.input_pipeline.sources.base import SourceConfig
    from flexrel_jax.input_pipeline.sources.vg import VisualGenome

    keys = ("x", "y", "width", "height")
    regions = json.dumps(
        [dict(zip(keys, box, strict=True), phrase=t, region_id=1, image_id=1) for box, t in _regions(50)]
    )
    with (folder / "region_descriptions.json").open("w") as file:
        for image_id in range(images):
            (folder / f"{image_id}.jpg").touch()
            file.write(f'{"," if image_id else "["}{{"id": {image_id}, "regions": {regions}}}')
        file.write("]")
    return lambda: VisualGenome(SourceConfig("vg", str(folder), "all"), SkipReport())


def densecap(folder: pathlib.Path, images: int) -> Work:
    """Scores 100 predictions against 50 references an image, from their files, with METEOR's own time left out."""
    from flexrel_jax.evaluation.scoring.score_files import score_densecap

    def entries(count: int) -> list[dict[str, Any]]:
        regions = ((i, *region) for i in range(images) for region in _regions(count))
        return [{"image_id": i, "bbox": box, "caption": text, "score": RNG.random()} for i, box, text in regions]

    listed = [{"id": i, "file_name": f"{i}.jpg", "width": 700, "height": 700} for i in range(images)]
    (truth := as_path(folder / "truth.json")).write_text(json.dumps({"images": listed, "annotations": entries(50)}))
    (found := as_path(folder / "found.json")).write_text(json.dumps(entries(100)))
    return lambda: score_densecap(truth, found, "pixels", "all", lambda pairs: RNG.random(len(pairs)) / 2)


def localize(folder: pathlib.Path, images: int) -> Work:
    """Everything but the detector, which is a stub."""
    from flexrel_jax.curation.localize import Localizer, Settings
    from flexrel_jax.curation.pairs import open_streams
    from flexrel_jax.curation.phrases import PhraseFilter, WordLists
    from flexrel_jax.pretrained.owl.detector import Found

    class Stub:
        batch_size = 1

        def prepare(self, image: Image.Image) -> None:
            return None

        def takes(self, phrase: str) -> bool:
            return True

        def find(self, images: object, phrases: Sequence[Sequence[str]], most: int) -> list[list[Found]]:
            return [[Found(np.array([[0, 0, 0.5, 0.5]]), np.array([0.5]))] * len(own) for own in phrases]

    Image.new("RGB", (64, 64)).save(folder / "a.jpg")
    with (folder / "pairs.csv").open("w") as file:
        file.write("image,caption\n")
        file.writelines(f"{'./' * (i % 2)}a.jpg,{_regions(1)[0][1]}\n" for i in range(images))
    stub: Any = Stub()
    localizer = Localizer(Settings("stub"), PhraseFilter(WordLists.read()), lambda name: stub)
    return lambda: localizer.run(open_streams(as_path(folder / "pairs.csv"), None), as_path(folder / "out"))


def search(folder: pathlib.Path, images: int) -> Work:
    """One exact query of 384-d vectors, once the index is loaded."""
    from flexrel_jax.inference.search_index import SearchIndex

    index = SearchIndex(as_path(folder), "", create=True)
    for start in range(0, images, part := images // 10):
        vectors = RNG.standard_normal((part, 384), np.float32)
        index.add_part([(f"{start + i}.jpg", None) for i in range(part)], vectors, vectors[:, :1])
    (index := SearchIndex(as_path(folder), "")).search(vectors[0])
    return lambda: index.search(vectors[1])


SIZES = {visual_genome: 108_077, densecap: 5000, localize: 20_000, search: 1_000_000}

if __name__ == "__main__":
    by_name = {build.__name__: build for build in SIZES}
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("work", choices=by_name)
    parser.add_argument("--images", type=int, help="just this size, in this process")
    args = parser.parse_args()
    if args.images:
        prepare_environment()
        with tempfile.TemporaryDirectory() as scratch:
            work = by_name[args.work](pathlib.Path(scratch), args.images)
            start, _, stop = time.perf_counter(), work(), time.perf_counter()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(json.dumps({"images": args.images, "seconds": round(stop - start, 3), "peak_gb": round(peak, 3)}))
    else:
        for images in (SIZES[by_name[args.work]] // 10, SIZES[by_name[args.work]]):
            subprocess.run([sys.executable, "-m", "benchmarks.scale", args.work, f"--images={images}"], check=True)
