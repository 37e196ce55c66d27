"""Makes FlexCap's Localized Captions: each phrase of an image's text, with the box that a detector finds for it."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from flexrel_jax.curation import localize_report
from flexrel_jax.curation.pairs import Pair, Stream
from flexrel_jax.curation.phrases import MAX_TEXT_CHARACTERS, PhraseFilter
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_upright
from flexrel_jax.input_pipeline.sources.regions import FORMAT_VERSION, format_line, region_entry
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import claim_folder, read_json, write_atomically, write_json
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches, map_ahead
from flexrel_jax.pretrained.owl.detector import Detector, Prepared

_IMAGES_AT_ONCE = 16  # their new phrases fill the text tower's batches


@dataclasses.dataclass(frozen=True)
class Settings:
    model: str
    threshold: float = 0.1
    boxes_per_phrase: int = 1
    images_per_file: int = 100


class _Part(NamedTuple):
    """The input of one output file. It depends on the input alone, not on the hosts or on earlier runs."""

    name: str
    pairs: list[Pair]
    skips: SkipReport


class _Loaded(NamedTuple):
    pair: Pair
    size: tuple[int, int]
    image: Prepared
    phrases: list[str]


def _parts(streams: Sequence[Stream], size: int, shard: int, shards: int) -> Iterator[_Part]:
    by_stream = len(streams) >= shards
    for number, stream in enumerate(streams):
        if by_stream and number % shards != shard:
            continue
        pairs = stream(skips := SkipReport())
        for index in itertools.count():
            batch, met = list(itertools.islice(pairs, size)), skips.take()
            if not (batch or met.counts):
                break
            if by_stream or (number + index) % shards == shard:
                yield _Part(f"regions-{number:05d}-{index:06d}", batch, met)


class Localizer:
    def __init__(self, settings: Settings, phrase_filter: PhraseFilter, load: Callable[[str], Detector]) -> None:
        self._settings, self._filter, self._load_detector = settings, phrase_filter, load

    @functools.cached_property
    def _detector(self) -> Detector:
        """Loaded on first need, so that a bad input or a finished folder does not wait for it."""
        return self._load_detector(self._settings.model)

    def run(self, streams: Sequence[Stream], output: epath.Path, shard: int = 0, shards: int = 1) -> None:
        parts = _parts(streams, self._settings.images_per_file, shard, shards)
        first = list(itertools.islice(parts, 1))  # an unreadable input fails before the folder is claimed
        words = json.dumps(dataclasses.asdict(self._filter.words), default=sorted)
        about = {"strict": self._filter.strict, "word_lists": hashlib.sha256(words.encode()).hexdigest()[:16]}
        claim_folder(output / "localize.json", FORMAT_VERSION, dataclasses.asdict(self._settings) | about)
        done = (image for part in itertools.chain(first, parts) for image in self._write(part, output))
        for _ in progress(done, "Localizing", "images"):
            pass

    def _write(self, part: _Part, output: epath.Path) -> Iterator[object]:
        """Yields once an image, for the progress bar."""
        path, receipt = output / f"{part.name}.jsonl", output / localize_report.RECEIPTS / f"{part.name}.json"
        digest = hashlib.sha256(repr([pair[1:] for pair in part.pairs]).encode()).hexdigest()[:16]
        if receipt.exists() and path.exists() and (earlier := read_json(receipt))["images"]:
            if earlier["input"] != digest:
                raise InputError(f"{path}: was made from other images or texts. Choose a new --output.")
            yield from part.pairs
            return
        lines, counts = [], localize_report.Counts()
        for loaded, regions in self._localize(part):
            if regions:
                lines.append(format_line(loaded.pair.image, loaded.pair.image_id, regions))
                counts.add(regions)
            else:
                part.skips.add("image with no box above the threshold", loaded.pair.image)
            yield loaded
        write_atomically(path, b"".join(lines))
        write_json(receipt, {"input": digest, **counts.as_dict(), "skipped": part.skips.as_dict()})

    def _localize(self, part: _Part) -> Iterator[tuple[_Loaded, list[dict[str, Any]]]]:
        detector, settings = self._detector, self._settings
        size = max(_IMAGES_AT_ONCE, detector.batch_size)

        def usable() -> Iterator[_Loaded]:
            for pair, loaded in zip(part.pairs, map_ahead(self._load, part.pairs, size), strict=True):
                if any(len(text) > MAX_TEXT_CHARACTERS for text in pair.texts):
                    part.skips.add(f"text past its first {MAX_TEXT_CHARACTERS} characters", pair.image)
                if not isinstance(loaded, _Loaded):
                    part.skips.add(*loaded)
                    continue
                for phrase in (too_long := [phrase for phrase in loaded.phrases if not detector.takes(phrase)]):
                    part.skips.add("phrase too long for the detector", f"'{phrase}' of {pair.image}")
                yield loaded._replace(phrases=[phrase for phrase in loaded.phrases if phrase not in too_long])

        for batch in in_batches(usable(), size):
            images, phrases = [loaded.image for loaded in batch], [loaded.phrases for loaded in batch]
            for loaded, by_phrase in zip(batch, detector.find(images, phrases, settings.boxes_per_phrase), strict=True):
                regions = [
                    region_entry(box, phrase, score=round(float(score), 4))
                    for phrase, found in zip(loaded.phrases, by_phrase, strict=True)
                    for box, score in zip(box_ops.to_pixels(found.boxes, *loaded.size), found.scores, strict=True)
                    if score > settings.threshold
                ]
                yield loaded, regions

    def _load(self, pair: Pair) -> _Loaded | tuple[str, str]:
        """The image and its phrases, or the cause and the item to report."""
        if not (phrases := self._filter.phrases(pair.texts)):
            return "image with no usable phrase", pair.image
        try:
            image = read_upright(pair.image)
        except UnreadableImage as error:
            return "unreadable image", str(error)
        return _Loaded(pair, image.size, self._detector.prepare(image), phrases)
