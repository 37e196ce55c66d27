"""Where a run starts from: its own checkpoint, another run, or pretrained weights."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.config.schema import Config
from flexrel_jax.config.validation import as_stored
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.weights import Weights, check_weights
from flexrel_jax.pretrained.siglip.conversion import POSITIONS, load_siglip, resample_positions
from flexrel_jax.storage.any_model import read_starting_model
from flexrel_jax.storage.workdir import Workdir

logger = logging.getLogger(__name__)

# The starts of the keys that fix the weights' meaning, the optimizer state's layout or the content of each batch.
# A source's settings, its options among them, are not here: what counts is the fingerprint of what they read.
_FIXED_FOR_A_RUN = (
    "model.",
    "optimizer.frozen",
    "seed",
    "batch_size",
    "data.max_region",
    "data.token_budget",
    "data.style_weights.",
    "data.shuffle_block",
    "data.lanes",
    "data.smallest_crop",
    "data.mask_share",
    "relational.queries",
    "relational.text_tokens",
)
_ABSENT = "(absent)"


class _Change(NamedTuple):
    key: str
    before: Any
    now: Any

    def __str__(self) -> str:
        return f"{self.key}: {self.before} -> {self.now}"


def config_for(workdir: Workdir, file: ConfigFile, overrides: Mapping[str, Any]) -> Config:
    """Loads a config to train in a workdir. A run that has a checkpoint there keeps the defaults that it began with."""
    config = file.load(overrides)
    if config.recipe == 1 or not workdir.latest_step():
        return config
    return file.load({"recipe": workdir.read_config().recipe, **overrides})


def check_resumable(workdir: Workdir, config: Config, tokenizer: Tokenizer, data: dict[str, Any]) -> None:
    """Refuses a change of architecture, tokenizer, text model or data order, and mentions any other.

    Args:
        workdir: A run that has a checkpoint.
        config: The config to carry on with.
        tokenizer: The tokenizer that this config gives.
        data: Each of its training sources' size, fingerprint and weight, as `run.json` keeps them.
    """
    # Parsing gives the stored config the fields that were added after it was written.
    config_changes = _changes(as_stored(workdir.read_config()), as_stored(config))
    stored = workdir.read_description()
    content_changes = _changes(
        before={"tokenizer": stored["tokenizer"], "data.train": stored["data"]},
        now={"tokenizer": tokenizer.fingerprint, "data.train": data},
    )
    refused = [change for change in config_changes if change.key.startswith(_FIXED_FOR_A_RUN)]
    refused += content_changes
    refused += _text_model_changes(stored["text_model"], config)
    if refused:
        listing = "".join(f"  {change}\n" for change in refused)
        raise InputError(
            f"{workdir.path}: cannot resume, as these differ from the run there:\n{listing}"
            f"Use a new --workdir. To start it from this run's weights, add --config.init_from={workdir.path}"
        )
    if workdir.latest_step() > config.total_steps:
        raise InputError(f"{workdir.path}: is at step {workdir.latest_step()}, past total_steps={config.total_steps}.")
    for change in config_changes:
        logger.info("Changed since the run began: %s", change)


def _text_model_changes(trained_against: str, config: Config) -> list[_Change]:
    """Finds a change of the text model, whose embeddings a trained relational head has learned to match."""
    text_model = config.relational.text_model
    if trained_against and config.relational.weight and text_model != trained_against:
        return [_Change("relational.text_model", trained_against, text_model)]
    return []


def starting_weights(config: Config, tokenizer: Tokenizer, shapes: Weights) -> Weights:
    """Returns those weights of a new run that do not start at random. `shapes` describes all of its weights."""
    if config.init_from:
        return _weights_of_earlier_model(config, tokenizer, shapes)
    if config.encoder_weights:
        logger.info("Loading the encoder from %s", config.encoder_weights)
        return load_siglip(config.encoder_weights, config.model.encoder, config.model.input_size)
    return {}


def _weights_of_earlier_model(config: Config, tokenizer: Tokenizer, shapes: Weights) -> Weights:
    """Reads `init_from`. It may lack weights that this model adds, but each one that it has must fit."""
    saved = read_starting_model(config.init_from)
    if saved.tokenizer.fingerprint != tokenizer.fingerprint:
        raise InputError(
            f"{config.init_from}: has another tokenizer than '{config.tokenizer}'. Pass --config.tokenizer="
        )
    positions = resample_positions(saved.weights[POSITIONS], config.model.grid)
    weights = saved.weights | {POSITIONS: positions}
    carried_over = {name: shape for name, shape in shapes.items() if name in weights}
    check_weights(weights, carried_over, config.init_from)

    logger.info("Starting with the weights of %s (its step %d)", config.init_from, saved.step)
    for change in _changes(dataclasses.asdict(saved.config), dataclasses.asdict(config.model)):
        logger.info("Changed from that run: model.%s", change)
    fresh = sorted(shapes.keys() - weights.keys())
    if fresh:
        logger.info("That run lacks these weights, which start fresh: %s", ", ".join(fresh))
    return weights


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[_Change]:
    """Lists the values that differ between two nested dicts, in the order of their dotted keys."""
    before = flatten_keys(before)
    now = flatten_keys(now)
    compared = [_Change(key, before.get(key, _ABSENT), now.get(key, _ABSENT)) for key in sorted(before | now)]
    return [change for change in compared if change.before != change.now]
