"""CIFAR's archives, fetched from their source and checked."""

import os
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from resattn.base.errors import DataError
from resattn.base.files import atomic_replace

CIFAR_URL = "https://www.cs.toronto.edu/~kriz"


@dataclass(frozen=True)
class Archive:
    name: str
    sha256: str  # of the file that Toronto serves
    mirror_sha1: str  # of the file of the same name on MXNet's mirror, which Gluon fetches


ARCHIVES = {
    "cifar10": Archive(
        "cifar-10-binary.tar.gz",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        "fab780a1e191a7eda0f345501ccd62d20f7ed891",
    ),
    "cifar100": Archive(
        "cifar-100-binary.tar.gz",
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        "a0bb982c76b83111308126cc779a992fa506b90b",
    ),
}


def download(archive: Archive, folder: Path) -> Path:
    """Fetch the archive unless it is in the folder already."""
    import pooch

    def is_official(file: Path) -> bool:
        return pooch.file_hash(str(file)) == archive.sha256 or pooch.file_hash(str(file), "sha1") == archive.mirror_sha1

    path = folder / archive.name
    if path.exists():
        if not is_official(path):
            raise DataError(f"{path}: not the official file; delete it to fetch that, or give its path as SOURCE")
        return path
    site = os.environ.get("RESATTN_CIFAR_URL") or CIFAR_URL
    url = f"{site.rstrip('/')}/{archive.name}"
    folder.mkdir(parents=True, exist_ok=True)
    # pooch.retrieve takes only one checksum, and replaces a file that fails it.
    with atomic_replace(path) as temporary:
        try:
            if not url.lower().startswith("http"):  # a mirror on a shared disk, or on FTP
                urllib.request.urlretrieve(url, temporary)
            else:
                fetch = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 16, timeout=60)
                fetch(url, temporary, None)
        except OSError as error:
            raise DataError(f"{url}: {error}; fetch it another way and give its path as SOURCE") from error
        if not is_official(temporary):
            found = pooch.file_hash(str(temporary))
            raise DataError(f"{url}: the download has the SHA-256 {found}, not {archive.sha256}; try again")
    return path
