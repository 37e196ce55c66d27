"""The same architecture from stock PyTorch and `transformers` parts, as a competent user would write it.

The image is encoded once, and each region is its own decoder sequence. Where the choice is open, the peer gets the
cheaper one: a causal mask throughout, which fused attention likes best; the linear box token; logits for text alone.
"""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

from benchmarks.workloads import DECODED_TOKENS, REGION_TOKENS, Case
from flexrel_jax.models.config import ModelConfig

OutOfMemory = torch.OutOfMemoryError
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32


class Shell(nn.Module):
    """What both peers have around their decoders: a stock SigLIP encoder, the box token and the head."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        vision = config.encoder.size
        text = config.decoder
        self.encoder = transformers.SiglipVisionModel(
            transformers.SiglipVisionConfig(
                hidden_size=vision.width,
                intermediate_size=vision.mlp,
                num_hidden_layers=vision.depth,
                num_attention_heads=vision.heads,
                image_size=config.input_size,
                patch_size=config.encoder.patch,
                vision_use_head=False,
                attn_implementation="sdpa",
            )
        )
        self.projection = nn.Linear(vision.width, text.width)
        self.box = nn.Linear(4, text.width)
        self.head = nn.Linear(text.width, config.vocab_size)

    def compile_parts(self, *kinds: str) -> None:
        """Compiles the modules of these classes. That, and not the whole stack, is PyTorch's advice for deep models."""
        for module in self.modules():
            if type(module).__name__ in kinds:
                module.compile()

    def patches(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.projection(self.encoder(pixels / 127.5 - 1).last_hidden_state)


class Peer(Shell):
    """Has a stock GPT-2 decoder of FlexRel's size."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        text = config.decoder
        self.decoder = transformers.GPT2Model(
            transformers.GPT2Config(
                vocab_size=config.vocab_size,
                n_embd=text.width,
                n_layer=text.depth,
                n_head=text.heads,
                n_inner=text.mlp,
                activation_function="gelu_pytorch_tanh",
                resid_pdrop=0.0,
                embd_pdrop=0.0,
                attn_pdrop=0.0,
                bos_token_id=1,
                eos_token_id=1,
                attn_implementation="sdpa",
            )
        )

    def sequences(self, pixels: torch.Tensor, boxes: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """Embeds one decoder sequence for each box: a copy of its image's patches, the box, and its tokens."""
        patches_by_box = self.patches(pixels).repeat_interleave(len(boxes) // len(pixels), 0)
        return torch.cat([patches_by_box, self.box(boxes)[:, None], self.decoder.wte(tokens)], dim=1)

    def text_states(self, pixels: torch.Tensor, boxes: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        states = self.decoder(inputs_embeds=self.sequences(pixels, boxes, tokens), use_cache=False)
        return states.last_hidden_state[:, -REGION_TOKENS:]


def random_batch(config: ModelConfig, case: Case, images: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Starts a timing afresh, and gives its pixels, and each region's box and tokens."""
    torch.manual_seed(0)
    torch.compiler.reset()
    size = config.input_size
    regions = images * case.regions
    pixels = torch.randint(256, (images, 3, size, size), dtype=torch.uint8, device=DEVICE)
    boxes = torch.rand(regions, 4, device=DEVICE)
    return pixels, boxes, torch.randint(config.vocab_size, (regions, REGION_TOKENS), device=DEVICE)


def build(config: ModelConfig, case: Case, images: int, compiled: bool = True) -> Callable[[], object]:
    """Builds the function to time: one train step or one decoding, on a random batch of `images`."""
    pixels, boxes, tokens = random_batch(config, case, images)
    model = Peer(config).to(DEVICE)
    if compiled:  # a block that writes to the cache would compile once a layer and step
        model.compile_parts("SiglipEncoderLayer", "GPT2Block" if case.trains else "GPT2MLP")
    if case.trains:
        return train_step(model, pixels, boxes, tokens, compiled)
    return _greedy_decoding(model, pixels, boxes, tokens[:, :1])


def train_step(
    model: Shell, pixels: torch.Tensor, boxes: torch.Tensor, targets: torch.Tensor, compiled: bool
) -> Callable[[], float]:
    def text_loss(states: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model.head(states).flatten(0, 1).float(), targets.flatten())

    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.95), weight_decay=0.05, fused=True)
    loss_of: Any = torch.compile(text_loss) if compiled else text_loss

    def train() -> float:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = loss_of(model.text_states(pixels, boxes, targets[:, :-1]))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return train


def _greedy_decoding(
    model: Peer, pixels: torch.Tensor, boxes: torch.Tensor, prompts: torch.Tensor
) -> Callable[[], object]:
    model.eval().to(DTYPE)

    @torch.no_grad()
    def decode() -> object:
        output = model.decoder(inputs_embeds=model.sequences(pixels, boxes.to(DTYPE), prompts), use_cache=True)
        written = [model.head(output.last_hidden_state[:, -1:]).argmax(-1)]
        while len(written) < DECODED_TOKENS:
            output = model.decoder(written[-1], past_key_values=output.past_key_values, use_cache=True)
            written.append(model.head(output.last_hidden_state).argmax(-1))
        return torch.cat(written, dim=1).cpu()

    return decode


def matrix_product(size: int) -> Callable[[], object]:
    matrix = torch.randn(size, size, device=DEVICE, dtype=DTYPE)
    return lambda: (matrix @ matrix)[0, 0].item()


def device() -> tuple[str, int | None]:
    """Gives the device's name and, for a GPU, the most bytes that have been in use on it."""
    if DEVICE == "cuda":
        return torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()
    return "cpu", None
