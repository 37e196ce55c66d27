"""all-MiniLM-L6-v2, the frozen text model that relational targets come from."""

import flax.linen as nn
import jax.numpy as jnp
import tokenizers
from jaxtyping import Array, Float, Int

from flexrel_jax.input_pipeline.support.files import read_bytes
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.layers import embedding, layer_norm
from flexrel_jax.models.transformer import BlockStyle, Transformer
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.conversion import Origin
from flexrel_jax.pretrained.hub import model_file
from flexrel_jax.pretrained.text_embedder import TextEmbedder, pool_words, text_weight_shapes, without_surrogates

MINILM = "sentence-transformers/all-MiniLM-L6-v2"

_BERT = BlockStyle(activation="gelu", epsilon=1e-12, post_norm=True)

_BERT_BLOCK = {
    "attention/query": "attention.self.query",
    "attention/key": "attention.self.key",
    "attention/value": "attention.self.value",
    "attention/out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp/up": "intermediate.dense",
    "mlp/down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}
_RECIPE = {
    "tokens/embedding": Origin("embeddings.word_embeddings.weight"),
    "positions/embedding": Origin("embeddings.position_embeddings.weight"),
    "token_types/embedding": Origin("embeddings.token_type_embeddings.weight"),
    **conversion.torch_norm("norm", "embeddings.LayerNorm"),
    **conversion.torch_block("transformer/layers", "encoder.layer.{layer}", _BERT_BLOCK),
}


class MiniLM(nn.Module):
    """Embeds a text as all-MiniLM-L6-v2 does: with BERT, mean pooling and normalisation."""

    compute: ComputeConfig
    size: TowerSize = TowerSize(width=384, depth=6, heads=12, mlp=1536)
    vocab_size: int = 30_522
    max_tokens: int = 512

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
        width = self.size.width
        dtype = self.compute.dtype
        x = embedding("tokens", self.vocab_size, width, "vocab", dtype)(ids)
        x += embedding("positions", self.max_tokens, width, "positions", dtype)(jnp.arange(ids.shape[1]))
        x += embedding("token_types", 2, width, None, dtype)(jnp.zeros((), int))
        x = layer_norm("norm", dtype, _BERT.epsilon)(x)
        mask = (ids != 0)[:, None, None, :]
        x, _ = Transformer(self.size, self.compute, _BERT, name="transformer")(x[:, None], mask)
        return pool_words(x[:, 0], ids)


def load_minilm(name: str, module: nn.Module) -> TextEmbedder:
    """Loads the weights and tokenizer of the folder or Hugging Face id `name` for `module`."""
    path = model_file(name, "model.safetensors")
    published = {key: array for key, array in read_safetensors(path).items() if not key.startswith("pooler.")}
    weights = conversion.convert(published, _RECIPE, text_weight_shapes(module), str(path))
    tokenizer = tokenizers.Tokenizer.from_buffer(read_bytes(model_file(name, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return TextEmbedder(module, weights, lambda text: tokenizer.encode(without_surrogates(text)).ids)
