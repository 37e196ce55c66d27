"""Small random OWL models, saved by `transformers`."""

import json

from tokenizers.pre_tokenizers import ByteLevel


def save_tokenizer(folder):
    """Writes CLIP's tokenizer files, with one merge, and returns the vocabulary's size."""
    letters = sorted(ByteLevel.alphabet())
    pieces = [*letters, *(f"{letter}</w>" for letter in letters), "re", "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({piece: number for number, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\nr e\n")
    return len(pieces)


def save_random(folder, kind):
    """Saves a tiny model with seeded random weights, and returns it. `kind` is "owlv2" or "clip"."""
    import torch
    import transformers

    folder.mkdir(exist_ok=True)
    tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    size = save_tokenizer(folder)
    text = tower | {"vocab_size": size, "bos_token_id": size - 2, "eos_token_id": size - 1}
    vision = tower | {"image_size": 64, "patch_size": 16}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision, projection_dim=32)
    torch.manual_seed(0)
    model_class = transformers.Owlv2ForObjectDetection if kind == "owlv2" else transformers.CLIPModel
    model = model_class(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_norm_scale = "norm" in name and name.endswith("weight")
            weight.normal_(mean=1 if is_norm_scale else 0, std=0.15)
    model.save_pretrained(folder)
    return model
