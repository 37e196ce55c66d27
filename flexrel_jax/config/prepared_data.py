"""How the bundled configs switch to the output of `flexrel prepare`."""

from ml_collections import ConfigDict

from flexrel_jax.config.recipes import wanted_recipe
from flexrel_jax.input_pipeline.support.files import is_remote

_LANES = 64
_BLOCK = 4096  # four shards of the usual size, so that little of what a host downloads is another lane's


def use_prepared(config: ConfigDict, prepared: bool) -> None:
    """Finishes a config's data. With `prepared`, every source's path is taken for a prepared dataset.

    If any prepared training data is in a bucket, it is read in lanes.
    """
    data = config.data
    if prepared:
        for source in (*data.train.values(), data.eval, data.distractors):
            if source.get("path"):
                source.update(kind="tfds", annotations=(), exclude_test_of="")
    in_a_bucket = any(source.kind == "tfds" and is_remote(source.path) for source in data.train.values())
    if in_a_bucket and wanted_recipe() >= 2:
        config.recipe = wanted_recipe()
        data.update(lanes=_LANES, shuffle_block=_BLOCK)
