"""`flexrel localize` against a batched `transformers` loop that does the same work, on the same images."""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable

from flexrel_jax.curation.pairs import Pair, open_streams
from flexrel_jax.curation.phrases import PhraseFilter, WordLists
from flexrel_jax.defaults import DETECTOR
from flexrel_jax.distributed.environment import prepare_environment
from flexrel_jax.input_pipeline.formats.images import read_upright
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches

Side = Callable[[list[Pair]], int]  # localizes the pairs, and counts the regions that it kept

_WARM_UP = 4
_BATCH = 4
PHRASES = PhraseFilter(WordLists.read())


def ours() -> Side:
    """Builds our side, which also writes its files."""
    from flexrel_jax.curation.localize import Localizer, Settings
    from flexrel_jax.pretrained.owl.detector import Detector

    localizer = Localizer(Settings(DETECTOR), PHRASES, Detector)

    def run(pairs: list[Pair]) -> int:
        with tempfile.TemporaryDirectory() as output:
            localizer.run([lambda skips: iter(pairs)], as_path(output))
            return sum(path.read_text().count('"caption"') for path in as_path(output).glob("*.jsonl"))

    return run


def peer() -> Side:
    """Builds the `transformers` side. It embeds each phrase once, in batches of a like length, as ours does."""
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = transformers.AutoProcessor.from_pretrained(DETECTOR)
    model = transformers.OwlViTForObjectDetection.from_pretrained(DETECTOR).to(device)
    vectors: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    @torch.autocast(device, torch.bfloat16, enabled=device == "cuda")
    def run(pairs: list[Pair]) -> int:
        kept = 0
        for batch in in_batches(pairs, _BATCH):
            phrases = [PHRASES.phrases(pair.texts) for pair in batch]
            new_phrases = set().union(*phrases) - vectors.keys()
            for texts in in_batches(sorted(new_phrases, key=len), 128):
                ids = processor.tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
                vectors.update(zip(texts, model.owlvit.get_text_features(**ids).pooler_output, strict=True))
            pixels = processor.image_processor([read_upright(pair.image) for pair in batch], return_tensors="pt")
            grid = model.image_embedder(pixels["pixel_values"].to(device))[0]
            features = grid.flatten(1, 2)
            boxes_by_image = model.box_predictor(features, grid)
            for image_phrases, patches, boxes in zip(phrases, features, boxes_by_image, strict=True):
                queries = torch.stack([vectors[phrase] for phrase in image_phrases])
                logits, _ = model.class_predictor(patches[None], queries[None])
                best_logits, best_patches = logits[0].max(0)
                kept += len(boxes[best_patches[best_logits.sigmoid() > 0.1]].tolist())
        return kept

    return run


def _time(side: Side, pairs: list[Pair]) -> dict[str, float]:
    side(pairs[:_WARM_UP])
    timed_pairs = pairs[_WARM_UP:]
    start = time.perf_counter()
    regions = side(timed_pairs)
    return {"images_per_second": len(timed_pairs) / (time.perf_counter() - start), "regions": regions}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.localize_speed", description=__doc__)
    parser.add_argument("captions")
    parser.add_argument("images")
    parser.add_argument("--count", type=int, default=32)
    args = parser.parse_args()
    prepare_environment()
    stream = open_streams(as_path(args.captions), as_path(args.images))[0]
    with_texts = (pair for pair in stream(SkipReport()) if pair.texts)
    pairs = list(itertools.islice(with_texts, _WARM_UP + args.count))
    report = {"ours": _time(ours(), pairs), "peer": _time(peer(), pairs)}
    speedup = report["ours"]["images_per_second"] / report["peer"]["images_per_second"]
    print(json.dumps({**report, "speedup": speedup}, indent=2))


if __name__ == "__main__":
    main()
