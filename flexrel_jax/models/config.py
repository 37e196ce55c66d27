"""What a model is (`ModelConfig`, stored with its weights) and how it is run (`ComputeConfig`)."""

import dataclasses
from typing import Literal

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.support.errors import unknown_name


def require_positive(config: object, *names: str) -> None:
    for name in names:
        if not getattr(config, name) > 0:
            raise ValueError(f"{name} must be above 0, not {getattr(config, name)}")


@dataclasses.dataclass(frozen=True)
class TowerSize:
    """The size of a transformer."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp: int = 3072

    def __post_init__(self) -> None:
        require_positive(self, "width", "depth", "heads", "mlp")
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")

    @property
    def head_size(self) -> int:
        return self.width // self.heads


# big_vision's names.
VIT_SIZES = {
    "mu": TowerSize(32, 1, 2, 128),
    "Ti": TowerSize(192, 12, 3, 768),
    "S": TowerSize(384, 12, 6, 1536),
    "M": TowerSize(512, 12, 8, 2048),
    "B": TowerSize(768, 12, 12, 3072),
    "L": TowerSize(1024, 24, 16, 4096),
    "So400m": TowerSize(1152, 27, 16, 4304),
    "H": TowerSize(1280, 32, 16, 5120),
    "g": TowerSize(1408, 40, 16, 6144),
    "G": TowerSize(1664, 48, 16, 8192),
}


@dataclasses.dataclass(frozen=True)
class EncoderConfig:
    """The image encoder's size, as a variant such as "So400m/14". A field above 0 replaces the variant's."""

    variant: str = "So400m/14"
    width: int = 0
    depth: int = 0
    heads: int = 0
    mlp: int = 0

    def __post_init__(self) -> None:
        name, _, patch = self.variant.partition("/")
        if name not in VIT_SIZES:
            raise ValueError(str(unknown_name("ViT size", name, VIT_SIZES)).rstrip("."))
        if not patch.isdecimal() or int(patch) == 0:
            raise ValueError(f"variant '{self.variant}' needs a patch size, as in '{name}/16'")
        _ = self.size

    @property
    def patch(self) -> int:
        return int(self.variant.partition("/")[2])

    @property
    def size(self) -> TowerSize:
        named = dataclasses.asdict(VIT_SIZES[self.variant.partition("/")[0]])
        return TowerSize(**{field: getattr(self, field) or value for field, value in named.items()})


@dataclasses.dataclass(frozen=True)
class BackboneConfig:
    """A pretrained vision-language model to build on. `model_settings` fills these in from the model's own files."""

    name: str = ""  # its Hugging Face id or folder; empty is the paper's architecture
    region_grid: int = 2  # a region is shown to the decoder as this many tokens a side
    pixel_shuffle: int = 1  # the connector joins this many patches a side into one token
    key_value_heads: int = 0  # 0 is one for each query head
    rotary_base: float = 10_000.0
    norm_epsilon: float = 1e-6
    before_image: tuple[int, ...] = ()  # the ids that its chat template puts around an image's tokens
    after_image: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require_positive(self, "region_grid", "pixel_shuffle", "rotary_base", "norm_epsilon")


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """The architecture. docs/design.md explains where its defaults depart from the paper."""

    image_size: int = 224
    encoder: EncoderConfig = EncoderConfig()
    decoder: TowerSize = TowerSize()
    vocab_size: int = 32_128  # SigLIP's 32,000 pieces and the special tokens, rounded up to a multiple of 128
    attention: Literal["shared", "literal"] = "shared"
    box_token: Literal["pooled", "linear"] = "pooled"
    styles: bool = True  # False drops the style embedding, as in FlexCap
    predicts_length: bool = True  # False puts no loss on LENGTH-K, as in FlexCap; every caption then needs a length
    countdown: bool = True  # each token is told how many of the K words are left; FlexCap must count them
    embedding_size: int = 384
    backbone: BackboneConfig = BackboneConfig()
    lora_rank: int = 0  # above 0, each matrix of the decoder gets a low-rank update, for text and not for the image

    def __post_init__(self) -> None:
        require_positive(self, "embedding_size")
        if self.grid < 1:
            raise ValueError(f"image_size {self.image_size} is below the patch size, {self.encoder.patch}")
        if self.vocab_size <= vocabulary.SPECIAL_TOKEN_COUNT:
            raise ValueError(f"vocab_size must be above the {vocabulary.SPECIAL_TOKEN_COUNT} special tokens")
        if self.lora_rank < 0:
            raise ValueError(f"lora_rank must be 0 or more, not {self.lora_rank}")
        if self.backbone.name:
            self._check_backbone()

    def _check_backbone(self) -> None:
        if not self.backbone.before_image:
            raise ValueError("a backbone's sizes come from its files: set config.model to model_settings(BACKBONE)")
        if self.attention != "shared":
            raise ValueError("a backbone reads its image before any box, so attention must be 'shared'")
        if self.grid % self.backbone.pixel_shuffle:
            step = self.encoder.patch * self.backbone.pixel_shuffle
            raise ValueError(f"image_size must be a multiple of {step} for this backbone, not {self.image_size}")

    @property
    def reads_masks(self) -> bool:
        """Whether a region is made from the features under it. Otherwise only its box's corners count."""
        return bool(self.backbone.name) or self.box_token == "pooled"

    @property
    def grid(self) -> int:
        return self.image_size // self.encoder.patch

    @property
    def input_size(self) -> int:
        """The side that images are resized to. Pixels that no patch covered would make boxes drift."""
        return self.grid * self.encoder.patch


@dataclasses.dataclass(frozen=True)
class ComputeConfig:
    """How a model is run. No field changes the weights' layout, so all may change between runs."""

    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    attention_kernel: Literal["auto", "xla", "cudnn", "splash"] = "auto"
    scan: bool = True
    remat: Literal["none", "matmuls", "full"] = "full"  # "matmuls" keeps the weight products and recomputes the rest

    def resolve(self, platform: str, compute_capability: float = 0.0) -> "ComputeConfig":
        """Replaces each "auto" by the choice for this hardware. cuDNN's attention needs Ampere or later."""
        dtype = self.dtype
        kernel = self.attention_kernel
        if dtype == "auto":
            dtype = "float32" if platform == "cpu" else "bfloat16"
        if kernel == "auto":
            kernel = "xla"
            if dtype == "bfloat16" and platform == "tpu":
                kernel = "splash"
            if dtype == "bfloat16" and platform == "gpu" and compute_capability >= 8:
                kernel = "cudnn"
        return dataclasses.replace(self, dtype=dtype, attention_kernel=kernel)


FLOAT32 = ComputeConfig("float32", "xla", remat="none")
