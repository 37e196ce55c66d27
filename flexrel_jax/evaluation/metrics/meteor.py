"""Runs METEOR 1.5, which first aligns a caption with its references and then scores the alignment's statistics."""

import atexit
import functools
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics.java_tools import JAVA, find_jar, one_line
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.streams import in_batches

Statistics = Float[np.ndarray, "pairs 23"]

# Columns of the statistics.
_LENGTHS = slice(0, 2)
_CHUNKS = 20
_MATCHED = slice(21, 23)

_SCORED_AT_ONCE = 500


class Pair(NamedTuple):
    """A caption to score, and what it is scored against."""

    candidate: str
    references: tuple[str, ...]


class Meteor:
    """One running copy of `meteor-1.5.jar -l en -norm`."""

    def __init__(self) -> None:
        jar = find_jar("meteor/meteor-1.5.jar")
        command = [*JAVA, "-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        atexit.register(self._process.kill)

    def _ask(self, requests: Sequence[str], replies: int) -> list[str]:
        """Sends lines and reads that many replies. A thread writes meanwhile, or both pipes would fill."""
        stdin = self._process.stdin
        stdout = self._process.stdout
        assert stdin and stdout
        with ThreadPoolExecutor(1) as writer:
            writer.submit(print, *requests, sep="\n", file=stdin, flush=True)
            lines = [stdout.readline() for _ in progress(range(replies), "METEOR", "lines", delay=20)]
        if not all(lines):
            raise InputError("METEOR stopped before it had answered. It needs 2 GB of memory.")
        return lines

    def statistics(self, pairs: Sequence[Pair]) -> Statistics:
        """Aligns each pair and gives its statistics. A pair that repeats is aligned once."""
        row_of_pair = {pair: row for row, pair in enumerate(dict.fromkeys(pairs))}
        requests = []
        for candidate, references in row_of_pair:
            requests.append(" ||| ".join(["SCORE", *map(one_line, references), one_line(candidate)]))
        table = np.array([line.split() for line in self._ask(requests, len(requests))], float)
        return table[[row_of_pair[pair] for pair in pairs]]

    def scores(self, statistics: Statistics) -> Float[np.ndarray, " pairs"]:
        """Gives the score of each row of statistics, which may be one pair's or a sum over many."""
        distinct, distinct_rows = np.unique(statistics, axis=0, return_inverse=True)
        scores = []
        for batch in in_batches(distinct.tolist(), _SCORED_AT_ONCE):
            fields = [" ".join(map(str, row)) for row in batch]
            replies = self._ask([" ||| ".join(["EVAL", *fields])], len(batch) + 1)
            scores += replies[:-1]  # the last line is the batch's total
        return np.array(scores, float)[distinct_rows.reshape(-1)]


def summable(statistics: Statistics) -> Statistics:
    """Gives rows whose sum is a corpus's statistics: there, METEOR counts no chunk for a whole match."""
    all_words_match = (statistics[:, _MATCHED] == statistics[:, _LENGTHS]).all(axis=1)
    is_whole_match = all_words_match & (statistics[:, _CHUNKS] == 1)
    result = statistics.copy()
    result[is_whole_match, _CHUNKS] = 0
    return result


@functools.cache
def shared_meteor() -> Meteor:
    """Gives the process's one METEOR, since it takes ten seconds to start."""
    return Meteor()


def sentence_meteor(pairs: Sequence[Pair]) -> Float[np.ndarray, " pairs"]:
    """Scores each pair on its own."""
    if not pairs:
        return np.zeros(0)
    meteor = shared_meteor()
    return meteor.scores(meteor.statistics(pairs))
