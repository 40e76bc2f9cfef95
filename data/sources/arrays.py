"""Images stacked in an array, beside an array of labels: NumPy's, MATLAB's and MNIST's idx files."""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.labels.name_tables import with_names
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.table import SPLITS, Row, Table, concatenate
from resattn.data.sources.tables.matlab import matlab_shapes, matlab_variables
from resattn.data.sources.tree import COMPRESSION_ENDING, File
from resattn.data.words import is_about_labels, plain, split_in, split_in_path, words

_IDX_NAME = re.compile(r"[-._]idx\d[-._]\w+$")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHANNELS = (1, 3, 4)
_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}


@dataclass(frozen=True)
class _Array:
    name: str  # with its file's, as in scans/train_images
    file: File
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    is_fortran: bool = False

    @property
    def holds_images(self) -> bool:
        sides = self.shape[1:]
        long_sides = sum(side > 1 for side in sides)
        return long_sides >= 2 and min(sides[:2]) > 0

    def may_label(self, stack: "_Array") -> bool:
        return len(self.shape) in (1, 2) and self.shape[0] == stack.shape[0]

    @property
    def holds_names(self) -> bool:
        return self.dtype.kind in "SU" and len(self.shape) == 1

    def read(self, first: int = 0, shape: tuple[int, ...] | None = None) -> np.ndarray:
        shape = self.shape if shape is None else shape
        size = math.prod(shape) * self.dtype.itemsize
        with self.file.open() as stream:
            stream.seek(self.offset + first * size)
            return np.frombuffer(stream.read(size), self.dtype).reshape(shape, order="F" if self.is_fortran else "C")


class _Slice(NamedTuple):
    """One image of a stack."""

    stack: _Array
    number: int
    path: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.shape[1:]

    def read(self) -> np.ndarray:
        return _channels_last(self.stack.read(self.number, self.shape))


def holds_arrays(file: File, request: ReadRequest) -> bool:
    if file.suffix == ".mat":  # most hold a table instead
        return any(len(shape) > 2 for shape in matlab_shapes(request.archives.plain(file)).values())
    return _is_array_file(file)


def _is_array_file(file: File) -> bool:
    return file.kind in (".npy", ".npz") or bool(_IDX_NAME.search(COMPRESSION_ENDING.sub("", file.name)))


def same_set(file: File, neighbours: Iterable[File]) -> list[File]:
    """The files of the same set: their names differ only in the split, and in being images or labels."""

    def set_name(each: File) -> list[str]:
        name = _IDX_NAME.sub("", _title(each)).replace("t10k", "")
        return [word for word in words(name) if not (split_in(word) or is_about_labels(word) or word in _IMAGE_WORDS)]

    is_called_images = (_IMAGE_WORDS - {"data"}).intersection(words(file.name))
    if file.kind == ".npz" and not is_called_images:  # it holds the whole set
        return [file]
    alike = (each for each in neighbours if _is_array_file(each) or each.suffix == file.suffix)
    return [each for each in alike if set_name(each) == set_name(file)]


def read_arrays(name: str, files: Sequence[File], request: ReadRequest) -> Table:
    unpacked = {file.path for file in files if not COMPRESSION_ENDING.search(file.name)}  # idx files often lie twice
    files = [file for file in files if file.path in unpacked or COMPRESSION_ENDING.sub("", file.path) not in unpacked]
    arrays = [array for file in files for array in _arrays_in(file, name, request)]
    stacks = [array for array in arrays if array.holds_images]
    if not stacks:
        found = some([f"{array.name} {array.shape}" for array in arrays])
        raise DataError(f"{name}: no array of images x height x width (x channels) among {found or 'its files'}")
    has_splits = any(split_in_path(stack.name) == "train" for stack in stacks)
    tables, used = [], []
    for split in SPLITS if has_splits else ["train"]:
        own = [array for array in arrays if not has_splits or split_in_path(array.name) == split]
        stack = _choose(name, "file", [each for each in own if each.holds_images], request.options.file_column)
        if not stack:
            continue
        labels = _choose(name, "label", [each for each in own if each.may_label(stack)], request.options.label_column)
        if labels:
            request.remarks.note(f"Labels: {labels.name}, for {stack.name} as {split}")
            tables.append(_table(stack, labels, split))
            used += [stack, labels]
        elif split != "test":
            raise DataError(f"{stack.file.path}: no array beside it has {stack.shape[0]} labels; give their folder")
    rest = [array for array in arrays if array not in used]
    name_arrays = {each.name: _cells(each.read()) for each in rest if each.holds_names}
    unused = [each.name for each in rest if each.name not in name_arrays]
    request.remarks.leave_out("array", "that are not labelled images", unused)
    return with_names(concatenate(name, tables), name_arrays, request)


