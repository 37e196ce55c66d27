import math

import pytest
from jax.sharding import AbstractMesh

from flexrel_jax.config.schema import MeshConfig
from flexrel_jax.distributed import mesh
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.config import FLOAT32, ModelConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import describe_weights

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("devices", "slices"), [(1, 1), (3, 1), (6, 1), (8, 1), (256, 1), (16, 4)])
def test_the_default_mesh_suits_any_device_count(devices, slices):
    shape = mesh.mesh_shape(MeshConfig(), ModelConfig(), devices, slices)
    assert math.prod(shape) == devices
    assert shape.replica % slices == 0
    assert ModelConfig().encoder.size.width % shape.fsdp == 0


@pytest.mark.parametrize(
    ("config", "shape"),
    [(MeshConfig(replica=2), (2, 4, 1)), (MeshConfig(fsdp=2, tensor=2), (2, 2, 2)), (MeshConfig(tensor=2), (1, 4, 2))],
)
def test_an_axis_of_0_takes_the_rest(config, shape):
    assert mesh.mesh_shape(config, ModelConfig(), devices=8) == shape


@pytest.mark.parametrize("config", [MeshConfig(replica=16), MeshConfig(fsdp=3), MeshConfig(tensor=16)])
def test_a_mesh_that_does_not_fit_the_devices_is_refused(config):
    with pytest.raises(InputError, match="does not multiply to the 8 device"):
        mesh.mesh_shape(config, ModelConfig(), devices=8)


def test_large_arrays_left_replicated_are_reported(monkeypatch):
    warnings = []
    monkeypatch.setattr(mesh.logger, "warning", lambda text, *values: warnings.append(text % values))
    weights = describe_weights(FlexRel(ModelConfig(), FLOAT32))
    shapes = mesh.sharded_shapes(weights, AbstractMesh((16, 16, 1), ("replica", "fsdp", "tensor"))).values()
    on_a_chip = sum(math.prod(weight.sharding.shard_shape(weight.shape)) for weight in shapes)
    assert not warnings
    assert on_a_chip < sum(weight.size for weight in shapes) / 15
    mesh.sharded_shapes(weights, AbstractMesh((1, 256, 1), ("replica", "fsdp", "tensor")))
    assert "encoder/transformer/layers/mlp/up/kernel (27, 1152, 4304): 535.5 MB" in warnings[0]
