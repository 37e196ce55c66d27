"""Prints how far the gradients of the full model's settings are from the plain ones. It needs 8 devices."""

import json

import jax
import numpy as np

from flexrel_jax.config.schema import MeshConfig
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import describe_weights
from flexrel_jax.training.step import Objective
from tests.support.models import CONFIG, EMBEDDER, batch, random_model

PLAIN = ComputeConfig("float32", "xla", scan=False, remat="none")


def plain_gradients(weights, rows):
    objective = Objective(FlexRel(CONFIG, PLAIN), EMBEDDER.module)
    return jax.device_get(jax.jit(objective.gradients)(weights, {}, EMBEDDER.weights, rows)[0])


def sharded_gradients(weights, rows, dtype, remat):
    model = FlexRel(CONFIG, ComputeConfig(dtype, "xla", scan=True, remat=remat))
    mesh = meshes.build_mesh(MeshConfig(replica=2, fsdp=2, tensor=2), CONFIG, jax.devices())
    shapes = meshes.sharded_shapes(describe_weights(model), mesh)
    weights = {name: meshes.place(weights[name], shape.sharding) for name, shape in shapes.items()}

    def gradients(weights, rows):
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return Objective(model, EMBEDDER.module, microbatches=2).gradients(weights, {}, EMBEDDER.weights, rows)[0]

    return jax.device_get(jax.jit(gradients)(weights, jax.device_put(rows, meshes.by_batch(mesh))))


def relative_errors(found, expected):
    """By weight and over all. Attention's key biases are left out, since their true gradient is zero."""
    names = [name for name in expected if not name.endswith("key/bias")]
    errors = np.array([np.linalg.norm(found[name] - expected[name]) for name in names], float)
    sizes = np.array([np.linalg.norm(expected[name]) for name in names], float)
    return dict(zip(names, errors / sizes, strict=True)) | {"all": np.linalg.norm(errors) / np.linalg.norm(sizes)}


if __name__ == "__main__":
    weights = random_model()[1].weights
    rows = batch(8)
    expected = plain_gradients(weights, rows)
    report = {}
    for dtype, remat in (("float32", "full"), ("float32", "matmuls"), ("bfloat16", "full")):
        report[f"{dtype} {remat}"] = relative_errors(sharded_gradients(weights, rows, dtype, remat), expected)
    print(json.dumps(report))
