"""Writes the model card of an export, which gives its data and scores."""

import re

from flexrel_jax.input_pipeline.support.files import read_json
from flexrel_jax.storage.best_checkpoint import scores_in
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.storage.workdir import Workdir

# Any punctuation may be markup, except an underscore inside a word.
_PUNCTUATION = re.compile(r"[!-/:-@\[-^`{-~]|(?<![^\W_])_|_(?![^\W_])")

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


def model_card(workdir: Workdir, saved: SavedModel) -> str:
    """The Markdown of a card for one checkpoint of a run."""
    sources = workdir.read_description()["data"]
    return _CARD.format(
        weights=sum(weight.size for weight in saved.weights.values()),
        config=saved.config,
        step=saved.step,
        data=", ".join(f"{_as_text(name)} ({source['images']:,} images)" for name, source in sources.items()),
        scores=_scores_section(workdir, saved),
    )


def _scores_section(workdir: Workdir, saved: SavedModel) -> str:
    """Tabulates the run's last evaluation in Markdown, if it was of this very checkpoint."""
    path = workdir.evaluation / "details.json"
    details = read_json(path) if path.exists() else {}
    if details.get("model", {}).get("fingerprint") != saved.fingerprint:
        return _logged_scores(workdir, saved.step) or "This checkpoint has not been evaluated."

    introduction = f"On the {_as_text(details['split'])} split."
    if details["supervised"]:
        introduction += " Supervised: the model was trained on this dataset's class labels."
    lines = [introduction, "", "| Task | Images | Metric | Score | 95% interval |", "|---|---|---|---|---|"]
    for name, task in details["tasks"].items():
        for metric, score in task["scores"].items():
            interval = f"{score['low']:.3f} to {score['high']:.3f}"
            cells = [_as_text(name), f"{task['images']:,}", _as_text(metric), f"{score['value']:.3f}", interval]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _logged_scores(workdir: Workdir, step: int) -> str:
    """Tabulates what was scored in the middle of the run, of which the intervals are not kept."""
    scores: dict[str, float] = {}
    for entry in workdir.read_metrics():
        if entry["step"] == step:
            scores |= scores_in(entry)
    rows = [f"| {_as_text(name)} | {value:.3f} |" for name, value in scores.items()]
    return "\n".join(["As logged during training.", "", "| Metric | Score |", "|---|---|", *rows]) if rows else ""


def _as_text(name: str) -> str:
    """Escapes a name from a config, so that Markdown shows it as it was typed."""
    return _PUNCTUATION.sub(r"\\\g<0>", " ".join(name.split()))
