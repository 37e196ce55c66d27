"""What every side of the benchmark is asked to do, and how it is timed."""

import dataclasses
import pathlib
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from flexrel_jax.models.config import EncoderConfig, ModelConfig, TowerSize

SIDES = ("flexrel", "peer", "packed_peer", "literal")
REGION_TOKENS = 16
DECODED_TOKENS = 12
MATRIX_PRODUCT = "matrix_product"
_MIN_RUNS = 3
_MIN_SECONDS = 4
_WARM_UP_SECONDS = 1


class Case(NamedTuple):
    """One thing to time: a train step or a decoding, with this many regions per image."""

    regions: int
    trains: bool


CASES = {"train_8": Case(8, True), "train_48": Case(48, True), "decode": Case(64, False)}
# Every size compiles anew, which is slow on a CPU, so each side has one that was found to suit it.
_BEST_ON_A_CPU = {
    "train_8": {"flexrel": 4, "peer": 16, "packed_peer": 8, "literal": 4},
    "train_48": {"flexrel": 4, "peer": 4, "packed_peer": 4, "literal": 1},
    "decode": {"flexrel": 4, "peer": 1, "packed_peer": 4, "literal": 1},
}


def _quarter_widths(size: TowerSize) -> TowerSize:
    return dataclasses.replace(size, width=size.width // 4, heads=size.heads // 4, mlp=size.mlp // 4)


def model_config(on_gpu: bool, tiny: bool = False) -> ModelConfig:
    """Gives the full model; for a CPU, with a quarter of its widths and vocabulary and the same head sizes."""
    if tiny:
        return ModelConfig(28, EncoderConfig("mu/14"), TowerSize(32, 1, 2, 64), vocab_size=128)
    full = ModelConfig()
    if on_gpu:
        return full
    encoder = _quarter_widths(full.encoder.size)
    return ModelConfig(
        encoder=EncoderConfig(full.encoder.variant, width=encoder.width, heads=encoder.heads, mlp=encoder.mlp),
        decoder=_quarter_widths(full.decoder),
        vocab_size=full.vocab_size // 4,
    )


def batch_sizes(side: str, case_name: str, on_gpu: bool) -> tuple[int, ...]:
    """Lists the numbers of images per call that a side may choose from, smallest first."""
    if not on_gpu:
        return (_BEST_ON_A_CPU[case_name][side],)
    case = CASES[case_name]
    if not case.trains:
        return (16,)
    if side in ("flexrel", "packed_peer"):
        return (32, 64, 128)
    # The other sides decode one sequence per region, so their memory goes by the number of regions.
    return tuple(sequences // case.regions for sequences in (192, 384, 768))


def processor_name() -> str:
    """Names this machine's CPU, with the family and model that tell a virtual machine's generation."""
    listing = pathlib.Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if "cpu family" not in facts:
        return platform.processor() or platform.machine()
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"


def measure(run: Callable[[], object], items: float, quick: bool = False) -> dict[str, Any]:
    """Measures items per second, where one call of `run` does `items` of them.

    `run` returns once the device has finished. Its first call compiles. `quick` times just one more.
    """

    def timed() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    first = timed()
    warm_at = time.perf_counter() + _WARM_UP_SECONDS
    seconds = [timed()]
    if not quick:
        while time.perf_counter() < warm_at:
            seconds = [timed()]  # only the run that ends the warm-up counts
        while len(seconds) < _MIN_RUNS or sum(seconds) < _MIN_SECONDS:
            seconds.append(timed())
    middle = statistics.median(seconds)
    return {
        "median": items / middle,
        "lowest": items / max(seconds),
        "highest": items / min(seconds),
        "runs": len(seconds),
        "compile_seconds": max(0, first - middle),
    }
