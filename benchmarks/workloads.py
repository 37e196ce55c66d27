"""What every side of the benchmark is asked to do, and how it is timed."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from flexrel_jax.models.config import EncoderConfig, ModelConfig, TowerSize

SIDES = ("flexrel", "peer", "literal")
REGION_TOKENS = 16
DECODED_TOKENS = 12
MATRIX_PRODUCT = "matrix_product"
_MIN_RUNS, _MIN_SECONDS, _WARM_UP_SECONDS = 3, 4, 1


class Case(NamedTuple):
    regions: int  # an image
    trains: bool


CASES = {"train_8": Case(8, True), "train_48": Case(48, True), "decode": Case(64, False)}
# Every size compiles anew, which is slow on a CPU, so these were found once: docs/performance.md.
_BEST_ON_A_CPU = {
    "train_8": {"flexrel": 4, "peer": 16, "literal": 4},
    "train_48": {"flexrel": 2, "peer": 4, "literal": 1},
    "decode": {"flexrel": 2, "peer": 1, "literal": 1},
}


def model_config(on_gpu: bool, tiny: bool = False) -> ModelConfig:
    """The full model; for a CPU, with a quarter of its widths and vocabulary and the same head sizes."""
    if tiny:
        return ModelConfig(28, EncoderConfig("mu/14"), TowerSize(32, 1, 2, 64), vocab_size=128)
    if on_gpu:
        return ModelConfig()
    full = ModelConfig()
    encoder, decoder = (
        {"width": size.width // 4, "heads": size.heads // 4, "mlp": size.mlp // 4}
        for size in (full.encoder.size, full.decoder)
    )
    return ModelConfig(
        encoder=EncoderConfig(full.encoder.variant, **encoder),
        decoder=dataclasses.replace(full.decoder, **decoder),
        vocab_size=full.vocab_size // 4,
    )


def batch_sizes(side: str, case_name: str, on_gpu: bool) -> tuple[int, ...]:
    """The images a call that a side may choose from, smallest first."""
    if not on_gpu:
        return (_BEST_ON_A_CPU[case_name][side],)
    case = CASES[case_name]
    if not case.trains:
        return (16,)
    return (32, 64, 128) if side == "flexrel" else tuple(sequences // case.regions for sequences in (192, 384, 768))


def measure(run: Callable[[], object], items: float, quick: bool = False) -> dict[str, Any]:
    """Items a second. `run` returns once the device has finished; its first call compiles, and warms up."""

    def timed() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    first, warm_at = timed(), time.perf_counter() + (0 if quick else _WARM_UP_SECONDS)
    seconds = [timed()]
    while time.perf_counter() < warm_at:
        seconds = [timed()]
    while not quick and (len(seconds) < _MIN_RUNS or sum(seconds) < _MIN_SECONDS):
        seconds.append(timed())
    middle = statistics.median(seconds)
    return {
        "median": items / middle,
        "lowest": items / max(seconds),
        "highest": items / min(seconds),
        "runs": len(seconds),
        "compile_seconds": max(0, first - middle),
    }
