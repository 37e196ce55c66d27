"""Editions of the bundled configs' defaults, so that a run can resume with those that it began with.

Recipe 1 is release 0.1.0's. Recipe 2 gives `flexrel_so400m` a short schedule and crops, reads buckets in lanes,
drops `relsim`'s caption loss, and lets `quickstart` learn its long captions.
A bundled config whose defaults have changed sets `config.recipe = wanted_recipe()`, and goes by that.
"""

import contextlib
import contextvars
from collections.abc import Iterator

from flexrel_jax.config.schema import NEWEST_RECIPE

_wanted = contextvars.ContextVar("recipe", default=NEWEST_RECIPE)


def wanted_recipe() -> int:
    """Gives the recipe that the config file being run should follow."""
    return _wanted.get()


@contextlib.contextmanager
def following(recipe: object) -> Iterator[None]:
    """Makes the configs that are run in the block follow a recipe. What is not one is left for the schema to refuse."""
    known = {str(number): number for number in range(1, NEWEST_RECIPE + 1)}
    token = _wanted.set(known.get(str(recipe), NEWEST_RECIPE))
    try:
        yield
    finally:
        _wanted.reset(token)
