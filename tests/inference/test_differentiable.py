import jax
import numpy as np
import pytest
from PIL import Image

from flexrel_jax import InputError, Model
from tests.support.models import pixels, random_model

BOXES = np.float32([[[0, 0, 12, 12], [4, 6, 20, 24]]] * 2)


@pytest.mark.parametrize("attention", ["shared", "literal"])
def test_it_gives_the_embeddings_of_embed(attention):
    model = Model(random_model(attention=attention)[1])
    found = jax.jit(model.embed_pixels)(model.params, pixels(2) / 255, BOXES)
    np.testing.assert_allclose(found, model.embed(pixels(2), BOXES), atol=1e-5)


def test_another_size_is_resized_as_a_file_is():
    model = Model(random_model()[1])
    images = np.random.default_rng(0).integers(60, 200, (1, 50, 37, 3), dtype=np.uint8)
    found = jax.jit(model.embed_pixels)(model.params, images)
    # Pillow rounds a file's pixels to whole levels. Given floats, it does not.
    size = (model.module.config.input_size,) * 2
    channels = [
        Image.fromarray(np.float32(channel)).resize(size, Image.Resampling.BICUBIC)
        for channel in images[0].transpose(2, 0, 1)
    ]
    unrounded = np.stack(channels, axis=-1)[None] / 255
    np.testing.assert_allclose(found, jax.jit(model.embed_pixels)(model.params, unrounded), atol=1e-4)


def test_the_gradient_predicts_a_small_change():
    model = Model(random_model()[1])

    def similarity(images):
        first, second = model.embed_pixels(model.params, images)[:, 0]
        return first @ second

    images = np.float32(pixels(2) / 255)
    value_and_gradient = jax.jit(jax.value_and_grad(similarity))
    _, gradient = value_and_gradient(images)
    slope = np.linalg.norm(gradient)
    step = 0.02 * gradient / slope
    change = value_and_gradient(images + step)[0] - value_and_gradient(images - step)[0]
    assert slope > 0 and change == pytest.approx(0.04 * slope, rel=0.05)


@pytest.mark.quick
def test_wrong_shapes_are_named():
    model = Model(random_model()[1])
    with pytest.raises(InputError, match="images, height, width, 3"):
        model.embed_pixels(model.params, np.zeros((1, 3, 24, 24)))
    with pytest.raises(InputError, match="boxes must have the shape"):
        model.embed_pixels(model.params, pixels(2), BOXES[0])


def test_the_module_runs_with_the_params():
    model = Model(random_model()[1])
    features = model.module.apply({"params": model.params}, pixels(1), method="encode")
    looks = np.asarray(features[0].mean(axis=0))
    np.testing.assert_allclose(looks / np.linalg.norm(looks), model.embed_appearance(pixels(1)[0]), atol=1e-5)
