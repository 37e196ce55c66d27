"""One training step: the loss, its gradient and the update, with optional exact gradient accumulation."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from flexrel_jax.input_pipeline.rows import NO_SLOT, NO_TARGET, Row
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.transformer import Tokens
from flexrel_jax.models.weights import Weights, under, variables
from flexrel_jax.training.chunked_loss import caption_loss_in_chunks
from flexrel_jax.training.losses import ExtraLoss, LossInputs, caption_loss_sum, relational_loss
from flexrel_jax.training.optimizer import Optimizer, TrainState

Batch = Row[Array]
Metrics = dict[str, Array]
Embeddings = Float[Array, "batch queries size"]


class _Outputs(NamedTuple):
    """What the loss needs of a forward pass. Over microbatches the sums add up, and the embeddings join."""

    caption_sum: Float[Array, ""]
    extra_sums: dict[str, Float[Array, ""]]  # by name, over the images
    embeddings: Embeddings


@dataclasses.dataclass(frozen=True)
class Objective:
    """The caption loss, plus the weighted relational loss, plus any weighted terms of the user's."""

    model: FlexRel
    text_embedder: nn.Module | None  # None trains captions alone
    relational_weight: float = 1.0
    microbatches: int = 1
    cached_features: bool = False  # whether a row's image is the encoder's features, and not pixels
    extra_losses: Mapping[str, ExtraLoss] = dataclasses.field(default_factory=dict)
    longest_segment: int = 0  # in tokens, if it is known
    loss_in_chunks: bool = True

    def gradients(
        self, trained: Weights, frozen: Weights, text_weights: Weights, batch: Batch
    ) -> tuple[Weights, Metrics]:
        """The gradient of the whole batch's loss, and the value of each term.

        Args:
            trained: The weights to differentiate by.
            frozen: The rest of the model's weights.
            text_weights: Those of the frozen text model, which embeds the queries' anonymous captions.
            batch: The rows of the global batch.
        """
        text_embeddings = self._embed_texts(text_weights, batch)
        if self.microbatches > 1:
            return self._accumulated_gradients(trained, frozen, batch, text_embeddings)

        def loss(trained: Weights) -> tuple[Array, Metrics]:
            outputs = self._forward(frozen | trained, batch, text_embeddings)
            return self._loss(frozen | trained, outputs, batch, text_embeddings)

        return jax.grad(loss, has_aux=True)(trained)

    def losses(self, weights: Weights, text_weights: Weights, batch: Batch) -> Metrics:
        """The value of each term, with no gradient."""
        text_embeddings = self._embed_texts(text_weights, batch)
        microbatches = jax.tree.map(self._split, (batch, text_embeddings))
        outputs = jax.lax.map(lambda microbatch: self._forward(weights, *microbatch), microbatches)
        caption_sum, extra_sums = jax.tree.map(jnp.sum, (outputs.caption_sum, outputs.extra_sums))
        whole = _Outputs(caption_sum, extra_sums, self._join(outputs.embeddings))
        _, metrics = self._loss(weights, whole, batch, text_embeddings)
        return metrics

    def _embed_texts(self, text_weights: Weights, batch: Batch) -> Embeddings:
        shape = (*batch.queries.valid.shape, self.model.config.embedding_size)
        if self.text_embedder is None:
            return jnp.zeros(shape)
        ids = batch.queries.text.reshape(-1, batch.queries.text.shape[-1])
        embeddings: Any = self.text_embedder.apply(variables(text_weights), ids)
        return embeddings.reshape(shape)

    def _forward(self, weights: Weights, rows: Batch, text_embeddings: Embeddings) -> _Outputs:
        model = self.model.bind(variables(weights))
        features = rows.image if self.cached_features else model.encode(rows.image)
        states = model(features, rows.regions, rows.text, self.longest_segment)

        images = len(states)
        flat_states = states.reshape(images, -1, states.shape[-1])
        embeddings = model.embedding(jnp.take_along_axis(flat_states, rows.queries.places[..., None], axis=1))

        targets = rows.targets.reshape(images, -1)
        inputs = LossInputs(
            params=variables(weights)["params"],
            features=features,
            logits=model.logits(states).reshape(*targets.shape, -1),  # computed only if an extra loss reads them
            targets=targets.clip(min=0),
            has_target=targets != NO_TARGET,
            embeddings=embeddings,
            text_embeddings=text_embeddings,
            has_query=rows.queries.valid,
        )
        extra_sums = {name: _sum_over_images(name, term, inputs) for name, term in self.extra_losses.items()}
        return _Outputs(self._caption_sum(weights, states, rows.targets), extra_sums, embeddings)

    def _caption_sum(self, weights: Weights, states: Tokens, targets: Array) -> Float[Array, ""]:
        def logits_of(head: Weights, states: Tokens) -> Array:
            return self.model.bind(variables(rest | head)).logits(states)

        head = under("caption_head/", weights) | under("special_head/", weights)
        # The module needs the other weights to be bound, and reads only their shapes.
        rest = {name: jax.ShapeDtypeStruct(weight.shape, weight.dtype) for name, weight in weights.items()}
        if self.extra_losses or not self.loss_in_chunks:  # an extra loss may need all the logits anyway
            return caption_loss_sum(logits_of(head, states), targets)
        return caption_loss_in_chunks(logits_of, head, states, targets)

    def _loss(
        self, weights: Weights, outputs: _Outputs, batch: Batch, text_embeddings: Embeddings
    ) -> tuple[Array, Metrics]:
        caption = outputs.caption_sum / jnp.maximum((batch.targets != NO_TARGET).sum(), 1)
        relational = jnp.zeros(())
        if self.text_embedder is not None:
            size = text_embeddings.shape[-1]
            relational = relational_loss(
                outputs.embeddings.reshape(-1, size),
                weights["log_temperature"],
                text_embeddings.reshape(-1, size),
                batch.queries.text_hash.reshape(-1),
                batch.queries.valid.reshape(-1),
            )
        total = caption + self.relational_weight * relational
        metrics = {"caption_loss": caption, "relational_loss": relational}
        for name, term in self.extra_losses.items():
            mean = outputs.extra_sums[name] / len(batch.targets)
            metrics[f"{name}_loss"] = mean
            total += term.weight * mean
        return total, {"loss": total, **metrics}

    def _accumulated_gradients(
        self, trained: Weights, frozen: Weights, batch: Batch, text_embeddings: Embeddings
    ) -> tuple[Weights, Metrics]:
        """The same gradient, with only one microbatch's activations in memory at a time.

        InfoNCE couples all rows. So this first finds the whole batch's embeddings, keeping no activations, and the
        loss's cotangents for them. It then replays each microbatch and pulls its cotangents back to the weights.
        """
        microbatches = jax.tree.map(self._split, (batch, text_embeddings))

        def forward(trained: Weights, microbatch: tuple[Batch, Embeddings]) -> _Outputs:
            return self._forward(frozen | trained, *microbatch)

        def loss(trained: Weights, outputs: _Outputs) -> tuple[Array, Metrics]:
            return self._loss(frozen | trained, outputs, batch, text_embeddings)

        embeddings = jnp.zeros_like(text_embeddings)
        if self.text_embedder is not None:
            embeddings = self._join(jax.lax.map(lambda rows: forward(trained, rows).embeddings, microbatches))
        # The loss is linear in the sums, so their cotangents do not depend on their values.
        zero = jnp.zeros(())
        outputs = _Outputs(zero, dict.fromkeys(self.extra_losses, zero), embeddings)
        (direct_gradients, cotangents), _ = jax.grad(loss, argnums=(0, 1), has_aux=True)(trained, outputs)

        def replay(gradients: Weights, inputs: tuple[Any, Embeddings]) -> tuple[Weights, Any]:
            microbatch, embedding_cotangents = inputs
            replayed, pull_back = jax.vjp(lambda weights: forward(weights, microbatch), trained)
            (more,) = pull_back(cotangents._replace(embeddings=embedding_cotangents))
            return jax.tree.map(jnp.add, gradients, more), (replayed.caption_sum, replayed.extra_sums)

        gradients, sums = jax.lax.scan(replay, direct_gradients, (microbatches, self._split(cotangents.embeddings)))
        caption_sum, extra_sums = jax.tree.map(jnp.sum, sums)
        _, metrics = loss(trained, _Outputs(caption_sum, extra_sums, embeddings))
        return gradients, metrics

    def _split(self, x: Array) -> Array:
        """Adds a leading axis of microbatches. Each takes every m-th row, so rows stay on their devices."""
        return constrain(x.reshape(-1, self.microbatches, *x.shape[1:]).swapaxes(0, 1), None, "batch")

    def _join(self, x: Array) -> Array:
        return constrain(x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), "batch")


