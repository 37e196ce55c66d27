"""FlexRel's own design in plain PyTorch, as a competent user would write it: one prefix per image, and packed regions.

In training, one sequence holds an image's patches and all of its regions, under a mask. In decoding, an image's boxes
share its keys and values. It has the first peer's encoder, compilation and optimizer, and the cheaper box token.
"""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from benchmarks import peer
from benchmarks.peer import DEVICE, DTYPE
from benchmarks.workloads import DECODED_TOKENS, REGION_TOKENS, Case
from flexrel_jax.models.config import ModelConfig, TowerSize

Cache = tuple[torch.Tensor, torch.Tensor]  # keys and values: [images heads tokens head_size]


class PackedBlock(nn.Module):
    def __init__(self, size: TowerSize) -> None:
        super().__init__()
        self.heads = size.heads
        self.attention_norm = nn.LayerNorm(size.width)
        self.into_heads = nn.Linear(size.width, 3 * size.width)
        self.out = nn.Linear(size.width, size.width)
        self.mlp = PackedMlp(size)

    def project(self, x: torch.Tensor) -> torch.Tensor:
        """The queries, keys and values of some tokens: [3 images heads tokens head_size]."""
        return self.into_heads(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def finish(self, x: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        return self.mlp(x + self.out(attended.transpose(1, 2).flatten(2)))

    def forward(self, x: torch.Tensor, patches: int, text_mask: torch.Tensor) -> torch.Tensor:
        """Runs patches and text together. The patches need no mask, so they get a call of attention to themselves."""
        queries, keys, values = self.project(x)
        of_patches = scaled_dot_product_attention(*(part[:, :, :patches] for part in (queries, keys, values)))
        of_text = scaled_dot_product_attention(queries[:, :, patches:], keys, values, text_mask)
        return self.finish(x, torch.cat([of_patches, of_text], dim=2))


class PackedMlp(nn.Module):
    def __init__(self, size: TowerSize) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(size.width), nn.Linear(size.width, size.mlp), nn.GELU("tanh"), nn.Linear(size.mlp, size.width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x)


class PackedPeer(peer.Shell):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.decoder.width
        self.tokens = nn.Embedding(config.vocab_size, width)
        self.positions = nn.Embedding(REGION_TOKENS, width)
        self.blocks = nn.ModuleList(PackedBlock(config.decoder) for _ in range(config.decoder.depth))
        self.norm = nn.LayerNorm(width)

    def segments(self, boxes: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """Embeds each box and its tokens: [regions tokens width]."""
        x = torch.cat([self.box(boxes)[:, None], self.tokens(tokens)], dim=1)
        return x + self.positions.weight[: x.shape[1]]

    def text_states(self, pixels: torch.Tensor, boxes: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        patches = self.patches(pixels)
        segments = self.segments(boxes, tokens)
        text = segments.reshape(len(pixels), -1, segments.shape[-1])
        place = torch.arange(text.shape[1], device=DEVICE)
        segment = place // segments.shape[1]
        own_and_earlier = (segment[:, None] == segment) & (place[:, None] >= place)
        mask = nn.functional.pad(own_and_earlier, (patches.shape[1], 0), value=True)
        x = torch.cat([patches, text], dim=1)
        for block in self.blocks:
            x = block(x, patches.shape[1], mask)
        return self.norm(x[:, patches.shape[1] :]).reshape(segments.shape)

    def decode(self, pixels: torch.Tensor, boxes: torch.Tensor, prompts: torch.Tensor) -> torch.Tensor:
        """Writes greedily. Each step appends one token for every box to its image's one cache."""
        patches = self.patches(pixels)
        images, start, _ = patches.shape
        per_image = len(boxes) // images
        first_inputs = self.segments(boxes, prompts).unflatten(0, (images, per_image)).unbind(2)
        steps = len(first_inputs) + DECODED_TOKENS - 1
        caches = self._prefixes(patches, room=steps * per_image)
        own_box = torch.eye(per_image, dtype=torch.bool, device=DEVICE).repeat(1, steps)
        mask = nn.functional.pad(own_box, (start, 0), value=True)

        written: list[torch.Tensor] = []
        for step in range(steps):
            x = self.tokens(written[-1]) + self.positions.weight[step] if written else first_inputs[step]
            end = start + (step + 1) * per_image
            for block, (keys, values) in zip(self.blocks, caches, strict=True):
                queries, keys[:, :, end - per_image : end], values[:, :, end - per_image : end] = block.project(x)
                attended = scaled_dot_product_attention(queries, keys[:, :, :end], values[:, :, :end], mask[:, :end])
                x = block.finish(x, attended)
            if step >= len(first_inputs) - 1:
                written.append(self.head(self.norm(x)).argmax(-1))
        return torch.stack(written, dim=-1).flatten(0, 1)

    def _prefixes(self, x: torch.Tensor, room: int) -> list[Cache]:
        caches = []
        for block in self.blocks:
            queries, keys, values = block.project(x)
            caches.append((nn.functional.pad(keys, (0, 0, 0, room)), nn.functional.pad(values, (0, 0, 0, room))))
            if block is not self.blocks[-1]:
                x = block.finish(x, scaled_dot_product_attention(queries, keys, values))
        return caches


def build(config: ModelConfig, case: Case, images: int, compiled: bool = True) -> Callable[[], object]:
    """Builds the function to time: one train step or one decoding, on a random batch of `images`."""
    pixels, boxes, tokens = peer.random_batch(config, case, images)
    model = PackedPeer(config).to(DEVICE)
    if compiled:
        model.compile_parts("SiglipEncoderLayer", "PackedBlock" if case.trains else "PackedMlp")
    if case.trains:
        return peer.train_step(model, pixels, boxes, tokens, compiled)
    model.eval().to(DTYPE)
    return torch.no_grad()(lambda: model.decode(pixels, boxes.to(DTYPE), tokens[:, :1]).cpu())
