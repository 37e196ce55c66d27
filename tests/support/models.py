"""A tiny random model, and batches for it."""

import dataclasses
import functools

import jax
import numpy as np

from flexrel_jax.input_pipeline.formats.images import load_pixels
from flexrel_jax.input_pipeline.packing import Packer
from flexrel_jax.input_pipeline.rows import RowLayout
from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.backbone import build_model
from flexrel_jax.models.config import FLOAT32, EncoderConfig, ModelConfig, TowerSize
from flexrel_jax.models.weights import init_weights, variables
from flexrel_jax.pretrained.hashed_words import STAND_IN
from flexrel_jax.pretrained.text_models import load_text_embedder
from flexrel_jax.storage.saved_models import ModelFacts, SavedModel

CONFIG = ModelConfig(24, EncoderConfig("mu/8"), TowerSize(32, 2, 2, 64), vocab_size=400, embedding_size=16)
LAYOUT = RowLayout(max_regions=4, max_region_tokens=16, token_budget=48, queries=1, query_text_tokens=8)
SCENES = DrawnScenes(SourceConfig(max_images=60), SkipReport())
EMBEDDER = load_text_embedder(STAND_IN, CONFIG.embedding_size, FLOAT32)


@functools.cache
def tokenizer():
    return SentencePieceTokenizer.train([text for record in SCENES for text in record.texts], CONFIG.vocab_size)


@functools.cache
def random_model(**changes):
    """Every weight is random, biases too, so that no mistake hides behind a zero."""
    config = dataclasses.replace(CONFIG, **changes)
    model = build_model(config, FLOAT32)
    rng = np.random.default_rng(0)
    weights = jax.jit(functools.partial(init_weights, model))(jax.random.key(0))
    weights = {name: np.float32(array + rng.normal(0, 0.05, array.shape)) for name, array in weights.items()}
    return model, SavedModel(ModelFacts(config), weights, tokenizer(), 0)


def pixels(count):
    return np.stack([load_pixels(SCENES[index], CONFIG.input_size) for index in range(count)])


def batch(count, vocabulary=None, **layout):
    layout = dataclasses.replace(LAYOUT, **layout)
    packer = Packer(layout, vocabulary or tokenizer(), EMBEDDER.tokenize, (1, 1, 1), SkipReport())
    rows = [packer.pack(SCENES[i], image, np.random.default_rng(i)) for i, image in enumerate(pixels(count))]
    return jax.tree.map(lambda *parts: np.stack(parts), *rows)


def full_pass_logits(model, saved, rows):
    def forward(weights):
        bound = model.bind(weights)
        return bound.logits(bound(bound.encode(rows.image), rows.regions, rows.text))

    return np.asarray(jax.jit(forward)(variables(saved.weights)))
