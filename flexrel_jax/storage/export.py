"""Writes a run's model as a self-contained folder."""

import dataclasses
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json, write_atomically, write_json
from flexrel_jax.storage import saved_models
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.storage.workdir import Workdir

_CARD = """\
---
library_name: flexrel
pipeline_tag: image-to-text
---

# A FlexRel model

It captions any box of an image at a length you choose, and embeds images by their relations.

```python
import flexrel_jax

model = flexrel_jax.load("PATH_OR_ID")
model.caption("photo.jpg", boxes=[40, 30, 200, 180], length=[1, 4, 8])
```

{weights:,} weights: a ViT-{config.encoder.variant} encoder at {config.input_size} px, and a decoder of \
{config.decoder.depth} layers and width {config.decoder.width}. Step {step:,} of a run on {data}.

## Scores

{scores}
"""


def _scores(workdir: Workdir, saved: SavedModel) -> str:
    path = workdir.evaluation / "details.json"
    details: dict[str, Any] = read_json(path) if path.exists() else {}
    if details.get("model", {}).get("fingerprint") != saved.fingerprint:
        return "This checkpoint has not been evaluated."
    supervised = " Supervised: the model was trained on this dataset's class labels." * details["supervised"]
    rows = [
        f"| {name} | {task['images']:,} | {metric} | {score['value']:.3f} | {score['low']:.3f} to {score['high']:.3f} |"
        for name, task in details["tasks"].items()
        for metric, score in task["scores"].items()
    ]
    head = ["| Task | Images | Metric | Score | 95% interval |", "|---|---|---|---|---|"]
    return "\n".join([f"On the `{details['split']}` split.{supervised}", "", *head, *rows])


def export(workdir: Workdir, folder: epath.Path, step: int | None = None) -> SavedModel:
    if (folder / saved_models.CONFIG_FILE).exists() or (folder / "README.md").exists() or folder == workdir.path:
        raise InputError(f"{folder}: already holds a model or a README. Choose a new folder.")
    saved = workdir.read_model(step)
    weights = {name: np.asarray(weight, order="C") for name, weight in saved.weights.items()}
    write_atomically(folder / saved_models.WEIGHTS_FILE, safetensors.numpy.save(weights))
    write_atomically(folder / saved_models.TOKENIZER_FILE, saved.tokenizer.model)
    data = ", ".join(f"{name} ({own['images']:,} images)" for name, own in workdir.read_description()["data"].items())
    size, scores = sum(weight.size for weight in weights.values()), _scores(workdir, saved)
    card = _CARD.format(weights=size, config=saved.config, step=saved.step, data=data, scores=scores)
    write_atomically(folder / "README.md", card.encode())
    about = {"format_version": saved_models.EXPORT_VERSION, "step": saved.step, **dataclasses.asdict(saved.facts)}
    write_json(folder / saved_models.CONFIG_FILE, about)  # last: a folder that has it is whole
    return saved
