"""Runs the PTB tokenizer, with which COCO's caption evaluation prepares text."""

import importlib
import subprocess
from collections.abc import Sequence

from flexrel_jax.evaluation.metrics.java_tools import JAVA, find_jar, one_line
from flexrel_jax.input_pipeline.support.errors import InputError


def ptb_tokenize(texts: Sequence[str]) -> list[str]:
    """Gives each text as lower-case tokens with spaces between them, and without punctuation."""
    jar = find_jar("tokenizer/stanford-corenlp-3.4.1.jar")
    punctuation = importlib.import_module("pycocoevalcap.tokenizer.ptbtokenizer").PUNCTUATIONS
    distinct = list(dict.fromkeys(texts))
    lines = _tokenize_lines(jar, [one_line(text) for text in distinct])
    tokenized = {}
    for text, line in zip(distinct, lines, strict=True):
        tokenized[text] = " ".join(token for token in line.split(" ") if token and token not in punctuation)
    return [tokenized[text] for text in texts]


def _tokenize_lines(jar: str, lines: list[str]) -> list[str]:
    command = [*JAVA, "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    done = subprocess.run(command, input="\n".join([*lines, ""]), capture_output=True, encoding="utf-8")
    if done.returncode:
        raise InputError(f"The PTB tokenizer failed: {done.stderr.strip()[-300:]}")
    output = done.stdout.split("\n")[:-1]
    if len(lines) <= 1:
        return [" ".join(output)] if lines else []
    if len(output) == len(lines):
        return output
    # It reads "<a" and a later "b>" as one tag, across lines. Halving finds the lines that must go apart.
    middle = len(lines) // 2
    return _tokenize_lines(jar, lines[:middle]) + _tokenize_lines(jar, lines[middle:])
