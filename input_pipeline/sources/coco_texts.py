"""Finds the texts of an annotation in COCO's layout: its class, its caption, or what was typed for it in CVAT."""

from typing import NamedTuple

from flexrel_jax.input_pipeline.formats.tables import pick
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.box_tables import TEXT_NAMES
from flexrel_jax.input_pipeline.sources.coco_file import Annotation, CocoFile
from flexrel_jax.input_pipeline.support.skips import SkipReport


class FileKind(NamedTuple):
    """What one annotation file holds."""

    has_labels: bool
    caption_style: Style | None  # None leaves any `caption` unread
    required: tuple[str, ...]  # the keys that its annotations have


class AnnotationTexts:
    """Reads the texts of one file's annotations. `attribute` names CVAT's, if it has none of the usual names."""

    def __init__(self, file: CocoFile, kind: FileKind, attribute: str, skips: SkipReport) -> None:
        self._kind = kind
        self._attribute_names = (attribute,) if attribute else TEXT_NAMES
        self._skips = skips
        has_captions = kind.caption_style is not None and any("caption" in entry for entry in file.annotations)
        # GRiT's files put every captioned box in one category, "object".
        reads_labels = kind.has_labels and not (has_captions and len(file.categories) <= 1)
        self._categories = _category_names(file) if reads_labels else {}
        self.class_names = list(dict.fromkeys(self._categories.values()))

    def of(self, annotation: Annotation) -> list[tuple[str, Style]]:
        texts = []
        if (category := annotation.get("category_id")) in self._categories:
            texts.append((self._categories[str(category)], Style.LABEL))
        if self._kind.caption_style is not None and ("caption" in annotation or not self._categories):
            texts.append((annotation.get("caption") or "", self._kind.caption_style))
        typed = self._typed_text(annotation) if self._kind.has_labels else ""
        if typed and (typed, Style.CAPTION) not in texts:  # a labelled dataset has its caption in both places
            texts.append((typed, Style.CAPTION))
        return texts

    def _typed_text(self, annotation: Annotation) -> str:
        typed = {name: value for name, value in (annotation.get("attributes") or {}).items() if isinstance(value, str)}
        chosen = pick(typed, {"text": self._attribute_names})
        if not chosen:
            for name in filter(typed.get, typed):
                self._skips.warn("attribute that is not read as a caption (choose it with text_column)", f"'{name}'")
        return chosen.get("text", "").strip()


def _category_names(file: CocoFile) -> dict[str, str]:
    """Names the categories by id, without a parent that has no boxes of its own, such as Roboflow adds."""
    used = {annotation.get("category_id") for annotation in file.annotations}
    names = {}
    parents = {str(entry.get("supercategory")): entry["id"] for entry in file.categories}
    for category in file.categories:
        is_parent = parents.get(category["name"], category["id"]) != category["id"]
        if category["id"] in used or not is_parent:
            name = category["name"].strip()
            names[category["id"]] = name.replace("_", " ") if file.is_lvis else name
    return names
