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
    """Makes random boxes as x, y, width, height, each with five random words."""
    corners = RNG.integers(0, 400, (count, 2))
    sides = RNG.integers(20, 300, (count, 2))
    texts = [" ".join(words) for words in RNG.choice(_WORDS, (count, 5)).tolist()]
    return list(zip(np.hstack([corners, sides]).tolist(), texts, strict=True))


def visual_genome(folder: pathlib.Path, images: int) -> Work:
    """Reads 50 regions an image."""
    from flexrel_jax.input_pipeline.sources.base import SourceConfig
    from flexrel_jax.input_pipeline.sources.vg import VisualGenome

    regions = [
        {"x": x, "y": y, "width": width, "height": height, "phrase": text, "region_id": 1, "image_id": 1}
        for (x, y, width, height), text in _regions(50)
    ]
    regions_json = json.dumps(regions)
    # Written an image at a time, so that making the file does not set the peak of memory.
    with (folder / "region_descriptions.json").open("w") as file:
        for image_id in range(images):
            (folder / f"{image_id}.jpg").touch()
            file.write("," if image_id else "[")
            file.write(f'{{"id": {image_id}, "regions": {regions_json}}}')
        file.write("]")
    return lambda: VisualGenome(SourceConfig("vg", str(folder), "all"), SkipReport())


def densecap(folder: pathlib.Path, images: int) -> Work:
    """Scores 100 predictions against 50 references an image, from their files, with METEOR's own time left out."""
    from flexrel_jax.evaluation.scoring.score_files import score_densecap

    def annotations(per_image: int) -> list[dict[str, Any]]:
        entries = []
        for image_id in range(images):
            for box, text in _regions(per_image):
                entries.append({"image_id": image_id, "bbox": box, "caption": text, "score": RNG.random()})
        return entries

    listed = [{"id": number, "file_name": f"{number}.jpg", "width": 700, "height": 700} for number in range(images)]
    truth = as_path(folder / "truth.json")
    truth.write_text(json.dumps({"images": listed, "annotations": annotations(50)}))
    found = as_path(folder / "found.json")
    found.write_text(json.dumps(annotations(100)))
    return lambda: score_densecap(truth, found, "pixels", "all", lambda pairs: RNG.random(len(pairs)) / 2)


def localize(folder: pathlib.Path, images: int) -> Work:
    """Localizes a table of pairs, with a stub in place of the detector."""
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
            found = Found(boxes=np.array([[0, 0, 0.5, 0.5]]), scores=np.array([0.5]))
            return [[found] * len(image_phrases) for image_phrases in phrases]

    Image.new("RGB", (64, 64)).save(folder / "a.jpg")
    with (folder / "pairs.csv").open("w") as file:
        file.write("image,caption\n")
        for row in range(images):
            name = "./a.jpg" if row % 2 else "a.jpg"  # neighbouring rows of one name would be joined
            _, text = _regions(1)[0]
            file.write(f"{name},{text}\n")
    stub: Any = Stub()
    localizer = Localizer(Settings("stub"), PhraseFilter(WordLists.read()), lambda name: stub)
    return lambda: localizer.run(open_streams(as_path(folder / "pairs.csv"), None), as_path(folder / "out"))


def search(folder: pathlib.Path, images: int) -> Work:
    """Answers one exact query of 384-d vectors, once the index is loaded."""
    from flexrel_jax.inference.search_index import SearchIndex

    index = SearchIndex(as_path(folder), "", create=True)
    part_size = images // 10
    for start in range(0, images, part_size):
        vectors = RNG.standard_normal((part_size, 384), np.float32)
        added = [(f"{number}.jpg", None) for number in range(start, start + part_size)]
        index.add_part(added, vectors, vectors[:, :1])
    index = SearchIndex(as_path(folder), "")
    index.search(vectors[0])  # loads the vectors
    return lambda: index.search(vectors[1])


SIZES = {visual_genome: 108_077, densecap: 5000, localize: 20_000, search: 1_000_000}


def _measure(build: Callable[[pathlib.Path, int], Work], images: int) -> dict[str, float]:
    prepare_environment()
    with tempfile.TemporaryDirectory() as scratch:
        work = build(pathlib.Path(scratch), images)
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"images": images, "seconds": round(seconds, 3), "peak_gb": round(peak_gb, 3)}


def main() -> None:
    by_name = {build.__name__: build for build in SIZES}
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("work", choices=by_name)
    parser.add_argument("--images", type=int, help="just this size, in this process")
    args = parser.parse_args()
    build = by_name[args.work]
    if args.images:
        print(json.dumps(_measure(build, args.images)))
        return
    for images in (SIZES[build] // 10, SIZES[build]):
        subprocess.run([sys.executable, "-m", "benchmarks.scale", args.work, f"--images={images}"], check=True)


if __name__ == "__main__":
    main()
