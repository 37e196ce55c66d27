"""Made-up inputs of the right shapes, so that a config's programs can run with no dataset and no tokenizer."""

import jax
import numpy as np

from flexrel_jax.input_pipeline.rows import QUERY_TOKENS, Row
from flexrel_jax.input_pipeline.vocabulary import SEGMENT_OVERHEAD, SPECIAL_TOKEN_COUNT, SpecialTokens, TokenKinds
from flexrel_jax.models.weights import Weights
from flexrel_jax.pretrained.text_embedder import text_weight_shapes
from flexrel_jax.training.program import TrainProgram

_TEXT_IDS = 1000  # every text model has at least this many
_COARSE_GRID = 8


class Vocabulary:
    """A vocabulary in which every token is a word, and the special tokens come last."""

    def __init__(self, size: int) -> None:
        self.words = size - SPECIAL_TOKEN_COUNT
        self.special = SpecialTokens.starting_at(self.words)
        is_word = np.arange(size) < self.words
        self.kinds = TokenKinds(text=is_word, starts_word=is_word, bare_space=np.zeros(size, bool))


def random_boxes(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    corners = rng.uniform(0, 0.5, (*shape, 2))
    return np.concatenate([corners, corners + rng.uniform(0.1, 0.5, corners.shape)], axis=-1).astype(np.float32)


def random_pixels(size: int, rng: np.random.Generator) -> np.ndarray:
    """Blocks of colour. In plain noise every patch would look alike to the encoder."""
    block_of_pixel = np.arange(size) * _COARSE_GRID // size
    colours = rng.integers(0, 256, (_COARSE_GRID, _COARSE_GRID, 3), np.uint8)
    return colours[block_of_pixel][:, block_of_pixel]


def random_rows(program: TrainProgram, count: int) -> Row[np.ndarray]:
    """A batch of full training rows, which is the same in every process."""
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda *arrays: np.stack(arrays), *(_random_row(program, rng) for _ in range(count)))


def _random_row(program: TrainProgram, rng: np.random.Generator) -> Row[np.ndarray]:
    layout = program.layout
    vocabulary = Vocabulary(program.config.model.vocab_size)
    image = random_pixels(program.config.model.input_size, rng)
    if program.encoder_mode == "cached":
        image = rng.normal(size=program.batch_shapes.image.shape[1:]).astype(np.float16)
    row = layout.empty_row(image, vocabulary.special.pad)
    row.regions.boxes[:] = random_boxes((layout.slots,), rng)

    queries = layout.slots - layout.max_regions
    room = layout.token_budget - QUERY_TOKENS * queries
    caption_tokens = min(max(room // layout.max_regions, SEGMENT_OVERHEAD + 1), layout.max_region_tokens)
    sizes = [QUERY_TOKENS] * queries + [caption_tokens] * min(layout.max_regions, room // caption_tokens)
    start = 0
    for slot, size in enumerate(sizes):
        span = slice(start, start + size)
        row.text.tokens.flat[span] = rng.integers(vocabulary.words, size=size)
        row.text.slots.flat[span] = slot
        row.text.positions.flat[span] = np.arange(size)
        if slot < queries:
            row.queries.places[slot] = span.stop - 1
        else:
            row.targets.flat[span] = rng.integers(vocabulary.words, size=size)
        start += size if layout.packed else layout.max_region_tokens

    row.queries.valid[:queries] = True
    row.queries.text[:] = rng.integers(1, _TEXT_IDS, row.queries.text.shape)
    row.queries.text_hash[:] = rng.integers(2**32, size=layout.queries)
    return row


def random_text_weights(program: TrainProgram) -> Weights:
    """Weights for the frozen text model, with nothing downloaded."""
    if program.objective.text_embedder is None:
        return {}
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in text_weight_shapes(program.objective.text_embedder).items():
        noise = 0.02 * rng.standard_normal(shape.shape, np.float32)
        weights[name] = 1 + noise if name.endswith("scale") else noise
    return weights
