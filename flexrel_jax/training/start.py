"""Where a run starts from: its own checkpoint, another run, or pretrained weights."""

import dataclasses
import logging
from typing import Any

from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.schema import Config
from flexrel_jax.config.validation import as_stored
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.weights import Weights, check_weights
from flexrel_jax.pretrained.siglip.conversion import POSITIONS, load_siglip, resample_positions
from flexrel_jax.storage.any_model import read_model
from flexrel_jax.storage.workdir import Workdir

logger = logging.getLogger(__name__)

# These fix the weights' meaning, the optimizer state's layout or the content of each batch.
_FIXED_FOR_A_RUN = (
    "model.",
    "optimizer.frozen",
    "seed",
    "batch_size",
    "data.max_region",
    "data.token_budget",
    "data.style_weights.",
    "data.shuffle_block",
    "relational.queries",
    "relational.text_tokens",
)


def _differences(before: dict[str, Any], now: dict[str, Any]) -> dict[str, str]:
    before, now = flatten_keys(before), flatten_keys(now)
    return {
        key: f"{key}: {before.get(key, '(absent)')} -> {now.get(key, '(absent)')}"
        for key in sorted(before | now)
        if before.get(key) != now.get(key)
    }


def check_resumable(workdir: Workdir, config: Config, tokenizer: Tokenizer, data: dict[str, Any]) -> None:
    """Refuses a change of architecture, tokenizer or data order, and mentions any other."""
    stored = workdir.read_description()
    changes = _differences(as_stored(workdir.read_config()), as_stored(config))
    refused = [change for key, change in changes.items() if key.startswith(_FIXED_FOR_A_RUN)]
    before = {"tokenizer": stored["tokenizer"], "data.train": stored["data"]}
    refused += _differences(before, {"tokenizer": tokenizer.fingerprint, "data.train": data}).values()
    if refused:
        raise InputError(
            f"{workdir.path}: cannot resume, as these differ from the run there:\n  " + "\n  ".join(refused) + "\n"
            f"Use a new --workdir. To start it from this run's weights, add --config.init_from={workdir.path}"
        )
    if workdir.latest_step() > config.total_steps:
        raise InputError(f"{workdir.path}: is at step {workdir.latest_step()}, past total_steps={config.total_steps}.")
    for change in changes.values():
        logger.info("Changed since the run began: %s", change)


def starting_weights(config: Config, tokenizer: Tokenizer, shapes: Weights) -> Weights:
    """Those weights of a new run that do not start at random."""
    if config.init_from:
        saved = read_model(config.init_from)
        if saved.tokenizer.fingerprint != tokenizer.fingerprint:
            raise InputError(
                f"{config.init_from}: has another tokenizer than '{config.tokenizer}'. Pass --config.tokenizer="
            )
        weights = saved.weights | {POSITIONS: resample_positions(saved.weights[POSITIONS], config.model.grid)}
        check_weights(weights, shapes, config.init_from)
        logger.info("Starting from step %d of %s", saved.step, config.init_from)
        for change in _differences(dataclasses.asdict(saved.config), dataclasses.asdict(config.model)).values():
            logger.info("Changed from that run: model.%s", change)
        return weights
    if config.encoder_weights:
        logger.info("Loading the encoder from %s", config.encoder_weights)
        return load_siglip(config.encoder_weights, config.model.encoder, config.model.input_size)
    return {}
