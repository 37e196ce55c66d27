import jax
import numpy as np

from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.input_pipeline.vocabulary import SPECIAL_TOKEN_COUNT, SpecialTokens, TokenKinds
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.training.step import Objective
from tests.support.models import CONFIG, batch, pixels, random_model, tokenizer

ROWS_BY_TOKEN = {"tokens/embedding": 0, "caption_head/kernel": 1, "caption_head/bias": 0}


class SpecialTokensLast(Tokenizer):
    """The usual vocabulary, turned round so that id 0 is text."""

    def __init__(self):
        kinds = TokenKinds(*(np.roll(kind, -SPECIAL_TOKEN_COUNT) for kind in tokenizer().kinds))
        super().__init__(b"", SpecialTokens.starting_at(CONFIG.vocab_size - SPECIAL_TOKEN_COUNT), kinds)

    def _split(self, text):
        return [token - SPECIAL_TOKEN_COUNT for token in tokenizer().encode(text).tokens]

    def _join(self, tokens):
        return tokenizer().decode(token + SPECIAL_TOKEN_COUNT for token in tokens)


def test_a_model_with_its_ids_in_another_order_trains_and_writes_the_same():
    model, usual = random_model()
    turned = {name: np.roll(usual.weights[name], -SPECIAL_TOKEN_COUNT, axis) for name, axis in ROWS_BY_TOKEN.items()}
    other = SavedModel(usual.facts, usual.weights | turned, SpecialTokensLast(), 0)
    loss = jax.jit(lambda weights, rows: Objective(model, None).gradients({}, weights, {}, rows)[1]["loss"])

    def outputs(saved):
        predictor = Predictor(saved, FLOAT32)
        scene = predictor.scene(pixels(1))
        boxes = [np.float32([[0, 0, 0.5, 0.5]])]
        ((written,),) = predictor.generate(scene, boxes, [Prompt(3), Prompt(prefix="a red")], exact=True)
        (scores,) = predictor.log_likelihood(scene, boxes, ["a red circle"], Style.CAPTION)
        texts = [generation.text for generation in written]
        return texts, [scores.item(), loss(saved.weights, batch(2, saved.tokenizer))]

    texts, numbers = outputs(other)
    expected_texts, expected_numbers = outputs(usual)
    assert texts == expected_texts
    np.testing.assert_allclose(numbers, expected_numbers, atol=1e-4)
