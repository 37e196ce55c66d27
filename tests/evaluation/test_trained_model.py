import numpy as np

from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport


def test_a_caption_is_of_its_own_box_and_not_of_a_neighbour(model):
    """No two shapes in a scene have one colour, so a model that ignored the box would get one in each scene right."""
    scenes = DrawnScenes(SourceConfig(split="test", max_images=24), SkipReport())
    right = []
    of_a_neighbour = []
    for record in scenes:
        shapes = record.where(np.array([len(text.split()) == 2 for text in record.texts]))  # "red circle"
        colours = [text.split()[0] for text in shapes.texts]
        assert len(set(colours)) == len(colours) > 1
        image = open_image(record)
        captions = model.caption(image, shapes.boxes * (image.size * 2), length=2)
        for colour, caption in zip(colours, captions, strict=True):
            named = caption.caption.split()[0]
            right.append(named == colour)
            of_a_neighbour.append(named != colour and named in colours)

    best_without_the_box = len(scenes) / len(right)
    assert best_without_the_box < 0.35
    assert np.mean(right) > 0.85
    assert np.mean(of_a_neighbour) < 0.1
