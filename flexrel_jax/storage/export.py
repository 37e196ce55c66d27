"""Exports a run's model as a self-contained folder, with a model card that gives its data and scores."""

from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import all_or_none, read_json
from flexrel_jax.storage.export_format import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, write_export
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


def export(workdir: Workdir, folder: epath.Path, step: int | None = None, trained_only: bool = False) -> SavedModel:
    """Writes the checkpoint of `step`, or else the latest, to a new folder, and returns the model."""
    if (folder / CONFIG_FILE).exists() or (folder / CARD_FILE).exists() or folder == workdir.path:
        raise InputError(f"{folder}: already holds a model or a README. Choose a new folder.")
    saved = workdir.read_model(step)
    with all_or_none(folder / name for name in (saved.facts.tokenizer_file, WEIGHTS_FILE, CARD_FILE)):
        write_export(folder, saved, _model_card(workdir, saved), trained_only)
    return saved


def _model_card(workdir: Workdir, saved: SavedModel) -> str:
    sources = workdir.read_description()["data"]
    return _CARD.format(
        weights=sum(weight.size for weight in saved.weights.values()),
        config=saved.config,
        step=saved.step,
        data=", ".join(f"{name} ({source['images']:,} images)" for name, source in sources.items()),
        scores=_scores_section(workdir, saved),
    )


def _scores_section(workdir: Workdir, saved: SavedModel) -> str:
    """Tabulates the run's last evaluation in Markdown, if it was of this very checkpoint."""
    path = workdir.evaluation / "details.json"
    details = read_json(path) if path.exists() else {}
    if details.get("model", {}).get("fingerprint") != saved.fingerprint:
        return "This checkpoint has not been evaluated."

    introduction = f"On the `{details['split']}` split."
    if details["supervised"]:
        introduction += " Supervised: the model was trained on this dataset's class labels."
    lines = [introduction, "", "| Task | Images | Metric | Score | 95% interval |", "|---|---|---|---|---|"]
    for name, task in details["tasks"].items():
        for metric, score in task["scores"].items():
            interval = f"{score['low']:.3f} to {score['high']:.3f}"
            lines.append(f"| {name} | {task['images']:,} | {metric} | {score['value']:.3f} | {interval} |")
    return "\n".join(lines)
