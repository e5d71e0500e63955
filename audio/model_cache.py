"""The model cache. A cache hit needs no network, no heavy import and no write access."""

import fcntl
import hashlib
import logging
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from roomside.audio.interfaces import SpeechError

log = logging.getLogger(__name__)

_REPOSITORY_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PINNED_MODELS_PATH = Path(__file__).with_name("pinned_models.toml")


def get_models_directory() -> Path:
    if configured_directory := os.environ.get("ROOMSIDE_MODELS_DIR"):
        return Path(configured_directory).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roomside" / "models"


def fetch_files(repository: str, filenames: Sequence[str]) -> Path:
    """Download the missing `filenames` of a Hugging Face `repository`, and return their directory.

    Each file is moved into the directory atomically, once it is complete. A repository listed in
    pinned_models.toml is read at that revision, and files with a checksum there are verified, new or cached.
    """
    directory = get_models_directory() / repository
    pin = tomllib.loads(_PINNED_MODELS_PATH.read_text(encoding="utf-8")).get(repository, {})
    for filename in filenames:
        path, expected_digest = directory / filename, pin.get("sha256", {}).get(filename)
        if path.is_file() and (not expected_digest or _compute_sha256(path) == expected_digest):
            continue
        _download_file(repository, filename, pin.get("revision"), directory)
        if expected_digest and (digest := _compute_sha256(path)) != expected_digest:
            path.unlink()
            raise SpeechError(
                f"{filename} from {repository} has SHA-256 {digest}, expected {expected_digest}, so it was "
                "deleted. Check HF_ENDPOINT and any proxy, then run `roomside models pull`."
            )
    return directory


def get_derived_directory(name: str, version: int) -> Path:
    """Return the output directory of `build_derived_model`, which exists only after a complete build."""
    return get_models_directory() / "derived" / f"{name.replace('/', '--')}-v{version}"


def build_derived_model(name: str, version: int, build: Callable[[Path], object]) -> Path:
    """Return the directory of a converted model. On a cache miss, `build` first fills an empty directory.

    Increment `version` whenever the output of `build` changes.
    """
    directory = get_derived_directory(name, version)
    if directory.is_dir():
        return directory
    staging_directory = directory.with_name(f"{directory.name}.partial")
    lock_path = directory.with_name(f"{directory.name}.lock")
    with _translate_write_errors(name, directory.parent), lock_path.open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not directory.is_dir():
            log.info("preparing a model", extra={"model": name})
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            try:
                build(staging_directory)
                _finalize_files(staging_directory)
                staging_directory.rename(directory)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    return directory


def _finalize_files(directory: Path) -> None:
    """Give each file the read and write permissions of `directory`, and flush it to disk."""
    for path in filter(Path.is_file, directory.rglob("*")):
        path.chmod(directory.stat().st_mode & 0o666)
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download_file(repository: str, filename: str, revision: str | None, directory: Path) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    log.info("downloading a model", extra={"model": repository, "file": filename})
    if not _REPOSITORY_NAME.fullmatch(repository):  # the name is used as a path
        raise SpeechError(f"{repository!r} is not a Hugging Face model name")
    with _translate_write_errors(repository, directory):
        (directory / filename).unlink(missing_ok=True)  # a corrupt copy would count as up to date
        try:
            try:
                hf_hub_download(repository, filename, revision=revision, local_dir=directory)
            except RemoteEntryNotFoundError:
                if not revision:
                    raise
                hf_hub_download(
                    repository, filename, local_dir=directory
                )  # a voice that is newer than the pin
        except Exception as error:  # huggingface_hub's exceptions have no common base class
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise SpeechError(
                f"cannot download {filename} from {repository}: {cause} "
                "Check the name and the network, then run `roomside models pull`."
            ) from error


@contextmanager
def _translate_write_errors(model_name: str, directory: Path) -> Iterator[None]:
    """Create `directory`, and convert any OSError to a SpeechError that names the fix."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK):
            raise PermissionError(f"{directory} is read-only")
        yield
    except OSError as error:
        raise SpeechError(
            f"the model {model_name} is not installed, and cannot be stored in {get_models_directory()}: "
            f"{error}. Run `roomside models pull` as a user who can write there, or set ROOMSIDE_MODELS_DIR."
        ) from error
