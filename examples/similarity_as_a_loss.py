"""Relational similarity as a loss: changes one image's pixels until it shares another's logic.

python examples/similarity_as_a_loss.py MODEL start.png target.png
"""

import sys
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

import flexrel_jax

STEPS = 10
STEP_SIZE = 0.01  # pixels are from 0 to 1


def main(model_name: str, start: str, target: str) -> None:
    model = flexrel_jax.load(model_name)
    wanted = model.embed(target)

    def similarity(pixels: Float[Array, "height width 3"], params: dict[str, Any]) -> Float[Array, ""]:
        embeddings = model.embed_pixels(params, pixels[None])  # [1 image, 1 box, size]
        return embeddings[0, 0] @ wanted

    similarity_and_gradient = jax.jit(jax.value_and_grad(similarity))
    pixels = np.asarray(Image.open(start).convert("RGB"), np.float32) / 255
    for step in range(STEPS):
        value, gradient = similarity_and_gradient(pixels, model.params)
        print(f"step {step}: similarity {value:.3f}")
        pixels = np.clip(pixels + STEP_SIZE * np.sign(gradient), 0, 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
