"""A config that fine-tunes a model with weights that it did not have before.

    flexrel train --config quickstart --workdir runs/plain \\
        --config.model.box_token=linear --config.model.countdown=false --config.model.styles=false
    flexrel train --config examples/added_weights.py:init_from=runs/plain --workdir runs/added

Every weight of the first run is carried over. The added ones start from the seed, and the log names them.
"""

from ml_collections import ConfigDict

from flexrel_jax import load_config, model_settings, parse_options


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, init_from="runs/plain")
    config = load_config("quickstart")
    config.init_from = given.init_from
    config.model = model_settings(given.init_from)
    config.model.update(box_token="pooled", countdown=True, styles=True)  # each of these adds weights
    config.total_steps = 300
    return config
