"""MATLAB's `.mat` files, in which older sets keep labels, splits or the images themselves. They are read whole."""

import math
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from resattn.base.errors import DataError
from resattn.data.sources.tables.sheets import Sheet, as_cell
from resattn.data.sources.tree import MAX_FILE_BYTES, File


def matlab_shapes(file: File) -> dict[str, tuple[int, ...]]:
    from scipy.io import whosmat

    return {name: shape for name, shape, _ in _read(whosmat, file)}


def matlab_variables(file: File) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    if sum(map(math.prod, matlab_shapes(file).values())) > 8 * MAX_FILE_BYTES:
        raise DataError(f"{file.path}: past the limit of {8 * MAX_FILE_BYTES:,} values; save it as an .npz")
    found = _read(partial(loadmat, squeeze_me=True), file)
    return {name: np.atleast_1d(value) for name, value in found.items() if not name.startswith("__")}


def matlab_sheets(file: File) -> Iterator[Sheet]:
    """Each array of structs, and the vectors of each length side by side."""
    vectors = {name: value for name, value in matlab_variables(file).items() if value.ndim == 1}
    structs = [each for each in vectors.values() if each.dtype.names]
    tables = [{field: each[field] for field in each.dtype.names or ()} for each in structs]
    bare = {name: each for name, each in vectors.items() if not each.dtype.names}
    for length in sorted(set(map(len, bare.values())), reverse=True):
        tables.append({name: each for name, each in bare.items() if len(each) == length})
    for table in tables:
        rows = zip(*(column.tolist() for column in table.values()), strict=True)
        lines = [(number, list(map(_cell, row))) for number, row in enumerate(rows, 1)]
        yield Sheet(file.path, lines, list(table), "entry")


def _cell(value: Any) -> str:
    return as_cell(np.asarray(value).tolist())


def _read(reader: Callable[..., Any], file: File) -> Any:
    """In a process of its own, since a damaged file can crash SciPy's reader."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(_apply, reader, file).result()
        except NotImplementedError as error:
            raise DataError(f"{file.path}: MATLAB's format 7.3 is not read; save it with -v7") from error
        except Exception as error:  # it raises many types
            raise DataError(f"{file.path}: a damaged or cut-off MATLAB file; fetch it again") from error


def _apply(reader: Callable[..., Any], file: File) -> Any:
    with file.open() as stream:
        return reader(stream)
