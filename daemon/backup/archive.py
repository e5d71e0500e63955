"""The backup format: a gzipped tar archive whose first member is the manifest."""

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import override

from pydantic import BaseModel, ValidationError

from roomside.bridge.memory.storage import database as memory_schema
from roomside.daemon import store_schema

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
CONFIG_NAME = "config.toml"
STATE_DIRECTORY_NAME = "state"
MODELS_DIRECTORY_NAME = "models"
"""Holds the custom model files, at their paths relative to the config's directory."""
MAX_MANIFEST_BYTES = 1_000_000
MAX_HEADER_BYTES = 64 * 1024
MAX_PADDING_BYTES = 1_000_000
MAX_MEMBER_COUNT = 1000
MAX_EXTRACTED_BYTES = 8 * 2**30

DATABASE_MIGRATIONS: dict[str, Sequence[str]] = {
    store_schema.FILE_NAME: store_schema.MIGRATIONS,
    memory_schema.DATABASE_FILE_NAME: memory_schema.MIGRATIONS,
}
STATE_FILE_NAMES = (*DATABASE_MIGRATIONS, "speakers.json")


class BackupError(Exception):
    """A backup cannot be created or restored. The message names the file and the cause."""


class Manifest(BaseModel):
    format: int
    roomside_version: str = ""
    created_at: float = 0.0
    """Unix time."""
    credentials: dict[str, str] = {}
    """Secrets that came from systemd credentials or the environment, by credential name."""
    omitted: list[str] = []
    """The secrets, environment variables and files that the config needs and the backup lacks."""


class _ArchiveStream(gzip.GzipFile):
    """Limits reads past the current member's end, because tarfile loads an extended header of any size."""

    archive: tarfile.TarFile | None = None

    @override
    def read(self, size: int | None = -1) -> bytes:
        if self.tell() > (self.archive.offset if self.archive else 0) + MAX_HEADER_BYTES:
            raise BackupError(f"{self.name} has a tar header of over {MAX_HEADER_BYTES // 1024} KiB")
        return super().read(size)


@contextmanager
def _open_archive(path: Path, *, verify_checksum: bool = False) -> Iterator[tarfile.TarFile]:
    try:
        with _ArchiveStream(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            stream.archive = archive
            yield archive
            # gzip verifies its CRC at the end of the stream, which follows the archive's padding.
            if verify_checksum and len(stream.read(MAX_PADDING_BYTES)) == MAX_PADDING_BYTES:
                raise tarfile.ReadError("data follows the end of the archive")
    except (gzip.BadGzipFile, tarfile.TarError, EOFError, zlib.error, ValidationError) as error:
        cause = "its manifest is invalid" if isinstance(error, ValidationError) else error
        raise BackupError(f"{path} is not a Roomside backup, or is corrupt: {cause}") from None


def read_manifest(path: Path) -> Manifest:
    with _open_archive(path) as archive:
        member = archive.next()
        file = archive.extractfile(member) if member and member.name == MANIFEST_NAME else None
        if file is None:
            raise BackupError(f"{path} is not a Roomside backup: it does not begin with {MANIFEST_NAME}")
        return Manifest.model_validate_json(file.read(MAX_MANIFEST_BYTES))


def extract_archive(path: Path, output_directory: Path) -> Manifest:
    """Verify and extract the whole archive. Raises BackupError."""
    manifest = read_manifest(path)
    if manifest.format > FORMAT_VERSION:
        raise BackupError(f"{path} has format {manifest.format}, and this Roomside reads {FORMAT_VERSION}")
    total_bytes = 0
    with _open_archive(path, verify_checksum=True) as archive:
        for member_count, member in enumerate(archive, 1):
            total_bytes += member.size
            if member_count > MAX_MEMBER_COUNT or total_bytes > MAX_EXTRACTED_BYTES:
                raise BackupError(
                    f"{path} has over {MAX_MEMBER_COUNT} files or {MAX_EXTRACTED_BYTES >> 30} GiB"
                )
            if member.size > shutil.disk_usage(output_directory).free:
                raise BackupError(
                    f"{output_directory.parent} has no space for {member.name} ({member.size:,} bytes)"
                )
            if not member.isfile():
                raise BackupError(f"{path} is not a Roomside backup: {member.name!r} is not a regular file")
            archive.extract(member, output_directory, filter="data")
    return manifest