def _sum_over_images(name: str, term: ExtraLoss, inputs: LossInputs) -> Float[Array, ""]:
    images = len(inputs.targets)
    value = term.function(inputs)
    if getattr(value, "shape", None) not in ((), (images,)):
        found = f"the shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"extra_losses.{name} must return an array of one value per image, or a scalar, not {found}.")
    return value.astype(jnp.float32).mean() * images


def train_step(
    objective: Objective, optimizer: Optimizer, state: TrainState, text_weights: Weights, batch: Batch, step: Array
) -> tuple[TrainState, Metrics]:
    """Updates the weights once.

    Args:
        objective: What to minimise.
        optimizer: How to update, and which weights.
        state: The weights and Adam's moments.
        text_weights: The frozen text model's weights.
        batch: The global batch of this step.
        step: The number of updates before this one.
    """
    trained = optimizer.trained(state.weights)
    frozen = {name: weight for name, weight in state.weights.items() if name not in trained}
    gradients, losses = objective.gradients(trained, frozen, text_weights, batch)
    state = optimizer.update(state, gradients, step)

    is_token = batch.text.slots != NO_SLOT
    segments = (is_token & (batch.text.positions == 0)).sum()
    queries = batch.queries.valid.sum()
    return state, losses | {
        "grad_norm": optax.tree.norm(gradients),
        "weight_norm": optax.tree.norm(optimizer.trained(state.weights)),
        "learning_rate": jnp.asarray(optimizer.schedule(step)),
        "temperature": jnp.exp(state.weights["log_temperature"]),
        "regions": segments - queries,
        "queries": queries,
        "tokens": is_token.sum(),
    }
