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
from flexrel_jax.input_pipeline.support.buckets import KnownFiles
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import claim_folder, read_json, write_atomically, write_json
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches, map_ahead
from flexrel_jax.pretrained.owl.detector import Detector, Found, Prepared

_IMAGES_AT_ONCE = 16  # their new phrases fill the text tower's batches


@dataclasses.dataclass(frozen=True)
class Settings:
    """Holds the choices that decide the output. The folder records them, so that a second run cannot mix in others."""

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
    """An image that is ready for the detector."""

    pair: Pair
    size: tuple[int, int]
    image: Prepared
    phrases: list[str]


class _Skipped(NamedTuple):
    cause: str
    item: str


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _parts(streams: Sequence[Stream], size: int, shard: int, shards: int) -> Iterator[_Part]:
    """Cuts the streams into parts of `size` images, and yields this shard's.

    With enough streams, each shard takes whole ones and never opens the rest. Otherwise the shards take turns.
    """
    whole_streams = len(streams) >= shards
    for stream_number, stream in enumerate(streams):
        if whole_streams and stream_number % shards != shard:
            continue
        skips = SkipReport()
        pairs = stream(skips)
        for part_number in itertools.count():
            part_pairs = list(itertools.islice(pairs, size))
            part_skips = skips.take()
            if not (part_pairs or part_skips.counts):
                break
            if whole_streams or (stream_number + part_number) % shards == shard:
                yield _Part(f"regions-{stream_number:05d}-{part_number:06d}", part_pairs, part_skips)


class Localizer:
    """Writes a folder of regions files from streams of image-text pairs. `load` makes a detector from its name."""

    def __init__(self, settings: Settings, phrase_filter: PhraseFilter, load: Callable[[str], Detector]) -> None:
        self._settings = settings
        self._filter = phrase_filter
        self._load_detector = load

    @functools.cached_property
    def _detector(self) -> Detector:
        """Loaded on first need, so that a bad input or a finished folder does not wait for it."""
        return self._load_detector(self._settings.model)

    def run(self, streams: Sequence[Stream], output: epath.Path, shard: int = 0, shards: int = 1) -> None:
        """Writes this shard's files into `output`, except those that an earlier run finished."""
        parts = _parts(streams, self._settings.images_per_file, shard, shards)
        first = list(itertools.islice(parts, 1))  # an unreadable input fails before the folder is claimed
        self._claim(output)
        earlier_files = KnownFiles()
        images_by_part = (self._write(part, output, earlier_files) for part in itertools.chain(first, parts))
        for _ in progress(itertools.chain.from_iterable(images_by_part), "Localizing", "images"):
            pass

    def _claim(self, output: epath.Path) -> None:
        word_lists = json.dumps(dataclasses.asdict(self._filter.words), default=sorted)
        about_filter = {"strict": self._filter.strict, "word_lists": _digest(word_lists)}
        settings = dataclasses.asdict(self._settings) | about_filter
        claim_folder(output / "localize.json", FORMAT_VERSION, settings, outputs="regions-*.jsonl")

    def _write(self, part: _Part, output: epath.Path, earlier_files: KnownFiles) -> Iterator[Pair]:
        """Writes one regions file and then its receipt. Yields each pair as it is done, for the progress bar."""
        path = output / f"{part.name}.jsonl"
        receipt = output / localize_report.RECEIPTS / f"{part.name}.json"
        digest = _digest(repr([(pair.image_id, pair.texts) for pair in part.pairs]))
        if path in earlier_files and receipt in earlier_files and _is_finished(path, receipt, digest):
            yield from part.pairs
            return
        lines = []
        counts = localize_report.Counts()
        for pair, regions in self._localize(part):
            if regions:
                lines.append(format_line(pair.image, pair.image_id, regions))
                counts.add(regions)
            else:
                part.skips.add("image with no box above the threshold", pair.image)
            yield pair
        write_atomically(path, b"".join(lines))
        write_json(receipt, {"input": digest, **counts.as_dict(), "skipped": part.skips.as_dict()})

    def _localize(self, part: _Part) -> Iterator[tuple[Pair, list[dict[str, Any]]]]:
        """Yields each usable pair with its regions."""
        batch_size = max(_IMAGES_AT_ONCE, self._detector.batch_size)
        for batch in in_batches(self._usable(part, batch_size), batch_size):
            images = [loaded.image for loaded in batch]
            phrases = [loaded.phrases for loaded in batch]
            found_by_image = self._detector.find(images, phrases, self._settings.boxes_per_phrase)
            for loaded, found_by_phrase in zip(batch, found_by_image, strict=True):
                yield loaded.pair, self._regions(loaded, found_by_phrase)

    def _usable(self, part: _Part, ahead: int) -> Iterator[_Loaded]:
        """Loads a part's images on other threads, and counts everything that the detector will not see."""
        for pair, loaded in zip(part.pairs, map_ahead(self._load, part.pairs, ahead), strict=True):
            if any(len(text) > MAX_TEXT_CHARACTERS for text in pair.texts):
                part.skips.add(f"text past its first {MAX_TEXT_CHARACTERS} characters", pair.image)
            if isinstance(loaded, _Skipped):
                part.skips.add(loaded.cause, loaded.item)
                continue
            phrases = []
            for phrase in loaded.phrases:
                if self._detector.takes(phrase):
                    phrases.append(phrase)
                else:
                    part.skips.add("phrase too long for the detector", f"'{phrase}' of {pair.image}")
            yield loaded._replace(phrases=phrases)

    def _load(self, pair: Pair) -> _Loaded | _Skipped:
        phrases = self._filter.phrases(pair.texts)
        if not phrases:
            return _Skipped("image with no usable phrase", pair.image)
        try:
            image = read_upright(pair.image)
        except UnreadableImage as error:
            return _Skipped("unreadable image", str(error))
        return _Loaded(pair, image.size, self._detector.prepare(image), phrases)

    def _regions(self, loaded: _Loaded, found_by_phrase: Sequence[Found]) -> list[dict[str, Any]]:
        """Makes a region of each box that scores above the threshold."""
        regions = []
        for phrase, found in zip(loaded.phrases, found_by_phrase, strict=True):
            for box, score in zip(box_ops.to_pixels(found.boxes, *loaded.size), found.scores, strict=True):
                if score > self._settings.threshold:
                    regions.append(region_entry(box, phrase, score=round(float(score), 4)))
        return regions


def _is_finished(path: epath.Path, receipt: epath.Path, digest: str) -> bool:
    """Says whether an earlier run's file stands. One with no images is tried again: they may have been missing."""
    earlier = read_json(receipt)
    if not earlier["images"]:
        return False
    if earlier["input"] != digest:
        raise InputError(f"{path}: was made from other images or texts. Choose a new --output.")
    return True
