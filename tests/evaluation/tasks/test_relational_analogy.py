import numpy as np
import pytest

from flexrel_jax.evaluation.tasks import relational_analogy
from flexrel_jax.evaluation.tasks.relational_analogy import Analogies
from flexrel_jax.input_pipeline.sources.flickr import RelatedPair
from tests.support.flickr import write_flickr_image


def pair(relations, nouns):
    return RelatedPair((0, 0, 1, 1), frozenset(relations.split(",")), frozenset(nouns.split()))


def at_angles(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


@pytest.mark.quick
def test_a_worked_example():
    analogies = Analogies(
        [
            [pair("riding", "man horse"), pair("holding", "girl cup")],
            [pair("riding", "man bike")],
            [pair("riding,sitting on", "boy camel")],
            [pair("holding", "woman kite")],
        ]
    )
    # The first pair is nearer to the second, of its own image, and to the third, of its own noun, than to the fourth.
    ours = analogies.nearest(at_angles(0, 5, 8, 20, 90) * [[1], [1], [1], [0.1], [9]])
    looks = analogies.nearest(at_angles(0, 90, 91, 180, 1))
    assert ours == [3, 2, 1, 2, 3]
    assert looks == [4, 2, 1, 2, 0]

    estimates = analogies.estimates({"flexrel": ours, "siglip": looks})
    chance = np.mean([1 / 2, 1 / 3, 1 / 3, 2 / 4, 1 / 4])
    assert {name: estimate.value for name, estimate in estimates.items()} == pytest.approx(
        {
            "same_relation": 2 / 5,
            "same_relation_siglip": 1 / 5,
            "same_relation_chance": chance,
            "gain_over_siglip": 1 / 5,
            "gain_over_chance": 2 / 5 - chance,
        }
    )
    # Paired: no resample has the baseline ahead, since it is right only where we are.
    assert estimates["gain_over_siglip"].low == 0
    assert estimates["gain_over_siglip"].high > 1 / 5


@pytest.mark.quick
def test_a_pair_with_no_candidate_is_no_query():
    pairs = [[pair("riding", "man horse")], [pair("riding", "man bike")], [pair("feeding", "girl horse")]]
    assert Analogies(pairs).queries == [1, 2]


class CropShapes:
    """Stands in for SigLIP and DINOv2, and embeds a crop as its width and height."""

    def __init__(self, name):
        pass

    def embed(self, images):
        return np.array([image.size for image in images], float)

    def tokens(self, images):
        return self.embed(images)[:, None]


def test_it_embeds_each_union_box_and_its_crop(evaluate, saved_predictions, model, tmp_path, monkeypatch):
    monkeypatch.setattr(relational_analogy, "Siglip", CropShapes)
    monkeypatch.setattr(relational_analogy, "Dino", CropShapes)
    root = tmp_path / "flickr"
    wide = [(1, 1, 1, 100, 50), (2, 101, 1, 200, 50)]
    tall = [(1, 1, 1, 50, 50), (2, 1, 51, 50, 100)]
    images = [
        ("[/EN#1/people A man] rides [/EN#2/animals a horse] .", wide),
        ("[/EN#1/people A man] wearing [/EN#2/clothing a hat] .", wide),
        ("[/EN#1/people A girl] is riding [/EN#2/vehicles a bike] .", wide),
        ("[/EN#1/people A boy] holds [/EN#2/other a kite] .", tall),
    ]
    for image_id, (sentence, boxes) in enumerate(images):
        write_flickr_image(root, image_id, [sentence], boxes, split="test")

    data = ["--config.data.eval.kind=flickr", f"--config.data.eval.path={root}", "--config.data.eval.split=test"]
    results = evaluate(*data, tasks="relational_analogy").results["relational_analogy"]
    assert results["same_relation_siglip"] == results["same_relation_dinov2"] == pytest.approx(2 / 3)
    assert results["same_relation_chance"] == pytest.approx(1 / 3)
    assert results["gain_over_dinov2"] == pytest.approx(results["same_relation"] - 2 / 3)

    predictions = [prediction for prediction in saved_predictions("relational_analogy") if prediction]
    assert [prediction["siglip"] for prediction in predictions] == [[[80, 20]], [[80, 20]], [[20, 40]]]
    expected = model.embed(root / "flickr30k-images/3.jpg", [[0, 0, 20, 40]])
    np.testing.assert_allclose(predictions[-1]["flexrel"], expected, atol=2e-2)


def test_other_data_is_left_out_with_the_reason(evaluate):
    assert "None of eval.tasks can be run" in evaluate(tasks="relational_analogy", status=1).err
