"""relsim's preference study: a blinded page of our result against a baseline's, and the tally of its votes."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NotRequired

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
_TRIALS = 100
_IMAGE_SIDE = 360


class Trial(NamedTuple):
    """Three images, by their positions in the source."""

    query: int
    ours: int
    baseline: int


class _Votes(TypedDict):
    study: str
    votes: dict[int, Literal["A", "B", "same"]]
    voter: NotRequired[str]  # with this and the time, a voter who saves twice counts once
    saved: NotRequired[float]


def study_files(source: Source, trials: Sequence[Trial], baseline: str) -> dict[str, Any]:
    """Makes the study's page and its key, by file name. Only the key says which side is ours."""
    differing = [trial for trial in trials if trial.ours != trial.baseline]
    content = (source.fingerprint, [list(trial) for trial in differing])
    digest = hashlib.sha256(repr(content).encode()).hexdigest()
    study = digest[:12]
    rng = np.random.default_rng(int(digest[16:], 16))  # from digits that the page does not show
    chosen = [differing[index] for index in rng.permutation(len(differing))[:_TRIALS]]
    our_sides = rng.permutation(["AB"[index % 2] for index in range(len(chosen))]).tolist()

    pictures = [_pictures(source, trial, side) for trial, side in zip(chosen, our_sides, strict=True)]
    page = render(epath.Path(__file__).with_suffix(".html"), study=study, trials=pictures)
    key = {
        "format_version": FORMAT_VERSION,
        "study": study,
        "baseline": baseline,
        "ours": our_sides,
        "same_result": len(trials) - len(differing),
    }
    return {"preference_study.html": page, f"preference_key_{study}.json": key}


def _pictures(source: Source, trial: Trial, our_side: str) -> list[str]:
    """Gives a trial's query, then side A, then side B."""
    results = (trial.ours, trial.baseline) if our_side == "A" else (trial.baseline, trial.ours)
    return [data_url(open_image(source[position]), _IMAGE_SIDE) for position in (trial.query, *results)]


def tally(key_path: epath.Path, votes: epath.Path) -> tuple[Estimates, dict[str, Any]]:
    """Gives the share of votes for each side, and the numbers of voters and votes.

    `votes` is one voter's file, or a folder of them. The interval resamples trials.
    """
    key = read_versioned_json(key_path, FORMAT_VERSION)
    if "ours" not in key:
        raise InputError(f"{key_path}: is not the key of a preference study.")
    paths = sorted(set(votes.glob("*.json")) - {key_path}) if votes.is_dir() else [votes]

    counts = {name: np.zeros(len(key["ours"])) for name in ("prefer_ours", "prefer_baseline", "no_preference")}
    voters = _latest_of_each_voter(paths, key)
    for voter in voters:
        for trial, vote in voter["votes"].items():
            counts[_meaning(vote, our_side=key["ours"][trial])][trial] += 1
    votes_by_trial = np.sum(list(counts.values()), axis=0)
    voted = votes_by_trial > 0
    if not voted.any():
        raise InputError(f"{votes}: holds no votes.")
    estimates = mean_estimates({name: by_trial[voted] for name, by_trial in counts.items()}, votes_by_trial[voted])
    return estimates, {"baseline": key["baseline"], "voters": len(voters), "votes": int(votes_by_trial.sum())}


def _latest_of_each_voter(paths: Sequence[epath.Path], key: dict[str, Any]) -> list[_Votes]:
    """A file that names no voter is a voter of its own."""
    files = [(path, _read_votes(path, key)) for path in paths]
    files.sort(key=lambda file: file[1].get("saved", 0))
    return list({votes.get("voter", str(path)): votes for path, votes in files}.values())


def _read_votes(path: epath.Path, key: dict[str, Any]) -> _Votes:
    voter = read_json_as(path, _Votes, "the layout that the study's page saves")
    knows_every_trial = all(0 <= trial < len(key["ours"]) for trial in voter["votes"])
    if voter["study"] != key["study"] or not knows_every_trial:
        raise InputError(f"{path}: holds votes of another study ({voter['study']}, not {key['study']}).")
    return voter


def _meaning(vote: str, our_side: str) -> str:
    if vote == "same":
        return "no_preference"
    return "prefer_ours" if vote == our_side else "prefer_baseline"
