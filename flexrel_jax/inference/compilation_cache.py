"""Keeps compiled programs on disk, so that only the first process to use a model waits for the compiler."""

import jax
from jax.experimental.compilation_cache import compilation_cache

from flexrel_jax.input_pipeline.support.files import cache_root


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, unless the user has chosen a folder for it."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    compilation_cache.set_cache_dir(str(cache_root() / "compiled"))
    compilation_cache.reset_cache()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
