"""The METEOR 1.5 and PTB tokenizer programs that pycocoevalcap carries.

Its own wrappers write inside site-packages and fall out of step on odd text, so the programs are run from here.
"""

import atexit
import functools
import importlib.util
import pathlib
import re
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.streams import in_batches

Pair = tuple[str, tuple[str, ...]]  # a candidate and its references
Statistics = Float[np.ndarray, "pairs 23"]

_JAVA = ("java", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_LENGTHS, _CHUNKS, _MATCHED = slice(0, 2), 20, slice(21, 23)  # columns of the statistics
_SCORED_AT_ONCE = 500


def missing_tools() -> str | None:
    if importlib.util.find_spec("pycocoevalcap") is None:
        return "METEOR is an optional extra: in the FlexRel folder, run pip install '.[meteor]'; it also needs Java"
    if shutil.which("java") is None:
        return "METEOR needs Java on the PATH: install it, as with `apt install default-jre-headless`"
    return None


def _jar(name: str) -> str:
    if problem := missing_tools():
        raise InputError(f"{problem}.")
    return str(pathlib.Path(next(iter(importlib.import_module("pycocoevalcap").__path__)), name))


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in re.sub(r"\|{2,}", " ", text)).split())


def ptb_tokenize(texts: Sequence[str]) -> list[str]:
    """Lower case and without punctuation, as COCO's caption evaluation prepares text."""
    jar, distinct = _jar("tokenizer/stanford-corenlp-3.4.1.jar"), list(dict.fromkeys(texts))
    punctuation = importlib.import_module("pycocoevalcap.tokenizer.ptbtokenizer").PUNCTUATIONS
    command = [*_JAVA, "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]

    def tokenize(lines: list[str]) -> list[str]:
        done = subprocess.run(command, input="\n".join([*lines, ""]), capture_output=True, encoding="utf-8")
        if done.returncode:
            raise InputError(f"The PTB tokenizer failed: {done.stderr.strip()[-300:]}")
        output = done.stdout.split("\n")[:-1]
        if len(output) == len(lines) or len(lines) == 1:
            return output if len(lines) > 1 else [" ".join(output)]
        # It reads "<a" and a later "b>" as one tag, across lines. Halving finds the lines that must go apart.
        return tokenize(lines[: len(lines) // 2]) + tokenize(lines[len(lines) // 2 :])

    lines = dict(zip(distinct, tokenize([_one_line(text) for text in distinct]), strict=True))
    return [" ".join(word for word in lines[text].split(" ") if word and word not in punctuation) for text in texts]


class Meteor:
    """One running copy of `meteor-1.5.jar -l en -norm`."""

    def __init__(self) -> None:
        command = [*_JAVA, "-Xmx2G", "-jar", _jar("meteor/meteor-1.5.jar"), "-", "-", "-stdio", "-l", "en", "-norm"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        atexit.register(self._process.kill)

    def _ask(self, requests: Sequence[str], replies: int) -> list[str]:
        """Writes while it reads, or both pipes would fill."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        with ThreadPoolExecutor(1) as writer:
            writer.submit(print, *requests, sep="\n", file=stdin, flush=True)
            lines = [stdout.readline() for _ in progress(range(replies), "METEOR", "lines", delay=20)]
        if not all(lines):
            raise InputError("METEOR stopped before it had answered. It needs 2 GB of memory.")
        return lines

    def statistics(self, pairs: Sequence[Pair]) -> Statistics:
        """Each distinct pair is aligned once."""
        rows = {pair: row for row, pair in enumerate(dict.fromkeys(pairs))}
        requests = [
            " ||| ".join(["SCORE", *map(_one_line, (*references, candidate))]) for candidate, references in rows
        ]
        table = np.array([line.split() for line in self._ask(requests, len(requests))], float)
        return table[[rows[pair] for pair in pairs]]

    def scores(self, statistics: Statistics) -> Float[np.ndarray, " pairs"]:
        distinct, inverse = np.unique(statistics, axis=0, return_inverse=True)
        scores = []
        for batch in in_batches(distinct.tolist(), _SCORED_AT_ONCE):
            request = " ||| ".join(["EVAL", *(" ".join(map(str, row)) for row in batch)])
            scores += self._ask([request], len(batch) + 1)[:-1]  # the last line is the batch's total
        return np.array(scores, float)[inverse.reshape(-1)]


def summable(statistics: Statistics) -> Statistics:
    """Rows whose sum is a corpus's statistics: METEOR counts no chunk for a candidate that matches whole."""
    whole = (statistics[:, _MATCHED] == statistics[:, _LENGTHS]).all(axis=1) & (statistics[:, _CHUNKS] == 1)
    result = statistics.copy()
    result[whole, _CHUNKS] = 0
    return result


@functools.cache
def meteor() -> Meteor:
    """Shared, since it takes ten seconds to start."""
    return Meteor()


def sentence_meteor(pairs: Sequence[Pair]) -> Float[np.ndarray, " pairs"]:
    return meteor().scores(meteor().statistics(pairs)) if pairs else np.zeros(0)
