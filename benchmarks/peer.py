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


class Peer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        vision, text = config.encoder.size, config.decoder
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
        self.decoder = transformers.GPT2Model(
            transformers.GPT2Config(
                vocab_size=config.vocab_size,
                n_embd=text.width,
                n_layer=text.depth,
                n_head=text.heads,
                n_inner=text.mlp,
                activation_function="gelu_pytorch_tanh",
                **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
                **dict.fromkeys(("bos_token_id", "eos_token_id"), 1),
                attn_implementation="sdpa",
            )
        )
        self.projection, self.box = nn.Linear(vision.width, text.width), nn.Linear(4, text.width)
        self.head = nn.Linear(text.width, config.vocab_size)

    def compile_parts(self, *kinds: str) -> None:
        """Compiling the repeated block, and not the whole stack, is PyTorch's advice for deep models."""
        for module in self.modules():
            if type(module).__name__ in kinds:
                module.compile()

    def sequences(self, pixels: torch.Tensor, boxes: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        patches = self.projection(self.encoder(pixels / 127.5 - 1).last_hidden_state)
        parts = (
            patches.repeat_interleave(len(boxes) // len(pixels), 0),
            self.box(boxes)[:, None],
            self.decoder.wte(tokens),
        )
        return torch.cat(parts, dim=1)


def build(config: ModelConfig, case: Case, images: int, compiled: bool = True) -> Callable[[], object]:
    torch.manual_seed(0)
    torch.compiler.reset()
    model, size, regions = Peer(config).to(DEVICE), config.input_size, images * case.regions
    pixels = torch.randint(256, (images, 3, size, size), dtype=torch.uint8, device=DEVICE)
    boxes, targets = (
        torch.rand(regions, 4, device=DEVICE),
        torch.randint(config.vocab_size, (regions, REGION_TOKENS), device=DEVICE),
    )
    if compiled:  # a block that writes to the cache would compile once a layer and step
        model.compile_parts("SiglipEncoderLayer", "GPT2Block" if case.trains else "GPT2MLP")

    def text_loss(states: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model.head(states).flatten(0, 1).float(), targets.flatten())

    if case.trains:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.95), weight_decay=0.05, fused=True)
        loss_of: Any = torch.compile(text_loss) if compiled else text_loss

        def train() -> float:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                states = model.decoder(inputs_embeds=model.sequences(pixels, boxes, targets[:, :-1]), use_cache=False)
                loss = loss_of(states.last_hidden_state[:, -REGION_TOKENS:])
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            return loss.item()

        return train

    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    model.eval().to(dtype)

    @torch.no_grad()
    def decode() -> object:
        output = model.decoder(inputs_embeds=model.sequences(pixels, boxes.to(dtype), targets[:, :1]), use_cache=True)
        written = [model.head(output.last_hidden_state[:, -1:]).argmax(-1)]
        while len(written) < DECODED_TOKENS:
            output = model.decoder(written[-1], past_key_values=output.past_key_values, use_cache=True)
            written.append(model.head(output.last_hidden_state).argmax(-1))
        return torch.cat(written, dim=1).cpu()

    return decode


def matrix_product(size: int) -> Callable[[], object]:
    matrix = torch.randn(size, size, device=DEVICE, dtype=torch.bfloat16 if DEVICE == "cuda" else torch.float32)
    return lambda: (matrix @ matrix)[0, 0].item()


def device() -> tuple[str, int | None]:
    return (torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()) if DEVICE == "cuda" else ("cpu", None)
