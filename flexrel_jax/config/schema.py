"""Every config field, with its type and default. docs/configuration.md explains them."""

import dataclasses
import re
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from flexrel_jax import defaults
from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.rows import QUERY_TOKENS
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.models.config import ComputeConfig, ModelConfig

NEWEST_RECIPE = 2  # see recipes.py

Beta = Annotated[float, Field(ge=0, lt=1)]
Length = Annotated[int, Field(ge=1, le=vocabulary.MAX_WORDS)]
Multipliers = tuple[tuple[str, NonNegativeFloat], ...]  # (pattern, factor); the first match decides


@dataclasses.dataclass(frozen=True)
class StyleWeights:
    caption: NonNegativeFloat = 1.0
    label: NonNegativeFloat = 1.0
    anonymous: NonNegativeFloat = 1.0


@dataclasses.dataclass(frozen=True)
class DataConfig:
    train: dict[str, SourceConfig] = dataclasses.field(default_factory=dict)
    eval: SourceConfig = SourceConfig(split="val")
    distractors: SourceConfig = SourceConfig()
    max_regions: PositiveInt = 8
    max_region_tokens: Annotated[int, Field(gt=vocabulary.SEGMENT_OVERHEAD, le=vocabulary.MAX_SEGMENT_TOKENS)] = 32
    token_budget: PositiveInt = 128
    style_weights: StyleWeights = StyleWeights()
    shuffle_block: NonNegativeInt = 0
    lanes: NonNegativeInt = 0
    smallest_crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    mask_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    workers: NonNegativeInt = 0
    cache_features: bool = True
    cache_dir: str = ""

    def __post_init__(self) -> None:
        if self.lanes and not self.shuffle_block:
            raise ValueError("lanes read one block at a time, so they need a shuffle_block, such as 4096")


@dataclasses.dataclass(frozen=True)
class RelationalConfig:
    weight: NonNegativeFloat = 1.0
    queries: PositiveInt = 1
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    text_tokens: Annotated[int, Field(ge=2, le=256)] = 128


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
    learning_rate: PositiveFloat = 1.6e-4
    warmup_steps: NonNegativeInt = 10_000
    weight_decay: NonNegativeFloat = 0.05
    b1: Beta = 0.9
    b2: Beta = 0.95
    clip_norm: PositiveFloat = 1.0
    frozen: tuple[str, ...] = ()
    lr_multipliers: Multipliers = ()
    decay_multipliers: Multipliers = ((".*/kernel", 1.0),)

    def __post_init__(self) -> None:
        for pattern in (*self.frozen, *(pattern for pattern, _ in self.lr_multipliers + self.decay_multipliers)):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"'{pattern}' is not a regular expression: {error}") from error


@dataclasses.dataclass(frozen=True)
class MeshConfig:
    """0 lets FlexRel choose."""

    replica: NonNegativeInt = 0
    fsdp: NonNegativeInt = 0
    tensor: PositiveInt = 1


@dataclasses.dataclass(frozen=True)
class DenseCaptioningConfig:
    boxes: str = "merged"  # or "ground_truth", "proposals" or a file
    frame: Literal["pixels", "grit"] = "pixels"
    lengths: tuple[Length, ...] = ()
    confidence: Literal["mean", "sum", "joint"] = "mean"


@dataclasses.dataclass(frozen=True)
class RetrievalConfig:
    baselines: tuple[Literal["random", "siglip", "siglip_tuned", "dinov2", "generated_caption"], ...] = (
        "random",
        "siglip",
    )
    embedding_files: tuple[str, ...] = ()
    queries: NonNegativeInt = 0
    judge: bool = False
    study_against: str = ""
    siglip: str = defaults.SIGLIP
    dinov2: str = defaults.DINOV2


@dataclasses.dataclass(frozen=True)
class LanguageModelConfig:
    endpoint: str = ""
    model: str = ""
    concurrency: PositiveInt = 4
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 3
    max_tokens: PositiveInt = 4096  # for a reply that runs past the few tokens of its answer, thinking included


@dataclasses.dataclass(frozen=True)
class ExtraTaskConfig:
    """A user's own evaluation task."""

    path: str  # the import path of its class
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class ExtraLossConfig:
    """A user's own term of the training loss."""

    path: str  # the import path of its function
    weight: NonNegativeFloat = 1.0
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class EvalConfig:
    tasks: tuple[str, ...] = ("region_classification", "length_compliance", "relational_retrieval")
    extra_tasks: dict[str, ExtraTaskConfig] = dataclasses.field(default_factory=dict)
    images_per_device: PositiveInt = 8
    loss_images: NonNegativeInt = 256
    slow_task_images: NonNegativeInt = 0
    longest_length: Length = 8
    image_caption_length: Length | Literal[0] = 0
    region_caption_length: Length | Literal[0] = 0
    dense_captioning: DenseCaptioningConfig = DenseCaptioningConfig()
    text_tower: str = defaults.SIGLIP
    detector: str = defaults.DETECTOR
    proposals: PositiveInt = 128
    object_names: str = ""
    retrieval: RetrievalConfig = RetrievalConfig()
    llm: LanguageModelConfig = LanguageModelConfig()
    question_boxes: PositiveInt = 16
    question_attributes: tuple[str, ...] = ()
    stem_answers: bool = False


@dataclasses.dataclass(frozen=True)
class Config:
    recipe: Annotated[int, Field(ge=1, le=NEWEST_RECIPE)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    total_steps: PositiveInt = 400_000
    batch_size: PositiveInt = 4096
    microbatches: PositiveInt = 1
    log_steps: PositiveInt = 100
    ckpt_steps: PositiveInt = 1000
    eval_steps: NonNegativeInt = 0
    keep_checkpoints: PositiveInt = 2
    keep_every_steps: NonNegativeInt = 0
    keep_best: str = "held_out.loss"
    tokenizer: str = ""
    encoder_weights: str = ""
    init_from: str = ""
    model: ModelConfig = ModelConfig()
    compute: ComputeConfig = ComputeConfig()
    mesh: MeshConfig = MeshConfig()
    data: DataConfig = DataConfig()
    relational: RelationalConfig = RelationalConfig()
    extra_losses: dict[str, ExtraLossConfig] = dataclasses.field(default_factory=dict)
    optimizer: OptimizerConfig = OptimizerConfig()
    eval: EvalConfig = EvalConfig()

    def __post_init__(self) -> None:
        needed = self.data.max_region_tokens + QUERY_TOKENS * self.relational.queries
        if self.data.token_budget < needed:
            raise ValueError(f"data.token_budget must be at least {needed}, to hold the longest region and the queries")
        if self.batch_size % self.microbatches:
            raise ValueError(f"batch_size {self.batch_size} is not a multiple of microbatches {self.microbatches}")
        if self.data.mask_share and not self.model.reads_masks:
            raise ValueError("data.mask_share needs a model that reads masks: set model.box_token to pooled")
        for name, source in self.data.train.items():
            if not source.is_given:
                raise ValueError(
                    f"data.train.{name} has no kind or path. The sources are: {', '.join(self.data.train)}"
                )
        for name in self.extra_losses.keys() & {"caption", "relational"}:
            raise ValueError(f"extra_losses.{name} has the name of a built-in loss. Choose another")
