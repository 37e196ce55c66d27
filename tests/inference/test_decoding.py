import jax
import numpy as np
import pytest

from flexrel_jax.inference import decoding
from flexrel_jax.inference.call_sizes import Work
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.inference.prompts import Prompt, Sampling, encode_prompts
from flexrel_jax.input_pipeline.formats.images import load_pixels
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.rows import Regions, Text
from flexrel_jax.input_pipeline.vocabulary import SPECIAL_TOKEN_COUNT, TokenKinds
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.weights import variables
from flexrel_jax.storage.workdir import Workdir
from tests.support.models import SCENES, pixels, random_model
from tests.support.smolvlm import on_backbone

BOXES = [np.float32([[0, 0, 0.5, 0.5], [0.2, 0.3, 0.9, 1]]), np.float32([[0.1, 0.1, 0.3, 0.8]])]


@pytest.mark.quick
@pytest.mark.parametrize("attention", ["shared", "literal"])
def test_cached_decoding_equals_the_full_forward_pass(attention):
    check_cached_decoding(*random_model(attention=attention))


def test_cached_decoding_equals_the_full_forward_pass_on_a_backbone(tiny_smolvlm):
    check_cached_decoding(*on_backbone(tiny_smolvlm, lora_rank=2))


def check_cached_decoding(model, saved):
    special = saved.tokenizer.special
    is_text = np.ones(model.config.vocab_size, bool)
    is_text[special.pad : special.pad + SPECIAL_TOKEN_COUNT] = False
    kinds = TokenKinds(text=is_text, starts_word=is_text, bare_space=np.zeros_like(is_text))
    prompts = encode_prompts([Prompt(2)], Style.CAPTION, saved.tokenizer)
    regions = Regions(np.stack([BOXES[0]] * 2), np.zeros((2, 2), int))

    @jax.jit
    def both_ways(weights, prompts, kinds):
        bound = model.bind(weights)
        features = bound.encode(pixels(2))
        decoded = decoding.decode(bound, bound.context(bound.scene(features), regions), prompts, kinds, special)
        written, log_probs = (array.reshape(2, 2, -1) for array in decoded)
        tokens = jax.numpy.roll(written, 1, axis=-1).at[..., 0].set(special.box)
        slots, positions = np.indices(tokens.shape)[1:]
        words_left = np.where(positions == 0, 0, np.maximum(3 - positions, 0))  # here every piece is a word
        logits = bound.logits(bound(features, regions, Text(tokens, slots, positions, words_left)))
        return written, log_probs, jax.nn.log_softmax(logits)

    written, log_probs, full = map(np.asarray, both_ways(variables(saved.weights), prompts, kinds))
    live = written != special.pad
    np.testing.assert_allclose(log_probs[live], np.take_along_axis(full, written[..., None], -1)[live, 0], atol=1e-5)
    pieces = is_text[written]
    assert pieces.sum() > 20
    np.testing.assert_array_equal(written[pieces], np.where(is_text, full, -np.inf).argmax(-1)[pieces])


def test_exact_lengths_and_prefixes_hold_even_for_a_random_model():
    predictor = Predictor(random_model()[1], FLOAT32)
    prompts = [Prompt(1), Prompt(7), Prompt(4, "The colour is"), Prompt()]
    for image in predictor.generate(predictor.scene(pixels(2)), BOXES, prompts, sampling=Sampling(), exact=True):
        for captions in image:
            assert [len(caption.text.split()) for caption in captions] == [1, 7, 4, captions[3].length]
            assert captions[2].text.startswith("the colour is ")


def test_a_captions_likelihood_is_the_one_it_was_written_with(trained_run):
    predictor = Predictor(Workdir(trained_run).read_model(), FLOAT32)
    scene = predictor.scene(load_pixels(SCENES[0], 48)[None])
    boxes = [SCENES[0].boxes[1:2]]
    ((captions,),) = predictor.generate(scene, boxes, [Prompt(1), Prompt(4)], exact=True)
    (scores,) = predictor.log_likelihood(scene, boxes, [caption.text for caption in captions], Style.CAPTION)
    np.testing.assert_allclose(scores[0], [c.log_prob + c.length_log_prob for c in captions], atol=1e-4)


def test_a_sample_depends_on_the_seed_and_not_on_the_batch():
    predictor = Predictor(random_model()[1], FLOAT32)

    def sample(boxes, seed):
        return predictor.generate(predictor.scene(pixels(2)), boxes, [Prompt(2)], sampling=Sampling(seed=seed))

    first = sample(BOXES, 0)[0][1][0].text
    assert sample([BOXES[0][::-1], BOXES[0]], 0)[0][0][0].text == first != sample(BOXES, 1)[0][1][0].text


@pytest.mark.quick
def test_the_nucleus_is_the_smallest_set_that_reaches_top_p():
    kept = np.isfinite(decoding.nucleus(np.log([0.1, 0.5, 0.15, 0.25]), 0.8))
    assert kept.tolist() == [False, True, True, True]


def test_a_device_with_little_memory_takes_smaller_calls_to_the_same_results(monkeypatch):
    boxes = [np.tile(image_boxes, (5, 1)) for image_boxes in BOXES]
    texts = ["red", "blue", "green"]
    shapes = []
    scores = []
    for budget in (2**30, 1):
        monkeypatch.setattr("flexrel_jax.distributed.mesh._BYTES_FOR_A_CALL", budget)
        predictor = Predictor(random_model(attention="literal")[1], FLOAT32)
        shapes.append(predictor.sizes.shape(Work(sequences=1, bytes_each=1), images=2, typical_boxes=8))
        scores.append(np.concatenate(predictor.log_likelihood(predictor.scene(pixels(2)), boxes, texts, Style.LABEL)))
    assert shapes == [(2, 4), (1, 1)]
    np.testing.assert_allclose(*scores, atol=1e-4)
