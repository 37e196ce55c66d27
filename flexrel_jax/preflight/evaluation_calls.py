"""The largest call of each kind that evaluation makes of a model, at the sizes that `Predictor` would choose."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.inference import programs
from flexrel_jax.inference.call_sizes import BOX_BUCKETS, CallSizes, Work
from flexrel_jax.inference.decoding import FREE, Prompts
from flexrel_jax.input_pipeline.rows import QUERY_TOKENS, Regions
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS
from flexrel_jax.models.axes import BATCH_AXES
from flexrel_jax.models.backbone import build_model
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.models.weights import describe_weights, variables
from flexrel_jax.preflight.stand_ins import Vocabulary, random_boxes

_CAPTION_STEPS = 96  # of a caption whose length the model chooses
_SAMPLES = 80  # for each box, in the paper's region classification
_SAMPLE_STEPS = 32
_NAME_TOKENS = 9
_STEPS_RUN = 3  # decoding takes all its memory at the start, so the captions are made to end early


class Call(NamedTuple):
    """One of `programs` with all its arguments but the model, the weights and the scene."""

    program: Any
    batch: programs.BoxBatch
    options: dict[str, Any]
    working_bytes: int  # on each device, as estimated


class EvaluationCalls:
    """The calls for one config on one host's devices."""

    def __init__(self, config: Config, mesh: meshes.AnyMesh) -> None:
        self.mesh = mesh
        compute = meshes.compute_for(dataclasses.replace(config.compute, remat="none"), mesh)
        self.model = build_model(config.model, compute)
        self._sizes = CallSizes(self.model, mesh)
        self._vocabulary = Vocabulary(config.model.vocab_size)
        self.images = self._sizes.images(config.eval.images_per_device)

        memory = self._sizes.memory
        names = self._sizes.texts(_NAME_TOKENS)
        special = self._vocabulary.special
        scoring = {"segments": np.zeros((names, _NAME_TOKENS), np.int32), "kinds": self._vocabulary.kinds}
        self.by_name = {
            "decoding": self._decoding(1, _CAPTION_STEPS, draws=None),
            "sampling": self._decoding(_SAMPLES, _SAMPLE_STEPS, programs.Draws(seed=0, top_p=0.9, temperature=1.0)),
            "scoring": self._call(
                programs.log_likelihood, Work(names, memory.reading(_NAME_TOKENS)), **scoring, special=special
            ),
            "embedding": self._call(programs.embed, Work(1, memory.reading(QUERY_TOKENS)), special=special),
        }

    def estimated_bytes(self) -> int:
        """The most memory that any of them takes on a device, with the weights and their copies in a narrower type."""
        memory = self._sizes.memory
        weights = sum(weight.size * weight.dtype.itemsize for weight in jax.tree.leaves(self._variable_shapes()))
        encoding = self.images // self.mesh.size * memory.encoding()
        with_boxes = self.images * memory.scene() + max(call.working_bytes for call in self.by_name.values())
        return weights * 3 // 2 + max(encoding, with_boxes)

    def trace(self) -> dict[str, jax.stages.Traced]:
        """Traces encoding and each of the calls, from shapes alone."""
        by_batch = meshes.by_batch(self.mesh)
        size = self.model.config.input_size
        pixels = jax.ShapeDtypeStruct((self.images, size, size, 3), np.uint8, sharding=by_batch)
        weights = self._variable_shapes()
        with meshes.tracing_for(self.mesh):
            traced = {"encoding": programs.scene_of_pixels.trace(self.model, weights, pixels)}
            shapes = traced["encoding"].out_info
            layers_first = NamedSharding(self.mesh, PartitionSpec(None, BATCH_AXES))
            scene = Scene(_placed(shapes.features, by_batch), _placed(shapes.prefix, layers_first))
            for name, call in self.by_name.items():
                batch = _placed(call.batch, by_batch)
                traced[name] = call.program.trace(self.model, weights, scene, batch, **call.options)
        return traced

    def _variable_shapes(self) -> dict[str, Any]:
        shapes = {name: weight.value for name, weight in describe_weights(self.model).items()}
        return _placed(variables(shapes), meshes.replicated(self.mesh))

    def _decoding(self, prompts: int, steps: int, draws: programs.Draws | None) -> Call:
        forced: Any = np.full((prompts, steps), FREE, np.int32)
        forced[:, _STEPS_RUN] = self._vocabulary.special.end
        any_length: Any = np.ones((prompts, MAX_WORDS), bool)
        return self._call(
            programs.generate,
            Work(prompts, self._sizes.memory.writing(steps)),
            prompts=Prompts(forced, any_length),
            kinds=self._vocabulary.kinds,
            special=self._vocabulary.special,
            draws=draws,
            exact=False,
        )

    def _call(self, program: Any, work: Work, **options: Any) -> Call:
        shape = self._sizes.shape(work, self.images, typical_boxes=2 * BOX_BUCKETS[-1])
        regions: Any = Regions(random_boxes(shape, np.random.default_rng(0)), np.zeros(shape, np.int32))
        images: Any = np.arange(shape.rows, dtype=np.int32)
        working_bytes = shape.rows // self.mesh.size * self._sizes.row_bytes(work, shape.boxes)
        return Call(program, programs.BoxBatch(images, regions), options, working_bytes)


def _placed(arrays: Any, sharding: NamedSharding) -> Any:
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding), arrays)
