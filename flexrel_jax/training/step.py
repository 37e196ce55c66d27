"""One update: the caption loss plus weighted InfoNCE, with optional exact gradient accumulation."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.packing import NO_SEGMENT, Row
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import Weights, variables
from flexrel_jax.training import losses
from flexrel_jax.training.optimizer import Optimizer, TrainState

Batch = Row[Array]
Metrics = dict[str, Array]
Embeddings = Float[Array, "batch queries size"]


def _outputs(model: FlexRel, batch: Batch, longest_segment: int) -> tuple[Float[Array, ""], Embeddings]:
    """The summed caption loss, and the queries' embeddings."""
    text = batch.tokens, batch.segments, batch.positions, batch.words_left
    states = model(batch.image, batch.boxes, batch.styles, *text, longest_segment)
    by_image = states.reshape(len(states), -1, states.shape[-1])
    embeddings = model.embedding(jnp.take_along_axis(by_image, batch.query_index[..., None], axis=1))
    return losses.caption_loss_sum(model.logits(states), batch.targets), embeddings


@dataclasses.dataclass(frozen=True)
class Objective:
    model: FlexRel
    text_embedder: nn.Module | None  # None trains captions alone
    relational_weight: float = 1.0
    microbatches: int = 1
    longest_segment: int = 0

    def gradients(
        self, trained: Weights, frozen: Weights, text_weights: Weights, batch: Batch
    ) -> tuple[Weights, Metrics]:
        target_count = jnp.maximum((batch.targets != vocabulary.PAD).sum(), 1)
        text_embeddings = self._embed_texts(text_weights, batch)

        def outputs(trained: Weights, rows: Batch) -> Any:
            return self.model.apply(variables(frozen | trained), rows, self.longest_segment, method=_outputs)

        def loss(trained: Weights, caption_sum: Array, embeddings: Embeddings) -> tuple[Array, Metrics]:
            caption, relational = caption_sum / target_count, jnp.zeros(())
            if text_embeddings is not None:
                relational = losses.relational_loss(
                    embeddings.reshape(text_embeddings.shape),
                    (frozen | trained)["log_temperature"],
                    text_embeddings,
                    batch.query_text_hash.reshape(-1),
                    batch.query_valid.reshape(-1),
                )
            total = caption + self.relational_weight * relational
            return total, {"loss": total, "caption_loss": caption, "relational_loss": relational}

        if self.microbatches == 1:
            return jax.grad(lambda w: loss(w, *outputs(w, batch)), has_aux=True)(trained)

        # InfoNCE couples all rows. So first find the whole batch's embeddings, keeping no activations, and the loss's
        # gradient with respect to them; then replay each microbatch and pull its share back to the weights.
        pieces = jax.tree.map(self._split, batch)
        embeddings = jnp.zeros((*batch.query_valid.shape, self.model.config.embedding_size))
        if text_embeddings is not None:
            embeddings = self._join(jax.lax.map(lambda rows: outputs(trained, rows)[1], pieces))
        (direct, caption_slope, embedding_slopes), _ = jax.grad(loss, (0, 1, 2), has_aux=True)(
            trained, jnp.zeros(()), embeddings
        )

        def replay(total: Weights, piece: tuple[Batch, Embeddings]) -> tuple[Weights, Array]:
            rows, slopes = piece
            (caption_sum, _), pull_back = jax.vjp(lambda w: outputs(w, rows), trained)
            return jax.tree.map(jnp.add, total, pull_back((caption_slope, slopes))[0]), caption_sum

        gradients, caption_sums = jax.lax.scan(replay, direct, (pieces, self._split(embedding_slopes)))
        return gradients, loss(trained, caption_sums.sum(), embeddings)[1]

    def _embed_texts(self, text_weights: Weights, batch: Batch) -> Any:
        if self.text_embedder is None:
            return None
        return self.text_embedder.apply(
            variables(text_weights), batch.query_text.reshape(-1, batch.query_text.shape[-1])
        )

    def _split(self, x: Array) -> Array:
        """Microbatch m takes every m-th row, so rows stay on their devices."""
        return constrain(x.reshape(-1, self.microbatches, *x.shape[1:]).swapaxes(0, 1), None, "batch")

    def _join(self, x: Array) -> Array:
        return constrain(x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), "batch")


def train_step(
    objective: Objective, optimizer: Optimizer, state: TrainState, text_weights: Weights, batch: Batch, step: Array
) -> tuple[TrainState, Metrics]:
    trained = optimizer.trained(state.weights)
    frozen = {name: weight for name, weight in state.weights.items() if name not in trained}
    gradients, metrics = objective.gradients(trained, frozen, text_weights, batch)
    state = optimizer.update(state, gradients, step)
    queries = batch.query_valid.sum()
    return state, metrics | {
        "grad_norm": optax.tree.norm(gradients),
        "weight_norm": optax.tree.norm(optimizer.trained(state.weights)),
        "learning_rate": jnp.asarray(optimizer.schedule(step)),
        "temperature": jnp.exp(state.weights["log_temperature"]),
        "regions": (batch.tokens == vocabulary.BOX).sum() - queries,
        "queries": queries,
        "tokens": (batch.segments != NO_SEGMENT).sum(),
    }
