"""Data sets known by name: `digits`, `cifar10` and `cifar100`."""

import hashlib
import http.client
import os
import shutil
import urllib.request
from pathlib import Path

import numpy as np
from tqdm import tqdm

from data.errors import DataError
from data.sampling import hold_out
from data.sources.cifar import read_cifar
from data.sources.source import Sample, Source

CIFAR_URL = "https://www.cs.toronto.edu/~kriz"
ARCHIVES = {
    "cifar10": ("cifar-10-binary.tar.gz", "fab780a1e191a7eda0f345501ccd62d20f7ed891"),
    "cifar100": ("cifar-100-binary.tar.gz", "a0bb982c76b83111308126cc779a992fa506b90b"),
}
NAMES = ("digits", *ARCHIVES)


def read_named(name: str, downloads: Path) -> Source:
    if name == "digits":
        return _read_digits()
    archive, sha1 = ARCHIVES[name]
    url = f"{os.environ.get('RESATTN_CIFAR_URL', CIFAR_URL).rstrip('/')}/{archive}"
    return read_cifar(download(url, downloads / archive, sha1))


def download(url: str, path: Path, sha1: str) -> Path:
    """Fetch the file unless it is here already with the right checksum."""
    if path.exists():
        if _sha1(path) != sha1:
            raise DataError(f"{path}: not the official file; delete it to fetch that, or give its path as SOURCE")
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.part")
    try:
        with (
            urllib.request.urlopen(url, timeout=60) as response,
            draft.open("wb") as file,
            tqdm.wrapattr(response, "read", total=response.length, desc=path.name, disable=None) as counted,
        ):
            shutil.copyfileobj(counted, file)
        if (found := _sha1(draft)) != sha1:
            raise DataError(f"{url}: the download has the SHA-1 {found}, not {sha1}; try again")
        return draft.rename(path)
    except (OSError, http.client.HTTPException) as error:
        raise DataError(f"{url}: {error}; fetch it another way and give its path as SOURCE") from error
    finally:
        draft.unlink(missing_ok=True)


def _sha1(path: Path) -> str:
    return hashlib.sha1(path.read_bytes()).hexdigest()


def _read_digits() -> Source:
    """scikit-learn's 1,797 digits of 8 x 8, with a fixed fifth for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)
    splits: dict[str, list[Sample]] = {"train": [], "test": []}
    for image, label, held in zip(images, digits.target, hold_out(digits.target, 0.2, seed=0), strict=True):
        splits["test" if held else "train"].append(Sample(image, str(label)))
    return Source("digits", splits, [str(digit) for digit in range(10)], ordered=True)
