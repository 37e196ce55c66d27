"""Exports a run's model as a self-contained folder, with a model card that gives its data and scores."""

from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import all_or_none
from flexrel_jax.storage.export_format import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, write_export
from flexrel_jax.storage.model_card import model_card
from flexrel_jax.storage.saved_models import SavedModel, Step
from flexrel_jax.storage.workdir import Workdir


def export(workdir: Workdir, folder: epath.Path, step: Step = None, trained_only: bool = False) -> SavedModel:
    """Writes the checkpoint of `step`, or else the latest, to a new folder, and returns the model."""
    if (folder / CONFIG_FILE).exists() or (folder / CARD_FILE).exists() or folder == workdir.path:
        raise InputError(f"{folder}: already holds a model or a README. Choose a new folder.")
    saved = workdir.read_model(step)
    with all_or_none(folder / name for name in (saved.facts.tokenizer_file, WEIGHTS_FILE, CARD_FILE)):
        write_export(folder, saved, model_card(workdir, saved), trained_only)
    return saved
