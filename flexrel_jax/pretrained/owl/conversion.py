"""OWL-ViT and OWLv2, from Hugging Face safetensors."""

import dataclasses

import jax
import numpy as np

from flexrel_jax.models.config import VIT_SIZES, ComputeConfig
from flexrel_jax.models.weights import Weights, weight_shapes
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.clip import clip_text_embedder
from flexrel_jax.pretrained.conversion import Origin, Recipe
from flexrel_jax.pretrained.hub import model_config, model_file, tower_size
from flexrel_jax.pretrained.owl.module import Owl
from flexrel_jax.pretrained.text_embedder import TextEmbedder

_DEFAULT_PATCH = {"owlvit": 32, "owlv2": 16}
_NOT_FOR_DETECTION = ("text_", "visual_projection.", "logit_scale")


@dataclasses.dataclass(frozen=True)
class LoadedOwl:
    """Holds both towers of a detector, and says how it wants its images."""

    module: Owl
    weights: Weights
    text: TextEmbedder
    image_size: int
    pads_to_square: bool  # OWLv2 pads; OWL-ViT squashes


def _recipe(patch: int) -> Recipe:
    recipe = {
        **conversion.torch_patches("patches", "vision_model.embeddings.patch_embedding", patch),
        "class_token": Origin("vision_model.embeddings.class_embedding"),
        "positions": Origin("vision_model.embeddings.position_embedding.weight"),
        **conversion.torch_norm("input_norm", "vision_model.pre_layernorm"),
        **conversion.torch_block("transformer/layers", "vision_model.encoder.layers.{layer}", conversion.CLIP_BLOCK),
        **conversion.torch_norm("norm", "vision_model.post_layernorm"),
        **conversion.torch_norm("merged_norm", "layer_norm"),
        **conversion.torch_linear("embedding", "class_head.dense0"),
        **conversion.torch_linear("shift", "class_head.logit_shift"),
        **conversion.torch_linear("scale", "class_head.logit_scale"),
    }
    for head in ("box_head", "objectness_head"):
        for layer in range(3):
            recipe |= conversion.torch_linear(f"{head}/dense{layer}", f"{head}.dense{layer}")
    return recipe


def load_owl(name: str, compute: ComputeConfig) -> LoadedOwl:
    """Loads an OWL-ViT or OWLv2 model from a folder or a Hugging Face id."""
    config = model_config(name, tuple(_DEFAULT_PATCH))
    kind = config["model_type"]
    vision_config = config.get("vision_config", {})
    image_size = vision_config.get("image_size", 768)
    module = Owl(
        tower_size(vision_config, VIT_SIZES["B"]),
        compute,
        patch=vision_config.get("patch_size", _DEFAULT_PATCH[kind]),
        embedding_size=config.get("projection_dim", 512),
        has_objectness=kind == "owlv2",
    )

    path = model_file(name, "model.safetensors")
    tensors = {key.removeprefix(f"{kind}."): array for key, array in read_safetensors(path).items()}
    image_side = {key: array for key, array in tensors.items() if not key.startswith(_NOT_FOR_DETECTION)}
    shapes = weight_shapes(module, jax.ShapeDtypeStruct((1, image_size, image_size, 3), np.uint8))
    weights = conversion.convert(image_side, _recipe(module.patch), shapes, str(path))
    text = clip_text_embedder(name, config, tensors, dataclasses.replace(compute, attention_kernel="xla"))
    return LoadedOwl(module, weights, text, image_size, pads_to_square=kind == "owlv2")
