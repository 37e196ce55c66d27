import math

import pytest
from jax.sharding import AbstractMesh

from flexrel_jax.config.schema import MeshConfig
from flexrel_jax.distributed import mesh
from flexrel_jax.models.config import FLOAT32, ModelConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import describe_weights


@pytest.mark.parametrize(("devices", "slices"), [(1, 1), (3, 1), (6, 1), (8, 1), (256, 1), (16, 4)])
def test_the_default_mesh_suits_any_device_count(devices, slices):
    shape = mesh.mesh_shape(MeshConfig(), ModelConfig(), devices, slices)
    assert math.prod(shape) == devices and shape[0] % slices == 0 and 1152 % shape[1] == 0


def test_large_arrays_left_replicated_are_reported(monkeypatch):
    warnings = []
    monkeypatch.setattr(mesh.logger, "warning", lambda text, *values: warnings.append(text % values))
    weights = describe_weights(FlexRel(ModelConfig(), FLOAT32))
    shapes = mesh.sharded_shapes(weights, AbstractMesh((16, 16, 1), ("replica", "fsdp", "tensor"))).values()
    on_a_chip = sum(math.prod(own.sharding.shard_shape(own.shape)) for own in shapes)
    assert not warnings and on_a_chip < sum(own.size for own in shapes) / 15
    mesh.sharded_shapes(weights, AbstractMesh((1, 256, 1), ("replica", "fsdp", "tensor")))
    assert "encoder/transformer/layers/mlp/up/kernel (27, 1152, 4304): 535.5 MB" in warnings[0]
