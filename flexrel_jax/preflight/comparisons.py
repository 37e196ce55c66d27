"""Runs the same work on the fast path and on the plain one, and measures how far apart the results are.

The fast path is what a run uses: its precision, its attention kernel and all its devices. The plain one is float32
with no fused kernel, whole attention matrices and all logits at once, on one device.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.inference import programs
from flexrel_jax.inference.decoding import Prompts
from flexrel_jax.input_pipeline.rows import Regions, Row
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS
from flexrel_jax.models.backbone import build_model
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import Weights, variables
from flexrel_jax.preflight.stand_ins import Vocabulary, random_boxes, random_pixels
from flexrel_jax.training.optimizer import TrainState
from flexrel_jax.training.program import TrainProgram

_PLAIN_ROWS = 4
_IMAGES = 2
_BOXES = 2
_STEPS = 8


class Step(NamedTuple):
    """What one train step found."""

    loss: float
    gradients: Weights


class Inference(NamedTuple):
    log_probs: np.ndarray  # of given tokens, written one by one
    embeddings: np.ndarray


def relative_error(found: Any, expected: Any) -> float:
    """The length of the difference of two trees of arrays, as a share of the second's length."""
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
    squares = np.array([(_sum_of_squares(np.subtract(one, other)), _sum_of_squares(other)) for one, other in pairs])
    difference, length = np.sqrt(squares.sum(axis=0))
    return float(difference / max(length, 1e-30))


def _sum_of_squares(array: np.ndarray) -> float:
    return float(np.square(array).sum(dtype=np.float64))


def gradient_error(found: Weights, expected: Weights) -> float:
    """The worst `relative_error` among the model's parts, since one part's large gradient would hide another's."""
    errors = []
    for part in {name.partition("/")[0] for name in expected if "/" in name}:
        names = [name for name in expected if name.startswith(f"{part}/")]
        errors.append(relative_error([found[name] for name in names], [expected[name] for name in names]))
    return float(np.max(errors))


def distinct_row_count(batch_size: int) -> int:
    return math.gcd(batch_size, _PLAIN_ROWS)


def repeated(rows: Row[np.ndarray], positions: list[int]) -> Row[np.ndarray]:
    """Some positions of a batch that repeats a few rows, and has the same loss as they have alone.

    Only the first copy of a row has queries, since more would add negatives to the relational loss.
    """
    count = len(rows.targets)
    batch = jax.tree.map(lambda array: array[np.mod(positions, count)], rows)
    batch.queries.valid[np.array(positions) >= count] = False
    return batch


def plain_step(program: TrainProgram, weights: Weights, text_weights: Weights, rows: Row[np.ndarray]) -> Step:
    """Computes the loss and the gradients of a few rows on the plain path."""
    compute = dataclasses.replace(FLOAT32, remat="full")
    config = dataclasses.replace(program.config, compute=compute, microbatches=1, batch_size=len(rows.targets))
    plain = TrainProgram(config, _one_device(), relational=program.objective.text_embedder is not None)
    objective = dataclasses.replace(plain.objective, longest_segment=0, loss_in_chunks=False)
    trained = plain.optimizer.trained(weights)
    frozen = {name: weight for name, weight in weights.items() if name not in trained}
    inputs = jax.device_put((trained, frozen, text_weights, rows), meshes.replicated(plain.mesh))
    gradients, losses = jax.device_get(jax.jit(objective.gradients)(*inputs))
    return Step(float(losses["loss"]), gradients)


def read_first_step(program: TrainProgram, state: TrainState, metrics: dict[str, Any]) -> Step:
    """Recovers the first step's gradients from Adam's moments, so that the step that is checked is the real one."""
    optimizer = program.optimizer
    unclipping = max(1.0, float(metrics["grad_norm"]) / optimizer.clip_norm)
    moments = meshes.to_host(state.first_moments)
    gradients = {name: moment * (unclipping / (1 - optimizer.b1)) for name, moment in moments.items()}
    return Step(float(metrics["loss"]), gradients)


def plain_inference(model: FlexRel, weights: Weights) -> Inference:
    return inference(build_model(model.config, FLOAT32), weights, _one_device())


def inference(model: FlexRel, weights: Weights, mesh: Mesh) -> Inference:
    """Decodes and embeds the same few boxes on each of the devices. Each result has a leading axis of devices."""
    rng = np.random.default_rng(0)
    vocabulary = Vocabulary(model.config.vocab_size)
    pixels = np.stack([random_pixels(model.config.input_size, rng) for _ in range(_IMAGES)])
    regions = Regions(random_boxes((_IMAGES, _BOXES), rng), np.zeros((_IMAGES, _BOXES), np.int32))
    # The tokens are given, because free decoding may part ways at a near tie.
    prompts: Any = rng.integers(vocabulary.words, size=(1, _STEPS), dtype=np.int32), np.ones((1, MAX_WORDS), bool)

    pixels, regions = jax.tree.map(lambda array: np.concatenate([array] * mesh.size), (pixels, regions))
    images: Any = np.arange(len(pixels), dtype=np.int32)
    pixels, batch = jax.device_put((pixels, programs.BoxBatch(images, regions)), meshes.by_batch(mesh))
    placed = jax.device_put(variables(weights), meshes.replicated(mesh))
    with meshes.tracing_for(mesh):
        scene = programs.scene_of_pixels(model, placed, pixels)
        inputs = (model, placed, scene, batch)
        decode = functools.partial(programs.generate, kinds=vocabulary.kinds, draws=None, exact=False)
        log_probs = np.asarray(decode(*inputs, prompts=Prompts(*prompts), special=vocabulary.special).log_probs)
        embeddings = np.asarray(programs.embed(*inputs, special=vocabulary.special))
    # An untrained model finds all tokens about as likely, so what counts is how it departs from that.
    departures = log_probs + math.log(model.config.vocab_size)
    return Inference(departures.reshape(mesh.size, -1), embeddings.reshape(mesh.size, -1))


def _one_device() -> Mesh:
    return meshes.replica_mesh(jax.local_devices()[:1])
