"""Reading and writing files, local or on `gs://`, with errors that name them."""

import contextlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import pydantic
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError, first_problem, shortened
from flexrel_jax.input_pipeline.support.json_text import ObjectHook, parse_json

T = TypeVar("T")
PathLike = str | os.PathLike[str]

NEVER_FETCHED = "is a web address, which FlexRel never fetches. Download it first"
_ADDRESS = re.compile(r"(?!(?:gs|s3|az)://)[a-z][a-z0-9+]+://|data:[a-z]+/", re.IGNORECASE)


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def is_address(name: PathLike) -> bool:
    """Whether a name is a web address, and so neither a local path nor an object in a bucket."""
    return bool(_ADDRESS.match(os.fspath(name)))


def as_path(path: PathLike) -> epath.Path:
    """Makes a local path absolute, with `~` expanded, since Orbax takes no other kind. A remote one stays as it is."""
    if is_address(path):
        raise InputError(f"{shortened(os.fspath(path))}: {NEVER_FETCHED}.")
    if is_remote(path):
        return epath.Path(path)
    return epath.Path(path).expanduser().resolve()


def existing_folder(path: PathLike, what: str, advice: str = "") -> epath.Path:
    """Checks that a folder is there. `what` names it in the message, as in "COCO folder", and `advice` ends that."""
    folder = as_path(path)
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder}: the {what} {problem}. {advice}".strip())
    return folder


def is_file(path: PathLike) -> bool:
    """Whether a name from a user's file is that of a file. One that no file could have, such as an address, is not."""
    try:
        return not is_address(path) and epath.Path(path).is_file()
    except (OSError, ValueError):
        return False


def first_existing(paths: Iterable[epath.Path]) -> epath.Path | None:
    """Finds a file that may be in one of several places."""
    return next((path for path in paths if path.exists()), None)


def resolve_image(name: str, folder: epath.Path) -> str:
    """Finds the path of an image that a file names. A relative name starts at `folder`."""
    name = name.replace("\\", "/")  # files written on Windows use backslashes
    if is_remote(name) or is_address(name):
        return name
    return os.path.join(folder, os.path.expanduser(name))  # noqa: PTH111, PTH118


def read_bytes(path: epath.Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or type(error).__name__}.") from error


def read_json(path: epath.Path, object_hook: ObjectHook | None = None) -> Any:
    return parse_json(read_bytes(path), str(path), object_hook, allow_halves=True)


def read_json_as(path: epath.Path, schema: type[T], layout: str, object_hook: ObjectHook | None = None) -> T:
    """Reads a JSON file, and checks it against a type.

    Args:
        path: The file.
        schema: Any type that pydantic can validate.
        layout: Names the schema in a message, as in "COCO's layout".
        object_hook: As for `json.loads`.
    """
    return in_layout(parse_json(read_bytes(path), str(path), object_hook), path, schema, layout)


def in_layout(content: Any, path: epath.Path, schema: type[T], layout: str) -> T:
    """Checks what has been read from a file against a type. The other arguments are as for `read_json_as`."""
    try:
        return pydantic.TypeAdapter(schema).validate_python(content)
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: not in {layout}: {first_problem(error)}.") from error


def read_versioned_json(path: epath.Path, newest_version: int) -> dict[str, Any]:
    """Reads a file that FlexRel wrote, unless a later FlexRel did."""
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: has no format_version, so FlexRel did not write it.")
    if version > newest_version:
        raise InputError(
            f"{path}: has format version {version}, and this FlexRel reads up to {newest_version}. Upgrade it."
        )
    return content


class CannotWrite(InputError):
    """The disk is full, or refuses a file for another reason."""


@contextlib.contextmanager
def writing(path: PathLike, *library_errors: type[Exception]) -> Iterator[None]:
    """Turns a failure to write into one line that names the path, which a full disk's own error does not.

    `library_errors` are the types that a library raises in place of OSError.
    """
    failures: tuple[type[Exception], ...] = (OSError, *library_errors)
    try:
        yield
    except failures as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise CannotWrite(f"{path}: cannot be written: {cause}.") from error


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[epath.Path]:
    """Yields a local path to write to, which becomes `path` if the block finishes, and is removed if it does not."""
    folder = epath.Path(tempfile.gettempdir()) if is_remote(path) else path.parent
    partial = folder / f".partial-{uuid.uuid4().hex}"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        with writing(path):
            if is_remote(path):
                partial.copy(path, overwrite=True)
            else:
                partial.replace(path)
    finally:
        with contextlib.suppress(OSError):  # it has been moved, or was never made
            partial.unlink()


def write_atomically(path: epath.Path, content: bytes) -> None:
    """Writes a file so that readers see the old one or the whole new one, even if this process is killed."""
    if is_remote(path):  # an object appears only once its upload is complete
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return
    with replacing(path) as partial, writing(path):
        partial.write_bytes(content)


@contextlib.contextmanager
def all_or_none(paths: Iterable[epath.Path]) -> Iterator[None]:
    """Guards files that are of no use apart: if the block fails, those that it created are removed."""
    new_paths = [path for path in paths if not path.exists()]
    try:
        yield
    except BaseException:
        for path in new_paths:
            with contextlib.suppress(OSError):  # it was never written, or the first error is the one to report
                path.unlink()
        raise


def append(path: epath.Path, content: bytes) -> None:
    """Adds to the end of a local file. If the disk takes only a part, the file is left as it was."""
    with writing(path):
        size_before = path.stat().length if path.exists() else 0
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError:
            with contextlib.suppress(OSError):  # the first error is the one to report
                os.truncate(path, size_before)
            raise


def write_json(path: epath.Path, value: Any, indent: int | None = 2) -> None:
    text = json.dumps(value, indent=indent) + "\n"
    write_atomically(path, text.encode())


def cache_root(configured: str = "") -> epath.Path:
    """Finds the folder for results that can be computed again."""
    chosen = configured or os.environ.get("FLEXREL_CACHE")
    if chosen:
        return as_path(chosen)
    user_cache = as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return as_path(user_cache / "flexrel")


def read_marker(marker: epath.Path, version: int, settings: dict[str, Any], outputs: str) -> dict[str, Any]:
    """Reads the file that says how a resumable folder is made. A new folder gets one that holds `settings`.

    `outputs` is a pattern for the folder's results. Results without a marker are refused: anything may have made them.
    """
    has_outputs = marker.parent.exists() and any(marker.parent.glob(outputs))
    if not marker.exists():  # checked second, since another host writes it before its outputs
        if has_outputs:
            raise InputError(
                f"{marker.parent}: holds {outputs} files, but no {marker.name} to say how they were made. "
                "Put it back, or use a new folder."
            )
        write_json(marker, {"format_version": version, **settings})
    return read_versioned_json(marker, version)


def claim_folder(marker: epath.Path, version: int, settings: dict[str, Any], outputs: str) -> None:
    """Records how a resumable output is being made, and refuses to add to one that was made otherwise."""
    stored = read_marker(marker, version, settings, outputs)
    for key, value in settings.items():
        if stored.get(key) != value:
            raise InputError(f"{marker.parent}: was made with {key}={stored.get(key)}, not {value}. Use a new folder.")
