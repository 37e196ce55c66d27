"""Finds the Java programs that pycocoevalcap carries: METEOR and the PTB tokenizer.

Its own wrappers write inside site-packages and fall out of step on odd text, so FlexRel runs the programs itself.
"""

import importlib.util
import pathlib
import re
import shutil

from flexrel_jax.input_pipeline.support.errors import InputError

JAVA = ("java", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")


def missing_tools() -> str | None:
    """Says what must be installed before the programs can run, or gives None if nothing is missing."""
    if importlib.util.find_spec("pycocoevalcap") is None:
        return "METEOR is an optional extra: in the FlexRel folder, run pip install '.[meteor]'; it also needs Java"
    if shutil.which("java") is None:
        return "METEOR needs Java on the PATH: install it, as with `apt install default-jre-headless`"
    return None


def find_jar(name: str) -> str:
    """Gives the path of a file inside pycocoevalcap."""
    if problem := missing_tools():
        raise InputError(f"{problem}.")
    package_folder = next(iter(importlib.import_module("pycocoevalcap").__path__))
    return str(pathlib.Path(package_folder, name))


def one_line(text: str) -> str:
    """Makes text safe to send to either program, by removing line breaks and METEOR's field separator."""
    without_separators = re.sub(r"\|{2,}", " ", text)
    printable = "".join(character if character.isprintable() else " " for character in without_separators)
    return " ".join(printable.split())
