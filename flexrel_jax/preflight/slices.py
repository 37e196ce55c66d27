"""Describes a TPU slice that is not here: through the TPU compiler if that is installed, or else by its name alone."""

import importlib.util
import math
import re
from typing import Any, NamedTuple

from jax.experimental import topologies

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.support.errors import InputError

_DEVICE_KINDS = {"v4": "TPU v4", "v5e": "TPU v5 lite", "v5p": "TPU v5", "v6e": "TPU v6 lite"}
# GiB that a program may use on a chip, by the start of JAX's `device_kind`. The first match decides.
_USABLE_MEMORY = {"TPU v4": 30.75, "TPU v5 lite": 15.75, "TPU v5": 95.74, "TPU v6 lite": 31.25}
_CHIPS_PER_HOST = 4
_TOPOLOGY = re.compile(r"(?P<generation>\w+):(?P<sides>[1-9]\d*(x[1-9]\d*){1,2})")


class Hardware(NamedTuple):
    """What a run is planned for. Its meshes are abstract if there is no compiler for it."""

    name: str
    device_kind: str
    mesh: meshes.AnyMesh  # for training
    host_mesh: meshes.AnyMesh  # one host's devices, for evaluation

    @property
    def memory_limit(self) -> int | None:
        for kind, gibibytes in _USABLE_MEMORY.items():
            if self.device_kind.startswith(kind):
                return int(gibibytes * 2**30)
        return None


def tpu_slice(config: Config, topology: str, slices: int) -> Hardware:
    """Describes so many slices of a topology such as "v5e:16x16"."""
    name = topology if slices == 1 else f"{slices} x {topology}"
    if importlib.util.find_spec("libtpu") is None:
        return named_slice(config, name, topology, slices)
    multislice: dict[str, Any] = {"num_slices": slices} if slices > 1 else {}
    try:
        devices = topologies.get_topology_desc(topology, "tpu", **multislice).devices
    except RuntimeError as error:
        raise _not_a_slice(topology, str(error).strip().splitlines()[0]) from error
    return hardware_of(config, name, devices)


def hardware_of(config: Config, name: str, devices: list[Any]) -> Hardware:
    """Describes devices that can be compiled for."""
    mesh = meshes.build_mesh(config.mesh, config.model, devices)
    return Hardware(name, devices[0].device_kind, mesh, meshes.replica_mesh(devices[:_CHIPS_PER_HOST]))


def named_slice(config: Config, name: str, topology: str, slices: int = 1) -> Hardware:
    """Describes slices from their topology's name, with no compiler."""
    parts = _TOPOLOGY.fullmatch(topology)
    if parts is None or parts["generation"] not in _DEVICE_KINDS:
        raise _not_a_slice(topology, f"without the TPU compiler, only {', '.join(_DEVICE_KINDS)} are known.")
    chips = slices * math.prod(map(int, parts["sides"].split("x")))
    shape = meshes.mesh_shape(config.mesh, config.model, chips, slices)
    one_host = meshes.MeshShape(replica=min(chips, _CHIPS_PER_HOST), fsdp=1, tensor=1)
    kind = _DEVICE_KINDS[parts["generation"]]
    return Hardware(name, kind, meshes.abstract_mesh(shape), meshes.abstract_mesh(one_host))


def _not_a_slice(topology: str, reason: str) -> InputError:
    return InputError(f"'{topology}' is not a TPU slice such as v5e:16x16 or v5p:4x4x4: {reason}")
