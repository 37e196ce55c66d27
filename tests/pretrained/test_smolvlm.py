"""Our blocks with SmolVLM's weights, against `transformers`. LoRA is present and random, and must change nothing."""

import jax
import numpy as np
import pytest

from flexrel_jax.inference.backbone_answers import BackboneDialogue
from flexrel_jax.input_pipeline.formats.images import read_upright, resize
from flexrel_jax.models.attention import Memory
from flexrel_jax.models.weights import variables
from flexrel_jax.pretrained.smolvlm import END_OF_TURN, SmolVLM, dialogue_tokens
from tests.support.smolvlm import on_backbone

PUBLISHED = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What is in this picture?"
ANSWER_TOKENS = 8


def reference(name, pixels, prompt):
    """The logits that `transformers` gives after the prompt, and its greedy answer."""
    import torch
    import transformers

    model = transformers.Idefics3ForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
    with torch.no_grad():
        generated = model.generate(
            input_ids=torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt)),  # or else the tiny model's first token is taken for padding
            pixel_values=torch.tensor(pixels / np.float32(127.5) - 1).permute(2, 0, 1)[None, None],
            max_new_tokens=ANSWER_TOKENS,
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
        )
    return generated.logits[0][0].numpy(), generated.sequences[0, len(prompt) :].tolist()


@pytest.mark.parametrize("size", ["tiny", "published"])
def test_logits_and_greedy_text_match_transformers(size, photos, request):
    name = str(request.getfixturevalue("tiny_smolvlm")) if size == "tiny" else PUBLISHED
    model, saved = on_backbone.__wrapped__(name, lora_rank=2)  # not cached, as the published one takes 1 GB
    tokenizer = saved.tokenizer
    backbone = saved.config.backbone
    photo = read_upright(str(photos[0]))
    pixels = resize(photo, saved.config.input_size)
    question = dialogue_tokens(tokenizer, [], QUESTION)
    image = [tokenizer.marker("<image>")] * (saved.config.grid // backbone.pixel_shuffle) ** 2
    expected, answer = reference(name, pixels, [*backbone.before_image, *image, *backbone.after_image, *question])

    @jax.jit
    def last_logits(weights, pixels):
        bound = model.bind(weights)
        scene = bound.scene(bound.encode(pixels[None]))
        states, _ = bound.continue_turn(np.array([[question]]), 0, Memory(scene.prefix))
        return bound.caption_head(states)[0, 0, -1]

    np.testing.assert_allclose(last_logits(variables(saved.weights), pixels), expected, atol=1e-3)
    words = [token for token in answer if token != tokenizer.marker(END_OF_TURN)]
    assert BackboneDialogue(saved, photo).ask(QUESTION, ANSWER_TOKENS) == tokenizer.spell(words).strip()


def test_a_dialogue_follows_the_published_chat_template():
    import transformers

    published = transformers.AutoTokenizer.from_pretrained(PUBLISHED)
    turns = [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "A cat."}]},
        {"role": "user", "content": [{"type": "text", "text": "Where?"}]},
    ]
    _, after_image = published.apply_chat_template(turns, add_generation_prompt=True, tokenize=False).split("<image>")
    ours = dialogue_tokens(SmolVLM(PUBLISHED).tokenizer, [("What?", "A cat.")], "Where?")
    assert ours == published.encode(after_image, add_special_tokens=False)