def _choose(source: str, role: str, arrays: list[_Array], wishes: Sequence[str]) -> _Array | None:
    def is_named(array: _Array) -> bool:
        last = array.name.rpartition("/")[2]
        return bool(_IMAGE_WORDS.intersection(words(last))) if role == "file" else is_about_labels(last)

    if any(wishes):
        chosen = [array for array in arrays if all(plain(wish) in plain(array.name) for wish in wishes)]
    else:
        chosen = list(filter(is_named, arrays)) or arrays
    if arrays and len(chosen) != 1:
        names = some([array.name for array in arrays])
        raise DataError(
            f"{source}: which of {names} is meant? Give --{role}-column a part of its name that no other has"
        )
    return chosen[0] if chosen else None


def _table(stack: _Array, labels: _Array, split: str) -> Table:
    shape = stack.shape[1:]
    has_channels = len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS)
    if len(shape) > 2 and not has_channels:
        raise DataError(f"{stack.file.path}: images of {shape} are not grey, RGB or RGBA; choose slices or bands")
    count = stack.shape[0]
    # In Fortran's order an image is strewn over the whole file.
    images = map(_channels_last, stack.read()) if stack.is_fortran else (_Slice(stack, at) for at in range(count))
    matrix = labels.read().reshape(count, math.prod(labels.shape[1:]))
    columns = [_cells(column) for column in matrix.T]
    place = f"{labels.file.path}: row"
    rows = [
        Row(image, tuple(cells), split, "", place, at)
        for at, (image, *cells) in enumerate(zip(images, *columns, strict=True))
    ]
    return Table(stack.file.path, rows, [""] * len(columns))


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "S":
        return [value.decode(errors="backslashreplace") for value in values.tolist()]
    return (values.astype(int) if values.dtype.kind == "b" else values).astype(str).tolist()


def _channels_last(image: np.ndarray) -> np.ndarray:
    has_channels_first = image.ndim == 3 and image.shape[2] not in _CHANNELS
    return image.transpose(1, 2, 0) if has_channels_first else image


def _title(file: File) -> str:
    return file.stem if file.kind in (".npy", ".npz", ".mat") else COMPRESSION_ENDING.sub("", file.name)


def _arrays_in(file: File, source: str, request: ReadRequest) -> Iterator[_Array]:
    folders = file.path.removeprefix(f"{source}/").split("/")[:-1] if file.path.startswith(f"{source}/") else []
    name = "/".join([*folders, _title(file)])
    if file.suffix == ".mat":
        for title, values in matlab_variables(request.archives.plain(file)).items():
            begins_with_a_square = values.ndim > 2 and values.shape[0] == values.shape[1]
            if begins_with_a_square and values.shape[-1] != values.shape[0]:
                values = np.moveaxis(values, -1, 0)  # MATLAB counts the images last
            if not values.dtype.hasobject:
                kept = File(file.path, request.archives.keep(file, [values.tobytes()]))
                yield _Array(f"{name}/{title}", kept, 0, values.dtype, values.shape)
        return
    members = {name: file}
    if file.kind == ".npz":
        members = {f"{name}/{_title(each)}": each for each in request.archives.open_folder(file).every_file()}
    for title, member in members.items():
        plain_file = request.archives.plain(member)
        with plain_file.open() as stream:
            try:
                shape, is_fortran, dtype = _npy_header(stream) if member.kind == ".npy" else _idx_header(stream)
            except (ValueError, KeyError, struct.error) as error:
                raise DataError(f"{member.path}: not an array in NumPy's or the idx format; fetch it again") from error
            offset = stream.tell()
        if dtype.hasobject:
            request.remarks.warn(f"{member.path}: not read, since it is pickled; save it as numbers or text")
        elif offset + math.prod(shape) * dtype.itemsize > plain_file.size:
            raise DataError(f"{member.path}: too short for an array of {shape}; fetch it again")
        else:
            yield _Array(title, plain_file, offset, dtype, shape, is_fortran)


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _idx_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Two zero bytes, the type, the number of dimensions, and each one's size."""
    kind, dimensions = struct.unpack(">xxBB", stream.read(4))
    return struct.unpack(f">{dimensions}I", stream.read(4 * dimensions)), False, np.dtype(_IDX_TYPES[kind])
