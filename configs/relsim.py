"""relsim's settings on the full model: batch 64, AdamW at 1e-4, 15k steps, 448 px.

--config relsim:train=FILE,test=FILE[,images=DIR][,distractors=FILE][,init_from=MODEL][,captions][,prepared]

train, test, distractors  relsim's published .jsonl files
images                    the folder of their <image_hash>.png files, if those are not where relsim's own
                          download puts them
init_from                 a FlexRel model, or a SmolVLM, which is tuned with LoRA at its own image size as relsim
                          tunes its backbone; without one, the decoder starts at random
captions                  also trains the decoder to write the anonymous captions, which the paper does not
prepared                  says that the three are the output of `flexrel prepare`; test's split is called test

For the VLM judge, add --config.eval.retrieval.judge=true with eval.llm.endpoint and eval.llm.model.
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, model_settings, parse_options
from flexrel_jax.config.prepared_data import use_prepared


def get_config(options: str = "") -> ConfigDict:
    paths = {"train": "", "test": "", "distractors": "", "images": "", "init_from": ""}
    given = parse_options(options, **paths, captions=False, prepared=False)
    config = load_config("flexrel_so400m:localized=DATASET")  # for no crops; the data is named below
    if given.init_from:
        config.update(init_from=given.init_from, model=model_settings(given.init_from), tokenizer="")
    if config.model.backbone.name:
        with_lora = load_config(f"flexrel_256m:init_from={given.init_from}")
        config.model.lora_rank = with_lora.model.lora_rank
        config.optimizer.frozen = with_lora.optimizer.frozen
    else:
        config.model.image_size = 448
    config.total_steps = 15_000
    config.batch_size = 64
    config.optimizer.update(learning_rate=1e-4, warmup_steps=500)

    files = {"kind": "relsim", "images": given.images}
    config.data.train = {"relsim": {**files, "path": given.train}}
    config.data.eval = {**files, "path": given.test, "split": "test"}
    if given.distractors:
        config.data.distractors = {**files, "path": given.distractors}
    use_prepared(config, given.prepared)
    config.data.update(max_regions=1, max_region_tokens=126, token_budget=128)
    config.relational.text_tokens = 128

    config.eval.tasks = ("relational_retrieval",)
    config.eval.retrieval.queries = 1000
    config.eval.retrieval.baselines = ("random", "siglip", "siglip_tuned", "dinov2")

    if given.captions or config.recipe == 1:
        config.eval.retrieval.baselines += ("generated_caption",)
    else:  # a row holds the query alone
        config.data.style_weights.update(caption=0.0, label=0.0, anonymous=0.0)
    return config
