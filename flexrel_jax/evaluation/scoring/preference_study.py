"""relsim's preference study: a blinded page of our result against a baseline's, and the tally of its votes."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json_as, read_versioned_json
from flexrel_jax.pictures.pages import data_url, render

FORMAT_VERSION = 1
_TRIALS, _IMAGE_SIDE = 100, 360


class _Votes(TypedDict):
    study: str
    votes: dict[int, Literal["A", "B", "same"]]


def study_files(source: Source, trials: Sequence[Sequence[int]], baseline: str) -> dict[str, Any]:
    """A trial is the positions of a query, our result and the baseline's. Only the key says which side is ours."""
    differing = [trial for trial in trials if trial[1] != trial[2]]
    digest = hashlib.sha256(repr((source.fingerprint, differing)).encode()).hexdigest()
    rng, study = np.random.default_rng(int(digest[16:], 16)), digest[:12]
    chosen = [differing[i] for i in rng.permutation(len(differing))[:_TRIALS]]
    sides = rng.permutation(["AB"[i % 2] for i in range(len(chosen))]).tolist()
    shown = [
        [
            data_url(open_image(source[i]), _IMAGE_SIDE)
            for i in (query, *((ours, theirs) if side == "A" else (theirs, ours)))
        ]
        for (query, ours, theirs), side in zip(chosen, sides, strict=True)
    ]
    key = {"study": study, "baseline": baseline, "ours": sides, "same_result": len(trials) - len(differing)}
    return {
        "preference_study.html": render(epath.Path(__file__).with_suffix(".html"), study=study, trials=shown),
        f"preference_key_{study}.json": {"format_version": FORMAT_VERSION, **key},
    }


def tally(key_path: epath.Path, votes: epath.Path) -> tuple[Estimates, dict[str, Any]]:
    """`votes` is one voter's file, or a folder of them. The interval resamples trials."""
    key = read_versioned_json(key_path, FORMAT_VERSION)
    if "ours" not in key:
        raise InputError(f"{key_path}: is not the key of a preference study.")
    paths = sorted(set(votes.glob("*.json")) - {key_path}) if votes.is_dir() else [votes]
    counts = {name: np.zeros(len(key["ours"])) for name in ("prefer_ours", "prefer_baseline", "no_preference")}
    for path in paths:
        own = read_json_as(path, _Votes, "the layout that the study's page saves")
        if own["study"] != key["study"] or not own["votes"].keys() <= set(range(len(key["ours"]))):
            raise InputError(f"{path}: holds votes of another study ({own['study']}, not {key['study']}).")
        for trial, vote in own["votes"].items():
            side = "prefer_ours" if vote == key["ours"][trial] else "prefer_baseline"
            counts["no_preference" if vote == "same" else side][trial] += 1
    if not (total := np.sum(list(counts.values()), axis=0)).any():
        raise InputError(f"{votes}: holds no votes.")
    estimates = mean_estimates({name: own[total > 0] for name, own in counts.items()}, total[total > 0])
    return estimates, {"baseline": key["baseline"], "voters": len(paths), "votes": int(total.sum())}
